"""The trajectory: cameras, joints and their values."""
