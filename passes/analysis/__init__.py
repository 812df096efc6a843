"""What the passes know about a graph."""
