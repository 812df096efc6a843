"""Products whose large left operand is transposed."""

import numpy as np
import pytest

from support.cases import floats
from support.generated import Guarded
from support.own_ops import CPU, Compiled


@pytest.mark.parametrize(("columns", "swapped"), [(8, True), (128, False)])
def test_the_smaller_operands_are_transposed_instead(columns, swapped):
    left, right = floats(2, 130, 140), floats(2, 130, columns, seed=1)
    left[0, 3, 5], right[1, 7, 2] = np.inf, np.nan
    compiled = Compiled(lambda b, x, y: [b.matmul(b.transpose(x, [0, 2, 1]), y)], [left, right])
    assert compiled.ops["Transpose"] == (2 if swapped else 1)
    expected = np.float64(left).swapaxes(1, 2) @ right
    np.testing.assert_allclose(compiled(left, right)[0], expected, atol=2e-5 * 130)


@pytest.mark.skipif(CPU.target.instructions == "portable", reason="ORT's own kernel is used")
@pytest.mark.parametrize(("batch", "depth", "rows", "columns"), [(3, 200, 60, 32), (1, 6400, 28, 16), (9, 50, 76, 32)])
def test_a_narrow_product_reads_its_left_operand_in_place(batch, depth, rows, columns):
    left, right = np.round(floats(batch, depth, rows) * 3), np.round(floats(batch, depth, columns, seed=1) * 3)
    left[0, 3, 5], right[-1, 7, 2] = np.inf, np.nan
    compiled = Compiled(lambda b, x, y: [b.matmul(b.transpose(x, [0, 2, 1]), y)], [left, right], threads=2)
    assert compiled.ops == {"Kernel": 1}
    with np.errstate(invalid="ignore"):
        expected = np.einsum("bki,bkj->bij", left, right)
    np.testing.assert_array_equal(compiled(left, right)[0], expected)
    guarded = Guarded(compiled.kernels[0], [left, right], CPU.target.instructions, at_end=True)
    np.testing.assert_array_equal(guarded.outputs()[0], expected)
