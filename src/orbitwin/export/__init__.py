"""The files that a scan hands back."""
