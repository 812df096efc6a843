"""Einsum, as transposes, reshapes and one matrix product, which ORT runs far faster than its own Einsum."""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple, TypeAlias

from .. import tuning
from ..basics.dtypes import PARTS
from ..basics.errors import Unsupported, require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.elementwise import broadcast
from ..ir.values import Value
from ..sizes.symbolic import Dim, hint, product
from .complex import finite_result, matrix_product, multiply, parts
from .reductions import sum_over

#: A letter of the equation, or the position of an axis within an ellipsis, counted from its end.
Label: TypeAlias = str | int


class Term(NamedTuple):
    """A tensor, with a label for each axis."""

    value: Value
    labels: list[Label]

    def sizes(self, labels: Sequence[Label]) -> list[Dim]:
        return [self.value.shape[self.labels.index(label)] if label in self.labels else 1 for label in labels]


@translates("Einsum")
def einsum(b: Builder, inputs: list[Value], *, equation: str) -> Value:
    terms, output = _parse(equation, inputs)
    terms = [_diagonal(b, term) for term in terms]
    wanted = list(dict.fromkeys(output))
    if len(terms) == 1:
        result = _keep(b, terms[0], wanted)
    else:
        x, y = terms
        result = _contract(b, _keep(b, x, wanted + y.labels), _keep(b, y, wanted + x.labels), wanted)
    return _inflate(b, result, output)


def _parse(equation: str, inputs: Sequence[Value]) -> tuple[list[Term], list[Label]]:
    left, arrow, right = equation.partition("->")
    subscripts = left.split(",")
    if not arrow or not all(text.replace("...", "a", 1).isalpha() for text in (*subscripts, right) if text):
        raise Unsupported(f"equation {equation!r} is not of the form 'ab,...bc->...ac'")
    require(len(subscripts) == len(inputs) <= 2, f"equation {equation!r} does not take {len(inputs)} inputs")
    spare = [x.rank - len(text.replace("...", "")) for text, x in zip(subscripts, inputs)]
    terms = [Term(x, _labels(text, count)) for text, x, count in zip(subscripts, inputs, spare)]
    sizes: dict[Label, Dim] = {}
    for x, labels in terms:
        require(len(labels) == x.rank, f"shape {list(x.shape)} does not fit equation {equation!r}")
        for label, size in zip(labels, x.shape):
            if isinstance(label, int):
                (sizes[label],) = broadcast([sizes.get(label, 1)], [size])
            else:  # Only an ellipsis broadcasts.
                require(sizes.setdefault(label, size) == size, f"label {label} has sizes {sizes[label]} and {size}")
    require("..." in right or not any(spare), f"the output of {equation!r} has no ellipsis for the inputs' other axes")
    output = _labels(right, max(spare))
    require(set(output) <= set(sizes), f"the output of {equation!r} has a label that no input has")
    return terms, output


def _labels(subscript: str, spare: int) -> list[Label]:
    before, ellipsis, after = subscript.partition("...")
    return [*before, *range(-spare if ellipsis else 0, 0), *after]


def _arranged(b: Builder, term: Term, labels: Sequence[Label]) -> Value:
    """The axes in the order of `labels`, with one of size 1 for each label that the term lacks."""
    moved = b.transpose(term.value, [term.labels.index(label) for label in labels if label in term.labels])
    return b.reshape(moved, term.sizes(labels))


def _diagonal(b: Builder, term: Term) -> Term:
    """Each label once: of the axes that share one, the elements with equal indices."""
    x, labels = term
    while repeated := [label for label in labels if labels.count(label) > 1]:
        pair = [axis for axis, label in enumerate(labels) if label == repeated[0]][:2]
        others = [axis for axis in range(x.rank) if axis not in pair]
        size = x.shape[pair[0]]
        x = b.reshape(b.transpose(x, others + pair), [*(x.shape[axis] for axis in others), size * size])
        x = b.gather(x, b.arange(size) * (size + 1), len(others))
        labels = [labels[axis] for axis in (*others, pair[0])]
    return Term(x, labels)


