"""The error function, the gamma function and their relatives. Their polynomials are fitted on first use."""

import math
from collections.abc import Callable
from decimal import Context, Decimal
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.polynomial import chebyshev

from ..basics.dtypes import FLOAT32
from ..basics.errors import Unsupported
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Value
from .elementary import log1p
from .operands import kernel_or, labelled, polynomial

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730}


@cache
def _fit(function: Callable[[float], float], low: float, high: float, degree: int) -> list[float]:
    """A polynomial close to `function`, in a variable that runs from -1 at `low` to 1 at `high`."""
    points = chebyshev.chebpts1(degree + 1)
    samples = [function(float(low + (point + 1) / 2 * (high - low))) for point in points]
    return list(chebyshev.cheb2poly(chebyshev.chebfit(points, samples, degree)))


def _fitted(b: Builder, function: Callable[[float], float], x: Value, low: float, high: float, degree: int) -> Value:
    """`function(x)` between `low` and `high`, and level beyond them."""
    position = b.Clip((x - (low + high) / 2) * (2 / (high - low)), -1, 1)
    return polynomial(position, _fit(function, low, high, degree))


def _erfc_factor(t: float) -> float:
    """erfc(x) exp(x²) / t, which is nearly level in t = 1 / (x + 3)."""
    x, exact = 1 / t - 3, Context(prec=30)
    return math.erfc(x) * float(exact.exp(exact.power(Decimal.from_float(x), 2))) / t


def _erfc_of_size(b: Builder, size: Value) -> Value:
    underflow, degree = (10.0, 8) if size.dtype == FLOAT32 else (26.5, 20)
    t = b.Reciprocal(size + 3)
    return _fitted(b, _erfc_factor, t, 1 / (underflow + 3), 1 / 3, degree) * t / b.Exp(size * size)


@translates("Erfc")
def erfc(b: Builder, x: Value) -> Value:
    return labelled(b.Abs(b.cast(x < 0, x.dtype) * 2 - _erfc_of_size(b, b.Abs(x))), "Erfc", x)


@translates("Erf")
def erf(b: Builder, x: Value) -> Value:
    def formula() -> Value:
        size = b.Abs(x)
        b.guard(~(size > 1e9), "values up to 1e9")  # Some versions of TensorFlow overflow to NaN for huge arguments.
        taylor = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(9)]
        return b.Where(size < 0.25, x * polynomial(x * x, taylor), b.Sign(x) * (1 - _erfc_of_size(b, size)))

    return b.Min(kernel_or(b, "Erf", x, formula), b.Max(x, 1))  # ORT 1.23's kernel turns NaN into 1.


def _erfinv_factor(u: float) -> float:
    """erfinv(x) / (x sqrt(w)), which is nearly level in u = log(w), where w = 4 - log(1 - x²)."""
    w = math.exp(u)
    x = math.sqrt(-math.expm1(4 - w))
    return -NormalDist().inv_cdf(math.exp(4 - w) / (2 + 2 * x)) / (x * math.sqrt(2 * w))


def _erfinv(b: Builder, x: Value, complement: Value) -> Value:
    """`complement` is 1 - x², computed without cancellation."""
    if x.dtype != FLOAT32:
        raise Unsupported(f"has no formula accurate enough for {x.dtype}")
    w = 4 - b.Log(complement)
    return x * b.Sqrt(w) * _fitted(b, _erfinv_factor, b.Log(w), math.log(4), math.log(92), 18)


@translates("Erfinv")
def erfinv(b: Builder, x: Value) -> Value:
    return _erfinv(b, x, (1 - x) * (1 + x))


@translates("Ndtri")
def ndtri(b: Builder, p: Value) -> Value:
    b.guard((p >= 0) & (p <= 1), "values from 0 to 1")  # Elsewhere TensorFlow's answer depends on its version.
    return _erfinv(b, p * 2 - 1, p * (1 - p) * 4) * math.sqrt(2)


@cache
def _lgamma_taylor(terms: int) -> list[float]:
    """The coefficients of lgamma(2 + t) / t."""

    def zeta_less_one(k: int, cut: int = 1000) -> float:
        tail = cut ** (1 - k) / (k - 1) + cut**-k / 2 + k * cut ** (-k - 1) / 12
        return math.fsum(n**-k for n in range(2, cut)) + tail

    return [1 - np.euler_gamma, *((-1) ** k * zeta_less_one(k) / k for k in range(2, terms + 1))]


@translates("Lgamma")
def lgamma(b: Builder, x: Value) -> Value:
    b.guard((x >= 0) & (x < math.inf))  # Reflection would lose the results near the negative roots.
    terms, shift, order = (11, 2, 6) if x.dtype == FLOAT32 else (24, 8, 12)
    # Around the roots at 1 and 2, a series; each step down from 2 takes away a logarithm.
    t = x - b.Clip(b.Round(x), 0, 2)
    steps = log1p(b, t * b.cast(x < 1.5, x.dtype)) + b.Log(b.Where(x <= 0.5, x, 1))
    near = t * polynomial(t, _lgamma_taylor(terms)) - steps
    # Elsewhere Stirling's series, at a point far enough up for it to be accurate.
    z = x + shift
    inverse = b.Reciprocal(z)
    falling = x * inverse
    for step in range(1, shift):
        falling = falling * (1 - inverse * step)
    series = polynomial(inverse * inverse, [value / (n * (n - 1)) for n, value in _BERNOULLI.items() if n <= order])
    far = (x - 0.5) * b.Log(z) - z + (math.log(2 * math.pi) / 2 + series * inverse - b.Log(falling))
    return b.Where(x < 2.5, near, far)


@translates("Digamma")
def digamma(b: Builder, x: Value) -> Value:
    b.guard(x > 0, "positive values")  # At the poles TensorFlow's answer depends on its version.
    shift, order = (5, 6) if x.dtype == FLOAT32 else (12, 12)
    z = x + shift
    inverse = b.Reciprocal(z)
    square = inverse * inverse
    series = square * polynomial(square, [value / n for n, value in _BERNOULLI.items() if n <= order])
    return b.Log(z) - b.Sum(series, inverse * 0.5, *(b.Reciprocal(x + step) for step in reversed(range(shift))))
