"""Recognises layer and RMS normalisation, however their last steps are ordered.

From each root of a mean square, the arithmetic that follows is expanded into a polynomial in the input, its mean and
that root. Where this comes to `(x - mean) / root * scale + offset`, the steps become one op.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..basics.dtypes import FLOAT32
from ..ir import polynomials
from ..ir.builder import Builder
from ..ir.polynomials import ONE, Polynomial, term, variable
from ..ir.values import Node, Value
from ..sizes.symbolic import same_shape
from .graph import Graph
from .matching import MICROSOFT, along, long_axes, made_by, operands, reduced_axes, scalar, with_scalar

_X_OVER_ROOT, _MEAN_OVER_ROOT = term("x", over="root"), term("mean", over="root")
_MOST_STEPS = 10

#: Other kernels than this release's may take the variance as mean(x²) - mean(x)², which needs a mean near 0.
_STABLE_VARIANCE = (1, 32)


class _Norm(NamedTuple):
    x: Value
    axis: int  # It normalises over this axis and all later ones.
    epsilon: float
    centered: bool


class _Form(NamedTuple):
    norm: _Norm
    terms: Polynomial
    steps: int


def fuse_normalizations(graph: Graph) -> None:
    """Holds for float32, a positive epsilon, and a constant, finite scale and offset.

    The kernel subtracts the mean before it scales, so it rounds no worse than any of the orders that it replaces. A NaN
    spreads over its row, as does an infinity in a centred row. Only squares that overflow may give another result.
    """
    forms: dict[Value, _Form] = {}
    fusable: dict[Value, tuple[_Norm, np.ndarray, np.ndarray]] = {}
    for node in graph.nodes if graph.has("Sqrt") else ():
        y = node.outputs[0]
        form = _root(node) if node.op == "Sqrt" else _step(node, forms)
        if form is not None:
            forms[y] = form
            weights = _weights(form) if same_shape(y.shape, form.norm.x.shape) else None
            if weights is not None and _stands_alone(graph, y, form.norm, forms):
                fusable[y] = (form.norm, *weights)
    current: dict[Value, Value] = {}  # One normalisation may be the input of the next.

    def rule(node: Node) -> Value | None:
        y = node.outputs[0]
        if y not in fusable:
            return None
        norm, scale, offset = fusable[y]
        current[y] = _emit(graph.b, norm._replace(x=current.get(norm.x, norm.x)), scale, offset)
        return current[y]

    if fusable:
        graph.rewrite(rule)


def _averaged(mean: Value) -> tuple[Value, int] | None:
    """The tensor whose last axes `mean` averages, and the first of those, if it broadcasts back over them."""
    reduced = (made_by(mean, "Reshape") or [mean])[0]
    if reduced.producer is None or not made_by(reduced, "ReduceMean"):
        return None
    x, axes = operands(reduced.producer)[0], reduced_axes(reduced.producer)
    kept = [axis for axis in long_axes(x.shape) if axis not in axes]
    start = min((axis for axis in long_axes(x.shape) if axis in axes), default=None)
    if start is None or any(axis > start for axis in kept):
        return None
    wanted = [size if axis in kept else 1 for axis, size in enumerate(x.shape)]
    return (x, start) if same_shape([1] * (x.rank - mean.rank) + list(mean.shape), wanted) else None


def _is_mean(value: Value, x: Value, axis: int) -> bool:
    return _averaged(value) == (x, axis)


def _squared(value: Value) -> Value | None:
    product, power = made_by(value, "Mul"), made_by(value, "Pow")
    return (
        (product or power)[0] if (product and product[0] is product[1]) or (power and scalar(power[1]) == 2) else None
    )


def _root(node: Node) -> _Form | None:
    padded = with_scalar(operands(node)[0], "Add")
    if not padded or not padded[1] > 0 or node.outputs[0].dtype != FLOAT32:
        return None
    variance, epsilon = padded
    if (clamped := with_scalar(variance, "Max")) and clamped[1] == 0:
        variance = clamped[0]
    # `tf.nn.moments` may take away the squared mean of the deviations, which is 0 but for rounding.
    mean_square, *correction = made_by(variance, "Sub") or [variance]
    averaged = _averaged(mean_square)
    deviation = averaged and _squared(averaged[0])
    if not averaged or not deviation:
        return None
    axis, pair = averaged[1], made_by(deviation, "Sub")
    x = next((x for x, mean in zip(pair, reversed(pair)) if _is_mean(mean, x, axis)), deviation)
    if correction and not (
        x is not deviation and (rest := _squared(correction[0])) and _is_mean(rest, deviation, axis)
    ):
        return None
    return _Form(_Norm(x, axis, epsilon, x is not deviation), variable("root"), 0)


def _leaf(value: Value, norm: _Norm, forms: dict[Value, _Form]) -> Polynomial | None:
    if value is norm.x:
        return variable("x")
    if value in forms:
        return forms[value].terms if forms[value].norm == norm else None
    if (array := _constant(value)) is not None:
        return polynomials.constant(array)
    return variable("mean") if _is_mean(value, norm.x, norm.axis) else None


def _constant(value: Value) -> np.ndarray | None:
    """A constant's elements, or the one number that fills a tensor whose size changes."""
    filled = made_by((made_by(value, "Reshape") or [value])[0], "Expand")
    array = filled[0].constant if filled and scalar(filled[0]) is not None else value.constant
    return array if array is not None and array.size else None


