"""From the cloud to the object: its points, its support plane and its box."""
