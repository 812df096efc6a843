"""Shows a caller the very graph that the plugin would get for a function, whether or not the bridge is on.

TensorFlow is given a copy of the function under a new name, so it places and optimizes it afresh, while the plugin
hands this thread's next graph to the caller. Nothing that the process has cached or counted changes.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Any, TypeVar

import tensorflow as tf

from ... import private
from ...effects import XLA
from ...passes import Context
from ...settings import Settings
from ...translators.graphdef.nodes import GraphDef
from . import bypass, first_sight, pipeline, plugin
from .tracing import Trace

_T = TypeVar("_T")
_numbers = itertools.count()

#: Keras 2 marks its LSTM and GRU functions with this, so that Grappler can swap in cuDNN's. Grappler then does not
#: inline them, and each reaches the plugin as a graph of its own. Without the mark, it shows in its caller's graph.
_VARIANT_OF = "api_implements"


def inspect(trace: Trace, settings: Settings, look: Callable[[GraphDef, Context], _T], portable: bool = False) -> _T:
    """What `look` makes of the graph. None of the function's ops run.

    A `portable` graph lies on the CPU and has no part compiled by XLA, whatever the function asks for.
    """
    found: list[_T] = []

    def keep(graph: GraphDef, context: Context) -> GraphDef:
        found.append(look(graph, context))
        return graph

    with _intercepted(settings, keep):
        prepare_copy(_definitions(trace, portable), trace.inputs, portable)
    return found[0]


def prepare_copy(definitions: Sequence[Any], inputs: Sequence[Any], portable: bool) -> None:
    """Have TensorFlow optimize a copy of the first function, which calls the others, and run none of it."""
    # The last input is no boolean. TensorFlow checks that after it has optimized the function, before any of it runs.
    inputs, device = [*inputs, tf.constant(0)], tf.device("CPU:0") if portable else nullcontext()
    with _copy(definitions, portable) as name, device, suppress(tf.errors.InvalidArgumentError):
        private.call_function(name, inputs, len(definitions[0].signature.output_arg))


def run(
    trace: Trace, inputs: Sequence[Any], settings: Settings, edit: Callable[[GraphDef, Context], GraphDef]
) -> list[Any]:
    """The outputs of the graph that `edit` makes of the function's."""
    with _copy(_definitions(trace, False), False) as name, _intercepted(settings, edit):
        return private.call_function(name, [*inputs, tf.constant(True)], len(trace.function.outputs))


def uses_xla(trace: Trace) -> bool:
    """Whether XLA compiles the whole function. Its copy is then a graph that the plugin would never get."""
    attrs = trace.function.function_def.attr
    return XLA in attrs and attrs[XLA].b


@contextmanager
def _intercepted(settings: Settings, edit: Callable[[GraphDef, Context], GraphDef]) -> Iterator[None]:
    outcome: list[Exception | None] = []

    def hook(graph: GraphDef, facts: dict[str, Any]) -> GraphDef:
        try:
            graph = edit(graph, pipeline.make_context(settings, **facts))
            outcome.append(None)
        except Exception as error:  # This is not the caller's thread.
            outcome.append(error)
        for node in graph.node:
            node.attr[first_sight.SEEN].b = True
        return graph

    bypass.expect_no_graph()
    with plugin.intercepting(hook):
        yield
    if not outcome:
        raise RuntimeError("TensorFlow could not prepare this function to run; call it to see why")
    if outcome[0]:
        raise outcome[0]


def _definitions(trace: Trace, portable: bool) -> list[Any]:
    """The function's, and then those of its callees if they need copies too."""
    main = trace.function.function_def
    calls = any(attr.HasField("func") for node in main.node_def for attr in node.attr.values())
    library = trace.function.graph.as_graph_def().library.function if portable or calls else []
    return [main, *library] if portable or any(_VARIANT_OF in each.attr for each in library) else [main]


@contextmanager
def _copy(originals: Sequence[Any], portable: bool) -> Iterator[str]:
    """Registers the copy for the length of the block, and gives its name. It takes one more input, a boolean."""
    suffix = f"_tfbridge_{next(_numbers)}"
    names = {each.signature.name: each.signature.name + suffix for each in originals}
    with ExitStack() as stack:
        for original in reversed(originals):
            definition = type(original)()
            definition.CopyFrom(original)
            definition.signature.name = names[original.signature.name]
            if original is originals[0]:
                definition.signature.input_arg.add(name="tfbridge_may_run", type=tf.bool.as_datatype_enum)
                if definition.attr.pop(XLA, None) is not None:
                    definition.attr.pop("_noinline", None)
            for attrs in (definition.attr, *(node.attr for node in definition.node_def)):
                for key in (_VARIANT_OF, XLA, "_noinline") if portable else (_VARIANT_OF,):
                    attrs.pop(key, None)
            for node in definition.node_def:
                _call_copies(node, names)
                node.device = "" if portable else node.device
            stack.enter_context(private.registered(definition))
        yield names[originals[0].signature.name]


def _call_copies(node: Any, names: dict[str, str]) -> None:
    node.op = names.get(node.op, node.op)
    for attr in node.attr.values():
        for function in [attr.func] if attr.HasField("func") else attr.list.func:
            function.name = names.get(function.name, function.name)
