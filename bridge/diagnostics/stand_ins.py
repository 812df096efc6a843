"""Runs a function on copies of its variables, with Python functions in place of its clusters."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from .. import private
from ..frontend.graphs import capture
from ..frontend.graphs.tracing import Trace
from ..passes import Context
from ..settings import Settings
from ..translators.graphdef.nodes import GraphDef


def replace_clusters(graph: GraphDef, stand_ins: Mapping[str, Callable[..., Any]], owner: tf.Graph) -> None:
    """`stand_ins` are by the cluster's name. Any graph can call them while `owner` lives."""
    for node in (node for node in graph.node if node.name in stand_ins):
        with owner.as_default():
            call = tf.numpy_function(stand_ins[node.name], [], [])
        node.op = call.type
        for key in set(node.attr) - {"Tin", "Tout"}:
            del node.attr[key]
        node.attr["token"].s = call.get_attr("token")


def variable_values(traced: Trace) -> dict[int, Any]:
    """The value of each input that is a variable, by its position."""
    values = {at: private.variable_value(each) for at, each in enumerate(traced.inputs) if each.dtype == tf.resource}
    return {at: value for at, value in values.items() if value is not None}


def run_on_copies(
    traced: Trace, variables: dict[int, Any], settings: Settings, edit: Callable[[GraphDef, Context], GraphDef]
) -> tuple[list[np.ndarray], dict[int, np.ndarray]]:
    """The outputs, and the last values of the copies that the run had in place of the variables."""
    copies = {}
    for at, value in variables.items():
        with tf.device(traced.inputs[at].device):
            copies[id(traced.inputs[at])] = tf.Variable(value)
    inputs = [copies[id(each)].handle if id(each) in copies else each for each in traced.inputs]
    outputs = capture.run(traced, inputs, settings, edit)
    return list(map(as_numpy, outputs)), {at: as_numpy(copies[id(traced.inputs[at])]) for at in variables}


def as_numpy(tensor: Any) -> np.ndarray:
    """A handle or a variant has no elements to compare."""
    return np.asarray(tensor.numpy()) if tensor.dtype.is_numpy_compatible else np.zeros(0)
