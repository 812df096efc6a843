import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, complexes, floats

R = tf.raw_ops

# One product, two products, a prime with one product, and ORT's own kernel in float64 and float32.
LENGTHS = [1, 7, 64, 400, 512, 131, 1511, 2**16]

CASES = [
    *(Case(R.RFFT, input=floats(2, n), fft_length=[n], sums=n**0.5) for n in LENGTHS),
    *(Case(R.IRFFT, input=complexes(2, n // 2 + 1), fft_length=[n], sums=n**-0.5) for n in LENGTHS),
    Case(R.FFT, input=complexes(2, 3, 135), sums=10),
    Case(R.IFFT, input=complexes(256, dtype=np.complex128), sums=0.1),
    Case(R.FFT, input=complexes(0, 4)),
    Case(R.FFT, input=complexes()),
    *(Case(op, input=complexes(2, 3, 4, 5), sums=1) for op in ("FFT2D", "IFFT2D", "FFT3D", "IFFT3D")),
    *(Case(op, input=floats(2, 6, 9), fft_length=n, sums=1) for op, n in [("RFFT2D", [5, 8]), ("RFFT3D", [2, 6, 9])]),
    *(
        Case(op, input=complexes(2, 6, 5), fft_length=n, sums=1)
        for op, n in [("IRFFT2D", [5, 8]), ("IRFFT3D", [2, 6, 7])]
    ),
    Case(R.RFFT, input=floats(4), fft_length=[8]),
    Case(R.RFFT, input=floats(4), fft_length=np.int32([2, 2])),
    Case(R.RFFT, input=np.float32([1, np.inf, 2, 3]), fft_length=[4], guarded=True),
]
test_case = checking(CASES)


@given(st.lists(st.integers(0, 3), max_size=2), st.integers(1, 300), st.integers(0, 2), st.booleans(), st.booleans())
def test_real_transforms(batch, length, extra, double, inverse):
    real, whole = (np.float64, np.complex128) if double else (np.float32, np.complex64)
    if inverse:
        z = complexes(*batch, length // 2 + 1 + extra, dtype=whole)
        check(Case(R.IRFFT, input=z, fft_length=np.int32([length]), Treal=real, sums=length**-0.5))
    else:
        x = floats(*batch, length + extra, dtype=real)
        check(Case(R.RFFT, input=x, fft_length=np.int32([length]), Tcomplex=whole, sums=length**0.5))