def _keep(b: Builder, term: Term, wanted: Sequence[Label]) -> Term:
    """Sum over the other labels."""
    axes = [axis for axis, label in enumerate(term.labels) if label not in wanted]
    return Term(sum_over(b, term.value, axes), [label for label in term.labels if label in wanted])


def _contract(b: Builder, x: Term, y: Term, wanted: list[Label]) -> Term:
    if wanted and wanted[-1] not in y.labels and not set(y.labels) <= set(x.labels):
        x, y = y, x  # The product then comes out nearer to the wanted order.
    inner = [label for label in x.labels if label not in wanted]
    rows = [label for label in x.labels if label not in y.labels]
    columns = [label for label in y.labels if label not in x.labels]
    if inner and x.value.dtype in PARTS and _is_thin(x, y):
        return _thin_complex_product(b, x, y, wanted, inner)
    if not inner or not (rows or columns):
        labels = wanted + inner
        return _keep(b, Term(multiply(b, _arranged(b, x, labels), _arranged(b, y, labels)), labels), wanted)
    batch = [label for label in wanted if label in x.labels and label in y.labels]
    # Against a single matrix, MatMul takes any number of leading axes as they are.
    height = x.sizes(rows) if rows and not batch else [product(x.sizes(rows))]
    depth, width = product(x.sizes(inner)), product(y.sizes(columns))
    result = matrix_product(
        b,
        b.reshape(_arranged(b, x, batch + rows + inner), [*x.sizes(batch), *height, depth]),
        b.reshape(_arranged(b, y, batch + inner + columns), [*y.sizes(batch), depth, width]),
    )
    shape = [*result.shape[: len(batch)], *x.sizes(rows), *y.sizes(columns)]
    return Term(b.reshape(result, shape), batch + rows + columns)


def _is_thin(x: Term, y: Term) -> bool:
    """Whether the larger operand's elements are each used only a few times, as when a gate acts on a state."""
    larger, other = sorted([x, y], key=lambda term: -hint(term.value.size))
    uses = product(other.sizes([label for label in other.labels if label not in larger.labels]))
    return isinstance(uses, int) and uses <= tuning.THIN_COMPLEX_PRODUCT


def _thin_complex_product(b: Builder, x: Term, y: Term, wanted: list[Label], inner: list[Label]) -> Term:
    """Elementwise, which spares the copies that a matrix product of pairs needs."""
    labels = wanted + inner
    p, q, r, s = (_arranged(b, Term(part, term.labels), labels) for term in (x, y) for part in parts(b, term.value))
    depth = product(x.sizes(inner))
    if len(inner) == 1 and isinstance(depth, int) and 0 < depth <= tuning.THIN_COMPLEX_PRODUCT:
        pieces = [[b.gather(part, b.const(at), len(wanted)) for part in (p, q, r, s)] for at in range(depth)]
        real = reduce(b.Add, [p * r - q * s for p, q, r, s in pieces])
        imaginary = reduce(b.Add, [p * s + q * r for p, q, r, s in pieces])
    else:
        axes = range(len(wanted), len(labels))
        real, imaginary = sum_over(b, p * r - q * s, axes), sum_over(b, p * s + q * r, axes)
    return Term(finite_result(b, real, imaginary), wanted)


def _inflate(b: Builder, term: Term, output: list[Label]) -> Value:
    """The axes in the output's order. A label that it repeats puts the values on a diagonal, among zeros."""
    first = [output.index(label) for label in output]
    result = _arranged(b, term, [label if first[axis] == axis else "" for axis, label in enumerate(output)])
    for axis, size in enumerate(term.sizes(output)):
        if first[axis] != axis:
            along = [b.reshape(b.arange(size), [size, *[1] * (len(output) - 1 - a)]) for a in (axis, first[axis])]
            result = b.Where(b.Equal(*along), result, 0)
    return result
