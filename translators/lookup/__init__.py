"""Finds a node's translator, ours or a user's, and calls it."""
