"""The commands other than `scan` and `export`."""
