import numpy as np
import tensorflow as tf

from support.cases import Case, Const, checking, complexes, floats

R = tf.raw_ops

EXTREME = np.complex64([0, 3e-30 + 4e-30j, 3e30 - 4e30j, -1, 1j, np.inf])

CASES = [
    Case(R.DivNoNan, x=complexes(2, 4), y=np.complex64([0, 1j, 2 - 1j, -3])),
    Case(R.DivNoNan, x=complexes(2), y=np.complex64([1e-30, 1]), guarded=True),
    Case(R.Complex, real=floats(3, 1), imag=floats(4)),
    Case(R.Complex, real=floats(0, dtype=np.float64), imag=floats(dtype=np.float64), Tout=tf.complex128),
    *(Case(op, input=complexes(2, 3)) for op in ("Real", "Imag", "Conj", "Angle")),
    Case(R.Real, input=complexes()),
    Case(R.Conj, input=Const(complexes(2))),
    Case(R.Angle, input=EXTREME),
    Case(R.ComplexAbs, x=EXTREME),
    Case(R.ComplexAbs, x=complexes(5, dtype=np.complex128), Tout=tf.float64),
    *(Case(op, x=complexes(3, 1), y=complexes(4)) for op in ("AddV2", "Sub", "Mul", "RealDiv")),
    *(Case(op, x=complexes(5)) for op in ("Neg", "Square", "Exp")),
    Case(R.AddN, inputs=[complexes(2), complexes(2, seed=2)]),
    Case(R.Mul, x=EXTREME, y=complexes(), guarded=True),
    Case(R.RealDiv, x=complexes(), y=EXTREME[1:-1]),
    Case(R.RealDiv, x=complexes(), y=np.complex64(0), guarded=True),
    Case(R.Sqrt, x=complexes(2), declined="complex64"),
    Case(R.Xdivy, x=complexes(2), y=complexes(2), declined="complex64"),
    Case(R.ClipByValue, t=complexes(2), clip_value_min=0j, clip_value_max=1 + 1j, declined="complex64"),
]
test_case = checking(CASES)
