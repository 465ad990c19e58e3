"""From the fitted SDF to a textured mesh, and its collision pieces."""
