"""What the bridge does to a function, and whether its answers are right."""
