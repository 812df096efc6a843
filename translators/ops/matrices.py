"""Ops on the diagonals of matrices.

Diagonal `d` holds the elements whose column is `d` more than their row. Index tables are built with the builder's
arithmetic, so they are constants for small fixed sizes and are computed in the graph otherwise.
"""

from dataclasses import dataclass

import numpy as np

from ..basics.dtypes import INT64, PARTS
from ..basics.errors import require
from ..basics.registry import translates
from ..ir.builder import Builder
from ..ir.values import Operand, Static, Value
from ..sizes.symbolic import Dim, Shape, maximum, minimum, product
from .shape_operands import require_scalar, require_shape, scalar


@dataclass(frozen=True)
class Band:
    """Diagonals `low` to `high`. They are packed as rows, highest first, with short ones aligned as `align` says."""

    low: int = 0
    high: int = 0
    align: str = "LEFT_LEFT"

    @classmethod
    def read(cls, k: Static, align: str) -> "Band":
        limits = k.ints()
        valid = k.rank <= 1 and len(limits) in (1, 2) and limits[0] <= limits[-1]
        require(valid, f"k must be one diagonal or an ascending pair, got {k.numpy().tolist()}")
        return cls(limits[0], limits[-1], align)

    @property
    def count(self) -> int:
        return self.high - self.low + 1

    def length(self, rows: Dim, columns: Dim) -> Dim:
        """Of the longest diagonal."""
        return minimum(rows + min(self.high, 0), columns - max(self.low, 0))

    def packed_shape(self, x: Value) -> Shape:
        """The shape of this band of the matrices `x`, which must have it."""
        *batch, rows, columns = _matrices(x)
        inside = all(d == 0 or -rows < d < columns for d in (self.low, self.high))
        require(inside, f"diagonals {self.low} to {self.high} are outside a {rows} by {columns} matrix")
        return (*batch, *[self.count] * (self.count > 1), self.length(rows, columns))

    def extent(self, b: Builder, d: Value, rows: Dim, columns: Dim) -> tuple[Value, Value]:
        """Where each diagonal in `d` starts in its packed row, and how long it is."""
        length = b.Min(rows + b.Min(d, 0), columns - b.Max(d, 0))
        above, below = (b.const(side == "RIGHT", INT64) for side in self.align.split("_"))
        return (self.length(rows, columns) - length) * b.Where(d > 0, above, below), length


@translates("MatrixBandPart")
def matrix_band_part(b: Builder, x: Value, num_lower: Static, num_upper: Static) -> Value:
    rows, columns = _matrices(x)[-2:]
    lower, upper = scalar(num_lower, "num_lower"), scalar(num_upper, "num_upper")
    require(lower <= rows and upper <= columns, f"a band of {lower} and {upper} exceeds a {rows} by {columns} matrix")
    if x.dtype in PARTS or b.foldable(shape=[rows, columns]):  # A selection by a fixed mask can be fused.
        d = b.arange(columns) - b.unsqueeze(b.arange(rows), 1)
        return b.Where((d >= (-lower if lower >= 0 else -rows)) & (d <= (upper if upper >= 0 else columns)), x, 0)
    if lower >= 0:
        x = b.op("Trilu", x, b.const(-lower, INT64), shape=x.shape, upper=1)
    if upper >= 0:
        x = b.op("Trilu", x, b.const(upper, INT64), shape=x.shape, upper=0)
    return x


@translates("Diag")
def diag(b: Builder, x: Value) -> Value:
    require(x.rank, "needs rank 1 or more, got a scalar")
    return b.reshape(matrix_diag(b, b.flatten(x)), x.shape * 2)


