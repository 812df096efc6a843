"""Tiny programs of many kinds, written as users write them."""

from . import audio, graphs, numerics, recommenders, sequences, training, vision
from .program import PROGRAMS

__all__ = ["PROGRAMS", "audio", "graphs", "numerics", "recommenders", "sequences", "training", "vision"]
