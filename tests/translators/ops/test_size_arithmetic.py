"""Arithmetic on sizes must be done at compile time, and should not tie the compilation to today's sizes."""

import numpy as np
import pytest

from support.cases import TARGET
from tfbridge.translators.basics.dtypes import FLOAT32, INT32, INT64
from tfbridge.translators.ir.builder import Builder
from tfbridge.translators.ops import arithmetic, cast, division, unary
from tfbridge.translators.sizes.symbolic import hint


@pytest.fixture
def b():
    builder = Builder(TARGET)
    builder.folding = True
    return builder


def size(b, today, shape=()):
    return b.const(np.full(shape, b.scope.atom("size", 0, 0, today, 1), object), INT32)


@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize(
    ("translator", "expected"),
    [
        (arithmetic.add, 13),
        (arithmetic.mul, 30),
        (arithmetic.maximum, 10),
        (arithmetic.power, 1000),
        (division.floor_div, 3),
        (division.truncate_div, 3),
        (division.floor_mod, 1),
        (division.truncate_mod, 1),
    ],
)
def test_result_is_known_for_every_size(b, translator, expected, shape):
    result = translator(b, size(b, 10, shape), b.const(3, INT32))
    assert result.shape == shape
    assert {hint(item) for item in result.known.flat} == {expected}
    # The only conditions allowed are that int32 does not overflow.
    assert all(relation == ">=" and slack.hint > 2**30 for relation, slack in b.scope.conditions)


def test_size_may_be_a_divisor_or_an_exponent(b):
    assert hint(division.floor_div(b, b.const(25, INT32), size(b, 3)).known.item()) == 8
    assert hint(arithmetic.power(b, b.const(2, INT32), size(b, 3)).known.item()) == 8


def test_size_scaled_as_a_float_is_known(b):
    scaled = unary.round_(b, cast.cast(b, size(b, 10), DstT=FLOAT32, Truncate=False) * 0.77)
    assert cast.cast(b, scaled, DstT=INT64, Truncate=False).constant == 8