@translates("DiagPart")
def diag_part(b: Builder, x: Value) -> Value:
    half = x.shape[: x.rank // 2]
    require(half and x.shape == half * 2, f"needs a shape with two equal halves, got {list(x.shape)}")
    return b.reshape(matrix_diag_part(b, b.reshape(x, [product(half)] * 2)), half)


@translates("MatrixDiag")
def matrix_diag(b: Builder, x: Value) -> Value:
    require(x.rank, "needs rank 1 or more, got a scalar")
    return _unpacked(b, x, Band(), b.const(0, x.dtype), (*x.shape, x.shape[-1]))


@translates("MatrixDiagV2", "MatrixDiagV3")
def matrix_diag_v3(
    b: Builder, x: Value, k: Static, num_rows: Static, num_cols: Static, padding: Value, *, align: str = "LEFT_LEFT"
) -> Value:
    band = Band.read(k, align)
    require_scalar(padding, "padding_value")
    packed_rank = 1 if band.count == 1 else 2
    fits = x.rank >= packed_rank and (band.count == 1 or x.shape[-2] == band.count)
    require(fits, f"shape {list(x.shape)} does not hold {band.count} diagonals")
    least_rows, least_columns = x.shape[-1] - min(band.high, 0), x.shape[-1] + max(band.low, 0)
    rows, columns = scalar(num_rows, "num_rows"), scalar(num_cols, "num_cols")
    if rows == -1 and columns == -1:
        rows = columns = maximum(least_rows, least_columns)
    rows, columns = least_rows if rows == -1 else rows, least_columns if columns == -1 else columns
    fits = minimum(rows - least_rows, columns - least_columns) == 0
    require(fits, f"diagonals of length {x.shape[-1]} do not fit a {rows} by {columns} matrix")
    return _unpacked(b, x, band, padding, (*x.shape[:-packed_rank], rows, columns))


@translates("MatrixDiagPart")
def matrix_diag_part(b: Builder, x: Value) -> Value:
    return _packed(b, x, Band(), 0)


@translates("MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part_v3(b: Builder, x: Value, k: Static, padding: Value, *, align: str = "LEFT_LEFT") -> Value:
    require_scalar(padding, "padding_value")
    return _packed(b, x, Band.read(k, align), padding)


@translates("MatrixSetDiag")
def matrix_set_diag(b: Builder, x: Value, diagonals: Value) -> Value:
    return _set(b, x, diagonals, Band())


@translates("MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag_v3(b: Builder, x: Value, diagonals: Value, k: Static, *, align: str = "LEFT_LEFT") -> Value:
    return _set(b, x, diagonals, Band.read(k, align))


def _matrices(x: Value) -> Shape:
    require(x.rank >= 2, f"needs rank 2 or more, got shape {list(x.shape)}")
    return x.shape


def _set(b: Builder, x: Value, diagonals: Value, band: Band) -> Value:
    require_shape(diagonals.shape, band.packed_shape(x), "diagonal")
    return _unpacked(b, diagonals, band, x, x.shape)


def _packed(b: Builder, x: Value, band: Band, padding: Operand) -> Value:
    shape = band.packed_shape(x)
    *batch, rows, columns = x.shape
    if x.empty:
        return b.full(shape, padding, x.dtype)
    flat, along = b.reshape(x, [*batch, rows * columns]), b.arange(shape[-1])
    if band.count == 1:
        return b.gather(flat, along * (columns + 1) + (band.low if band.low >= 0 else -band.low * columns), len(batch))
    d = b.const(np.arange(band.high, band.low - 1, -1)[:, None], INT64)
    start, length = band.extent(b, d, rows, columns)
    along = along - start
    exists = (along >= 0) & (along < length)
    positions = along * (columns + 1) + (b.Max(d, 0) - b.Min(d, 0) * columns)
    return b.Where(exists, b.gather(flat, b.Where(exists, positions, 0), len(batch)), padding)


def _unpacked(b: Builder, diagonals: Value, band: Band, rest: Value, shape: Shape) -> Value:
    """Matrices of `shape` that hold `diagonals` in the band, and `rest` elsewhere."""
    *batch, rows, columns = shape
    if diagonals.empty:
        return b.expand(rest, shape)
    row, column, longest = b.unsqueeze(b.arange(rows), 1), b.arange(columns), diagonals.shape[-1]
    if band.count == 1:
        # One diagonal has an element for each row from the first on, or else for each column.
        size, new_axis = (rows, len(batch) + 1) if band.low > 0 else (columns, len(batch))
        lines = b.pad(diagonals, [*[(0, 0)] * len(batch), (0, size - longest)])
        return b.Where(b.Equal(row + band.low, column), b.unsqueeze(lines, new_axis), rest)
    d = column - row
    inside = (d >= band.low) & (d <= band.high)
    positions = (band.high - d) * longest + b.Min(row, column) + band.extent(b, d, rows, columns)[0]
    flat = b.reshape(diagonals, [*batch, band.count * longest])
    return b.Where(inside, b.gather(flat, b.Where(inside, positions, 0), len(batch)), rest)
