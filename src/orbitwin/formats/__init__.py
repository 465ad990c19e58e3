"""A finished scan, read back from its public files, and written in other formats."""
