"""Translates a function for a file, which has no kernel to check its calls and no TensorFlow to fall back to.

Each dynamic size gets a made-up value. Whatever the translation then relies on, the model checks for itself: a call
that the kernel would hand to TensorFlow fails in the node `tfbridge_check`.
"""

import operator
from collections.abc import Callable
from typing import Any

from ..translators import Argument, Builder, Invalid, Target, Unsupported, translate
from ..translators.dtypes import INT64
from ..translators.evaluator import Evaluator
from ..translators.model import Model
from ..translators.rewrites import REWRITES, Graph
from ..translators.symbolic import RELATIONS, Scope, Symbolic
from ..translators.translation import GUARD
from .whole import PureFunction

#: Tried in turn. The first suits the strides and windows of image models, and the others a short table of positions.
_MADE_UP_SIZES = (96, 12, 2)

_STEPS: dict[str, Callable[[int, int], int]] = {
    "const": lambda value, _: value,
    "add": operator.add,
    "mul": operator.mul,
    "floordiv": lambda left, right: left // (right or 1),
    "min": min,
    "max": max,
}


def translate_for_any_size(function: PureFunction, target: Target) -> Model:
    """Raises `Unsupported`, naming the node, if the model would refuse sizes that TensorFlow accepts."""
    dynamic = any(None in (parameter.shape or ()) for parameter in function.parameters)
    failures = []
    for size in _MADE_UP_SIZES if dynamic else _MADE_UP_SIZES[:1]:
        try:
            model, scope = _translate(function, target, size)
        except Unsupported as error:
            failures.append(f"{error} (with {size} for each dynamic size)" if dynamic else str(error))
            continue
        for other in (size + 1, size * 2, 1):
            if (node := _objector(scope, other)) and _is_valid(function, target, other):
                op = f" ({function.subgraph.nodes[node].op})" if node in function.subgraph.nodes else ""
                raise Unsupported(
                    f"{node}{op}: its translation for a dynamic size of {size} does not hold for {other}; "
                    "give that size in the tf.TensorSpec"
                )
        return model
    raise Unsupported(failures[0])


def _translate(function: PureFunction, target: Target, size: int) -> tuple[Model, Scope]:
    arguments = []
    for parameter, example in zip(function.parameters, function.examples):
        shape = parameter.shape or ()
        changing = frozenset(axis for axis, known in enumerate(shape) if known is None)
        sizes = tuple(size if known is None else known for known in shape)
        arguments.append(Argument(example.dtype, sizes, changing_axes=changing))
    arguments += [Argument(weight.dtype, weight.shape, weight, frozen=True) for weight in function.weights]
    b = Builder(target)
    return translate(function.subgraph, arguments, b, [*REWRITES, _check_in_model]).model, b.scope


def _is_valid(function: PureFunction, target: Target, size: int) -> bool:
    """Whether TensorFlow accepts this for each dynamic size."""
    try:
        _translate(function, target, size)
    except Unsupported as error:
        return not isinstance(error, Invalid)
    return True


def _needs(scope: Scope) -> list[tuple[str, Symbolic, str]]:
    """The conditions that results depend on, less those that only keep a size within int32."""
    return [
        (relation, size, node)
        for (relation, size), node in scope.conditions.items()
        if (relation, size) not in scope.preferences and not (relation == ">=" and size.terms.get((), 0) >= 2**31 - 1)
    ]


def _objector(scope: Scope, size: int) -> str | None:
    """The first node whose translation does not hold when each dynamic size is this."""

    def step(kind: str, first: Any, second: Any) -> int:
        return size if kind == "size" else _STEPS[kind](first, second)

    evaluate = Evaluator(scope, step)
    failing = (node for relation, dim, node in _needs(scope) if not RELATIONS[relation](evaluate(dim), 0))
    return next(failing, None)


def _check_in_model(graph: Graph) -> None:
    b = graph.b
    b.scope.node = "tfbridge_check"
    failures = [b.reshape(b.cast(graph.outputs.pop(GUARD), INT64), [1])] if GUARD in graph.outputs else []
    for relation, size, _ in _needs(b.scope):
        value = b.dims([size])
        failed = value < 0 if relation == ">=" else b.Equal(value, 0)
        failures.append(b.cast(~failed if relation == "==" else failed, INT64))
    if not failures:
        return
    # ONNX has no assertion, but an index out of range is an error. A result must need it, or it would be pruned.
    zero = b.op("Gather", b.dims([0]), sum(failures[1:], failures[0]), shape=[1])
    name, result = next(iter(graph.outputs.items()))
    sizes = b.op("Shape", result, shape=[result.rank], dtype=INT64) if result.rank else b.dims([1])
    checked = b.op("Reshape", result, sizes + zero, shape=result.shape or [1], allowzero=1)
    graph.outputs[name] = checked if result.rank else b.op("Squeeze", checked, b.dims([0]), shape=[])
