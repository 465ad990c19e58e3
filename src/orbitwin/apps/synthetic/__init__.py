"""Procedural scenes with exact truth, for the demo and the tests."""
