"""Frames, cameras, boxes, point sets and triangles: mathematics with no stage of its own."""
