"""Photometric refinement of the fitted mesh, at the pictures' own resolution."""
