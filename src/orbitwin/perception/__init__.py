"""What the frames show once the cameras are known: depth, features and the cloud."""
