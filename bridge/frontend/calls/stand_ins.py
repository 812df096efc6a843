"""Inputs on which a function can be run once more without the program being able to tell."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from ... import private
from ...settings import Settings
from .functions import Traits


def for_call(traits: Traits, inputs: Sequence[Any], settings: Settings) -> list[Any] | None:
    """None if it has effects beyond its variables, or those are too large to have twice.

    A function that writes variables gets new ones with the same values. They share their buffers until written.
    """
    if traits.lasting_effect:
        return None
    with private.unrecorded():
        # A tensor may share the memory of an array, which the program is free to change after the call.
        tensors = [tf.raw_ops.DeepCopy(x=each) if _is_numeric(each) else each for each in inputs]
        if not traits.writes_variables:
            return tensors
        handles = {id(each): each for each in inputs if each.dtype in (tf.resource, tf.variant)}
        if sum(map(private.variable_bytes, handles.values())) > settings.memory_limit // 4:
            return None
        copies = {key: private.copy_of_variable(handle) for key, handle in handles.items()}
    return None if any(each is None for each in copies.values()) else [copies.get(id(t), t) for t in tensors]


def _is_numeric(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating or tensor.dtype.is_integer or tensor.dtype.is_complex or tensor.dtype.is_bool)
