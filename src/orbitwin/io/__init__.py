"""The scan folder: one file for each format, and the report."""
