"""Passes that respell parts of a graph so that they can join a cluster."""
