"""From point tracks to moving parts and their joints."""
