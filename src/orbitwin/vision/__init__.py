"""What the pictures show: features, masks, tracks and depth."""
