"""Runs a cluster's original nodes in TensorFlow from Python."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from ..translators import Subgraph
from ..translators.composite import expanded


def run(subgraph: Subgraph, inputs: Sequence[np.ndarray], tensors: Sequence[str] | None = None) -> list[np.ndarray]:
    """The values of `tensors`, by default the cluster's outputs."""
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, use_per_session_threads=True)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        tf.graph_util.import_graph_def(expanded(subgraph.graph), name="")
        fetches = [f"{node.name}:0" for node in subgraph.outputs] if tensors is None else list(tensors)
        feeds = {f"{node.name}:0": value for node, value in zip(subgraph.inputs, inputs)}
        return [np.asarray(value) for value in session.run(fetches, feeds)]
