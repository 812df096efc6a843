"""Warns, with the cure, when a program's work cannot reach the bridge."""

import tensorflow as tf

from ... import private
from ...effects import compiled_by_xla
from ...logs import warn_once

_any_graph = False


def notice(graph: tf.compat.v1.GraphDef) -> None:
    """Look at a graph that the plugin was offered."""
    expect_no_graph()
    if any(map(compiled_by_xla, graph.node)):
        warn_of_xla()


def warn_of_xla() -> None:
    warn_once(
        "part of this program is compiled by XLA, which hides it from the bridge unless the whole call can be "
        "direct. Pass jit_compile=False to Keras's model.compile(), or remove jit_compile=True from tf.function. "
        "(Keras chooses XLA by itself when it sees a GPU. It always does for grouped convolutions, which the "
        "bridge therefore takes in inference only.)"
    )


def expect_no_graph() -> None:
    """The bridge has been of use, so there is nothing to say at exit."""
    global _any_graph
    _any_graph = True


def check_optimizer() -> None:
    options = tf.config.optimizer.get_experimental_options()
    for name, hiding in (("disable_meta_optimizer", True), ("use_plugin_optimizers", False)):
        if options.get(name) == hiding:
            expect_no_graph()
            warn_once(
                f"TensorFlow's optimizer option {name} is {hiding}, so no graph reaches the bridge. "
                f"Call tf.config.optimizer.set_experimental_options({{{name!r}: {not hiding}}})."
            )


def check_at_exit() -> None:
    """For a process that ends with the bridge on."""
    if _any_graph or not private.has_run_ops():
        return
    check_optimizer()
    if not _any_graph:
        warn_once(
            "no graph reached the bridge, so it did nothing. It does not see single eager ops, or "
            "functions that first ran before enable(), and takes few that have jit_compile=True. Wrap the model's "
            "call in tf.function, or use Keras's predict() or fit(), after enable()."
        )
