"""From a video or a photo folder to upright sRGB key frames."""
