import numpy as np
import pytest
import tensorflow as tf

from support.bridge import compare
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
    *(Case(op, x=complexes(9)) for op in ("Sqrt", "Rsqrt", "Log", "Reciprocal", "Sign", "Sin", "Cos")),
    *(Case(op, x=complexes(9, dtype=np.complex128)) for op in ("Sqrt", "Log", "Sin", "Cos")),
    *(Case(op, x=np.complex64([-4, complex(-4, -0.0), 3 + 1e-4j, 1e-12j])) for op in ("Sqrt", "Log")),
    *(Case(op, x=np.complex64([0, 2j])) for op in ("Sqrt", "Sign")),
    *(Case(op, x=EXTREME, guarded=True) for op in ("Sqrt", "Log", "Sin", "Reciprocal")),
    *(Case(op, y=complexes(5), dy=complexes(5, seed=2)) for op in ("SqrtGrad", "ReciprocalGrad")),
    *(Case(R.Pow, x=complexes(5), y=y) for y in (complexes(5, seed=2), Const(np.complex64(3)))),
    Case(R.SquaredDifference, x=complexes(5), y=complexes(2, 1)),
    *(Case(op, input=complexes(3, 5), axis=[1]) for op in ("Prod", "EuclideanNorm")),
    Case(R.Cumsum, x=complexes(3, 5), axis=-1, reverse=True, sums=1),
    Case(R.OneHot, indices=np.int32([0, 2]), depth=3, on_value=1 + 0j, off_value=0j),
    Case(R.PadV2, input=complexes(2, 3), paddings=[[1, 0], [0, 2]], constant_values=complexes()),
    Case(R.MatrixBandPart, input=complexes(2, 3, 4), num_lower=0, num_upper=-1),
    Case(R.MatrixDiag, diagonal=complexes(2, 3)),
    Case(R.TensorScatterAdd, tensor=complexes(3, 2), indices=np.int32([[1], [1]]), updates=complexes(2, 2), sums=1),
    Case(R.UnsortedSegmentSum, data=complexes(3, 2), segment_ids=np.int32([1, -1, 1]), num_segments=2, sums=1),
    *(
        Case(R.BatchMatMulV2, x=complexes(*x), y=complexes(*y, seed=2), adj_x=adjoint, adj_y=adjoint, sums=1)
        for x, y, adjoint in [((3, 2), (4, 2, 5), False), ((4, 5, 2), (2, 3), False), ((2, 1, 3, 5), (4, 2, 3), True)]
    ),
    Case(R.MatMul, a=Const(complexes(5, 3)), b=complexes(2, 3), transpose_b=True, sums=1),
    Case(R.MatMul, a=complexes(2, 0), b=complexes(0, 3)),
    *(Case(R.MatMul, a=EXTREME[None], b=complexes(6, width), guarded=True) for width in (1, 3)),
    *(
        Case(R.Einsum, inputs=[complexes(*x), complexes(*y, seed=2)], equation=equation, sums=1)
        for equation, x, y in [
            ("ab,ibj->iaj", (2, 2), (3, 2, 4)),
            ("ab,ibj->iaj", (6, 5), (3, 5, 7)),
            ("iaj,ibj->ab", (3, 2, 4), (3, 2, 4)),
            ("...ab,...b->...a", (3, 1, 2, 6), (4, 6)),
            ("ab,bc->ac", (2, 0), (0, 3)),
            ("ab,bc->ac", (0, 2), (2, 3)),
        ]
    ),
    Case(R.Einsum, inputs=[complexes(3, 3)], equation="ii->ii"),
    Case(R.Xdivy, x=complexes(2), y=complexes(2), declined="complex64"),
    Case(R.ClipByValue, t=complexes(2), clip_value_min=0j, clip_value_max=1 + 1j, declined="complex64"),
]
test_case = checking(CASES)


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_a_loop_of_complex_states_and_its_gradient_are_one_cluster(dtype):
    def evolve(gate, drives):
        with tf.GradientTape() as tape:
            tape.watch(gate)
            states = tf.scan(lambda state, drive: tf.signal.fft(state @ gate) * drive / 4, drives, drives[0])
            energy = tf.reduce_sum(tf.abs(states) ** 2)
        return states, tape.gradient(energy, gate)

    assert compare(evolve, complexes(4, 4, dtype=dtype), complexes(5, 2, 4, dtype=dtype)).clusters == 1


def test_the_mean_of_no_numbers():
    def mean(z):
        return tf.reduce_mean(z * z, 0)

    f = tf.function(mean, input_signature=[tf.TensorSpec([None, 2], tf.complex64)]).get_concrete_function()
    compare(f, np.zeros((0, 2), np.complex64))
