"""From key frames to cameras, by structure from motion."""
