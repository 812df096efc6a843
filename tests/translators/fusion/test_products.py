"""Products whose large left operand is transposed."""

import numpy as np
import pytest

from support.cases import floats
from support.own_ops import Compiled


@pytest.mark.parametrize(("columns", "swapped"), [(8, True), (128, False)])
def test_the_smaller_operands_are_transposed_instead(columns, swapped):
    left, right = floats(2, 130, 140), floats(2, 130, columns, seed=1)
    left[0, 3, 5], right[1, 7, 2] = np.inf, np.nan
    compiled = Compiled(lambda b, x, y: [b.matmul(b.transpose(x, [0, 2, 1]), y)], [left, right])
    assert compiled.ops["Transpose"] == (2 if swapped else 1)
    expected = np.float64(left).swapaxes(1, 2) @ right
    np.testing.assert_allclose(compiled(left, right)[0], expected, atol=2e-5 * 130)
