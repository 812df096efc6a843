"""The ops that are written in instructions, so that they are vectorized on any processor.

Each is accurate to a few roundings for results of any size, and passes NaN and infinity on as the C library does.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import partial

import numpy as np

from ..ir import philox
from .language import Access, Sweep, Term
from .terms import KINDS, Expression, Terms, where

_LN2 = Fraction("0.6931471805599453094172321214581765680755")
_HALF_PI = Fraction("3.14159265358979323846264338327950288419716939937510582097494459") / 2
_LARGE_ANGLE = 1e6  # Below it, the number of quarter turns has 20 bits.


class _Format:
    def __init__(self, dtype: str) -> None:
        limits = np.finfo(dtype)
        self.single, self.word = limits.bits == 32, f"uint{limits.bits}"
        self.fraction, self.bias, self.tiny = limits.nmant, limits.maxexp - 1, float(limits.tiny)
        self.sign = 1 << limits.bits - 1
        self.whole = 2.0**self.fraction  # From here on, every number is whole.
        self.shifter = 1.5 * self.whole  # Adding it leaves a small number, rounded, in the lowest bits.
        self.ln2 = _pieces(_LN2, 16 if self.single else 32, 2)


def _pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """Floats that add up to `number`. All but the last are short, so that their small multiples are exact."""
    found = []
    for at in range(1, count):
        found.append(math.floor(number * 2 ** (bits * at)) / 2 ** (bits * at))
        number -= Fraction(found[-1])
    return [*found, float(number)]


_FORMATS = {name: _Format(name) for name in ("float32", "float64")}
_QUARTER_TURN = {"float32": _pieces(_HALF_PI, 32, 2), "float64": _pieces(_HALF_PI, 32, 4)}


def _polynomial(x: Expression, factors: Sequence[float]) -> Expression:
    """The constant term comes first."""
    total = x.like(factors[-1])
    for factor in reversed(factors[:-1]):
        total = total.muladd(x, factor)
    return total


def _with_sign(size: Expression, x: Expression) -> Expression:
    f = _FORMATS[x.dtype]
    return (size.bitcast(f.word) | (x.bitcast(f.word) & f.sign)).bitcast(x.dtype)


def _growth(x: Expression) -> tuple[Expression, Expression]:
    """`exp(x) / 2**n - 1`, and the whole number `n` that makes it small, plus the shifter and the exponent's bias."""
    f = _FORMATS[x.dtype]
    shifted = x.muladd(float(1 / _LN2), f.shifter + f.bias)
    doublings = shifted - (f.shifter + f.bias)
    rest = doublings.muladd(-f.ln2[1], doublings.muladd(-f.ln2[0], x))
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(2, 8 if f.single else 14)])
    return (rest * rest).muladd(series, rest), shifted


def _exp(x: Expression) -> Expression:
    f = _FORMATS[x.dtype]
    limit = 105 if f.single else 750  # Past it, the result is 0 or infinity.
    vanishes = x < -limit  # A result that underflows is slow to compute.
    growth, shifted = _growth(where(vanishes, 0, where(x > limit, limit, x)))
    twice_biased = shifted.bitcast(f.word) + f.bias  # The power of two may be out of range, but its halves are not.
    half = twice_biased >> 1
    first, second = ((each << f.fraction).bitcast(x.dtype) for each in (half, twice_biased - half))
    return where(vanishes, 0, growth.muladd(first, first) * second)


def _tanh(x: Expression) -> Expression:
    f, twice = _FORMATS[x.dtype], abs(x) * 2
    growth, shifted = _growth(where(twice > 40, 40, twice))
    power = (shifted.bitcast(f.word) << f.fraction).bitcast(x.dtype)
    rise = growth.muladd(power, power - 1)  # exp(twice) - 1
    return _with_sign(rise / (rise + 2), x)


def _log(x: Expression) -> Expression:
    f = _FORMATS[x.dtype]
    denormal = x < f.tiny
    bits = where(denormal, x * f.whole, x).bitcast(f.word)
    # Split it into a power of two and a number between the roots of 1/2 and 2.
    one, root, whole = np.array([1, 0.5**0.5, f.whole], x.dtype).view(f.word).tolist()
    exponent = (bits + (one - root)) >> f.fraction
    rest = (bits - ((exponent - f.bias) << f.fraction)).bitcast(x.dtype)
    doublings = (exponent | whole).bitcast(x.dtype) - where(
        denormal, x.like(f.whole + f.bias + f.fraction), f.whole + f.bias
    )
    s = (rest - 1) / (rest + 1)  # log(rest) = 2 atanh(s)
    series = _polynomial(s * s, [2 / power for power in range(3, 10 if f.single else 22, 2)])
    result = doublings.muladd(f.ln2[0], s.muladd(2, (s * (s * s)).muladd(series, doublings * f.ln2[1])))
    return where(x < 0, math.nan, where(x.equal(0), -math.inf, where(x < math.inf, result, x)))


