"""The joint search on point tracks, and its refinement by render and compare."""