def _step(node: Node, forms: dict[Value, _Form]) -> _Form | None:
    for value in operands(node) if node.op in polynomials.ARITHMETIC else ():
        form = forms.get(value)
        if form is None or form.steps >= _MOST_STEPS:
            continue
        # Two steps, such as taking away the mean, may come before the root does.
        terms = polynomials.expand(node.outputs[0], partial(_leaf, norm=form.norm, forms=forms), depth=3)
        if terms and all(abs(power) == 1 for each in terms for _, power in each):
            return _Form(form.norm, terms, form.steps + 1)
    return None


def _weights(form: _Form) -> tuple[np.ndarray, np.ndarray] | None:
    """The scale and offset, if the form is a whole normalisation."""
    norm, terms = form.norm, {ONE: np.zeros(()), **form.terms}
    if set(terms) != {ONE, _X_OVER_ROOT, *[_MEAN_OVER_ROOT] * norm.centered}:
        return None
    if norm.centered and np.any(terms[_X_OVER_ROOT] != -terms[_MEAN_OVER_ROOT]):
        return None
    scale, offset = (along(np.asarray(terms[key]), norm.x.shape, norm.axis, norm.x.rank) for key in (_X_OVER_ROOT, ONE))
    return None if scale is None or offset is None else (scale, offset)


def _stands_alone(graph: Graph, y: Value, norm: _Norm, forms: dict[Value, _Form]) -> bool:
    """Whether no other node, as in a gradient, needs the steps."""
    return graph.is_private(y, lambda value: value is norm.x or (value not in forms and _constant(value) is not None))


def _emit(b: Builder, norm: _Norm, scale: np.ndarray, offset: np.ndarray) -> Value:
    x, axes = norm.x, range(norm.axis, norm.x.rank)
    gamma, beta = (b.reshape(b.const(vector, FLOAT32), x.shape[norm.axis :]) for vector in (scale, offset))
    if not norm.centered:
        # The kernel is ORT's own, but lies in ONNX's domain. Its sibling tells whether the target takes such ops.
        b.op("SkipSimplifiedLayerNormalization", x, x, gamma, shape=x.shape, domain=MICROSOFT)
        y = b.op("SimplifiedLayerNormalization", x, gamma, shape=x.shape, axis=norm.axis, epsilon=norm.epsilon)
        return y + beta if offset.any() else y
    if b.target.release < _STABLE_VARIANCE:
        x = x - b.reduce("Mean", x, axes, keepdims=True)
    return b.op("LayerNormalization", x, gamma, beta, shape=x.shape, axis=norm.axis, epsilon=norm.epsilon)
