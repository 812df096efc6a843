"""Passes that choose the clusters, and replace each with one node."""
