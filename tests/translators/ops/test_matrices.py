import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from support.cases import Case, check, checking, complexes, floats
from support.movement import i32, i64, index_types, integers, shapes, tensors

R = tf.raw_ops

SPECIAL = np.float32([[np.nan, np.inf], [-np.inf, 1]])
DTYPES = ["float32", "float64", "float16", "int32", "int64", "uint8", "bool"]

CASES = [
    Case(R.MatrixBandPart, input=floats(2, 4, 4), num_lower=-1, num_upper=0),
    Case(R.MatrixBandPart, input=SPECIAL, num_lower=0, num_upper=0),
    Case(R.MatrixBandPart, input=floats(2, 4), num_lower=i64(3), num_upper=i64(0)),
    Case(R.MatrixBandPart, input=floats(4), num_lower=0, num_upper=0),
    Case(R.Diag, diagonal=SPECIAL),
    Case(R.DiagPart, input=floats(2, 3, 2, 3)),
    Case(R.DiagPart, input=floats(2, 3)),
    Case(R.MatrixDiag, diagonal=SPECIAL),
    Case(R.MatrixDiagV2, diagonal=floats(3, 3), k=[-1, 1], num_rows=-1, num_cols=-1, padding_value=7.0),
    Case(R.MatrixDiagV3, diagonal=floats(2, 3), k=1, num_rows=i32(3), num_cols=i32(6), padding_value=0.0),
    Case(R.MatrixDiagV3, diagonal=floats(3), k=0, num_rows=i32(4), num_cols=i32(4), padding_value=0.0),
    Case(R.MatrixDiagPart, input=complexes(2, 3, 4)),
    Case(R.MatrixDiagPartV2, input=floats(3, 4), k=[-2, 1], padding_value=7.0),
    Case(R.MatrixDiagPartV3, input=floats(80, 90), k=-3, padding_value=0.0),
    Case(R.MatrixDiagPartV3, input=floats(3, 4), k=i32(4), padding_value=0.0),
    Case(R.MatrixSetDiag, input=floats(2, 2, 3), diagonal=SPECIAL),
    Case(R.MatrixSetDiagV2, input=floats(3, 4), diagonal=floats(2, 3), k=[1, 2]),
    Case(R.MatrixSetDiagV3, input=floats(3, 4), diagonal=floats(4), k=0),
]
test_case = checking(CASES)


@given(st.data())
def test_band_part(data):
    lower, upper = integers(data.draw, [2], -1, 3, data.draw(index_types))
    check(Case(R.MatrixBandPart, input=data.draw(tensors(shapes(2), DTYPES)), num_lower=lower, num_upper=upper))


@given(st.data(), st.sampled_from(["LEFT_RIGHT", "RIGHT_LEFT", "LEFT_LEFT", "RIGHT_RIGHT"]))
def test_diagonals(data, align):
    x = data.draw(tensors(shapes(2), DTYPES))
    *batch, rows, columns = x.shape
    low, high = k = np.sort(integers(data.draw, [2], min(1 - rows, 0), max(columns - 1, 0)))
    length = max(min(rows + min(high, 0), columns - max(low, 0)), 0)
    packed = data.draw(tensors([*batch, *[high - low + 1] * int(low < high), length], [x.dtype]))
    common, padding = {"k": k, "align": align}, data.draw(tensors([], [x.dtype]))
    check(Case(R.MatrixDiagPartV3, input=x, padding_value=padding, **common))
    check(Case(R.MatrixSetDiagV3, input=x, diagonal=packed, **common))
    sizes = {
        name: i32(data.draw(st.sampled_from([size, -1]))) for name, size in [("num_rows", rows), ("num_cols", columns)]
    }
    check(Case(R.MatrixDiagV3, diagonal=packed, padding_value=padding, **sizes, **common))