def _wave(x: Expression, name: str, quarters_ahead: int) -> Expression:
    f, wide = _FORMATS[x.dtype], _FORMATS["float64"]
    rest = x.cast("float64")
    shifted = rest.muladd(float(1 / _HALF_PI), wide.shifter)
    for piece in _QUARTER_TURN[x.dtype]:
        rest = (shifted - wide.shifter).muladd(-piece, rest)
    rest, quarters = rest.cast(x.dtype), shifted.bitcast(wide.word).cast(f.word) + quarters_ahead
    square, series = rest * rest, [(-1) ** (n // 2) / math.factorial(n) for n in range(11 if f.single else 18)]
    sine, cosine = (rest * square).muladd(_polynomial(square, series[3::2]), rest), _polynomial(square, series[::2])
    size = where((quarters & 1).equal(0), sine, cosine).bitcast(f.word)
    result = (size ^ ((quarters >> 1) << f.sign.bit_length() - 1)).bitcast(x.dtype)
    result = result if quarters_ahead else where(x.equal(0), x, result)  # The sine of -0 is -0.
    return x.call_if(name, abs(x) > _LARGE_ANGLE, result)


def _erf(x: Expression) -> Expression:
    if x.dtype != "float32":
        return x.call("erf")
    size, scale = abs(x), 2 / math.sqrt(math.pi)
    near = x * _polynomial(x * x, [scale * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(10)])
    t = 1 / size.muladd(0.3275911, 1)  # Abramowitz and Stegun, 7.1.26.
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429])
    return where(size < 1, near, _with_sign((-tail).muladd(_exp(-(x * x)), 1), x))


def _philox(word: int, key: Expression, low: Expression, high: Expression) -> Expression:
    return philox.rounds(key, low, high, Expression.apply)[word]


def _extreme(x: Expression, y: Expression, greatest: bool) -> Expression:
    """NaN if either is. Looking for it in one operand alone takes one instruction."""
    if x.number is not None:
        x, y = y, x
    found = where(y > x if greatest else y < x, y, x)
    return found if x.kind != "f" or not math.isnan(math.nan if y.number is None else y.number) else _or_nan(found, y)


def _or_nan(x: Expression, y: Expression) -> Expression:
    return where(y.equal(y), x, y)


#: With roughly how many instructions each takes.
FUNCTIONS: dict[str, tuple[Callable[..., Expression], int]] = {
    "max": (lambda x, y: _extreme(x, y, True), 2),
    "min": (lambda x, y: _extreme(x, y, False), 2),
    "exp": (_exp, 20),
    "log": (_log, 28),
    "tanh": (_tanh, 22),
    "sin": (lambda x: _wave(x, "sin", 0), 36),
    "cos": (lambda x: _wave(x, "cos", 1), 36),
    "erf": (_erf, 48),
    **{f"philox{word}": (partial(_philox, word), 36) for word in range(4)},  # The four share their instructions.
}
_COSTS = {"constant": 0, "call": 200, "div": 4, "sqrt": 4} | {op: cost for op, (_, cost) in FUNCTIONS.items()}


def cost(terms: Sequence[Term]) -> int:
    """Roughly, their instructions."""
    return sum([_COSTS.get(term.op, 1) for term in terms])


def depth(terms: Sequence[Term]) -> int:
    """Roughly, the most instructions on floats that wait for one another. Those on integers take little time."""
    found: list[int] = []
    for term in terms:
        own = _COSTS.get(term.op, 1) if KINDS[term.dtype] == "f" and term.op != "call" else 0
        found.append(own + max([found[index] for index in term.operands], default=0))
    return max(found)


def in_instructions(sweep: Sweep) -> Sweep:
    """The same sweep with its functions written out."""
    terms, made = Terms(), list[Expression]()

    def moved(access: Access) -> Access:
        return access._replace(picks=tuple(pick._replace(term=made[pick.term].index) for pick in access.picks))

    for term in sweep.terms:
        operands = [made[index] for index in term.operands]
        if term.op in FUNCTIONS:
            made.append(FUNCTIONS[term.op][0](*operands))
        else:
            detail = moved(term.detail) if term.op == "load" else term.detail
            made.append(terms.add(term.op, term.dtype, *operands, detail=detail))
    stores = [store._replace(access=moved(store.access), term=made[store.term].index) for store in sweep.stores]
    return sweep._replace(terms=tuple(terms.items), stores=tuple(stores))
