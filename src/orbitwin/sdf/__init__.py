"""The signed distance field (SDF), its background, and their fit to the views."""
