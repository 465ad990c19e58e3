"""Scans against the user's own truth."""
