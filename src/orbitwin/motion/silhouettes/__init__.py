"""Initialisers for parts too plain to track, from silhouettes alone."""
