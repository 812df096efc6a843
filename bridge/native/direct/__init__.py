"""Runs clusters with no dispatch by TensorFlow."""
