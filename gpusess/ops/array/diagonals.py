"""Reading and writing the diagonals of matrices.

Diagonal `k` holds the cells where `column - row == k`. A band of several is packed into a matrix
with a row for each, the highest first, in which the shorter ones are aligned left or right.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_int, static_ints
from gpusess.ops.registry import op
from gpusess.primitives import Array, Shape, Value


def _diagonal_numbers(rows: int, columns: int) -> Value:
    return p.iota(columns, np.int32) - p.expand_dims(p.iota(rows, np.int32), 1)


def _matrix_shape(x: Value) -> Shape:
    require(x.ndim >= 2, f"input must be at least 2-dim, received shape {list(x.shape)}")
    return x.shape[-2:]


def _flatten_last(x: Value, count: int) -> Value:
    return p.reshape(x, (*x.shape[:-count], math.prod(x.shape[-count:])))


@dataclass(frozen=True)
class _Band:
    """Diagonals `lowest` to `highest` of a matrix, and their packing."""

    lowest: int
    highest: int
    rows: int
    columns: int
    align: str  # As "RIGHT_LEFT": that of the diagonals above the main one, then of those below.

    @property
    def packed_shape(self) -> Shape:
        longest = min(self.rows + min(self.highest, 0), self.columns - max(self.lowest, 0))
        count = self.highest - self.lowest + 1
        return (count, longest) if count > 1 else (longest,)

    def _cells(self) -> tuple[Array, Array]:
        """The flat position of each of the band's cells in the matrix, and in the packing."""
        k = np.arange(self.highest, self.lowest - 1, -1)[:, None]
        first_row, first_column = np.maximum(-k, 0), np.maximum(k, 0)
        length = np.minimum(self.rows - first_row, self.columns - first_column)
        above, below = (side == "LEFT" for side in self.align.split("_"))
        is_left = ((k >= 0) & above) | ((k <= 0) & below)
        longest = self.packed_shape[-1]
        step = np.arange(longest) - np.where(is_left, 0, longest - length)
        is_used = (step >= 0) & (step < length)
        in_matrix = (first_row + step) * self.columns + first_column + step
        return in_matrix[is_used], np.flatnonzero(is_used)

    def pack(self, matrices: Value, padding: Value) -> Value:
        in_matrix, in_packing = self._cells()
        return _move(_flatten_last(matrices, 2), in_matrix, in_packing, self.packed_shape, padding)

    def unpack(self, packed: Value, background: Value) -> Value:
        if self.lowest == self.highest == 0 and self.rows <= self.columns:
            on_diagonal = p.equal(_diagonal_numbers(self.rows, self.columns), 0)
            return p.select(on_diagonal, p.expand_dims(packed, -1), background)
        in_matrix, in_packing = self._cells()
        flat = _flatten_last(packed, len(self.packed_shape))
        return _move(flat, in_packing, in_matrix, (self.rows, self.columns), background)


def _move(x: Value, sources: Array, targets: Array, shape: Shape, background: Value) -> Value:
    """The last axis of `x` made into a shape, with item `sources[i]` at position `targets[i]`."""
    table = np.full(shape, -1, np.int32 if x.shape[-1] < 2**31 else np.int64)
    table.reshape(-1)[targets] = sources
    taken = p.take(x, p.constant(table), -1)
    if targets.size == table.size:
        return taken
    return p.select(p.constant(table >= 0), taken, background)


def _band_limits(k: Value | None) -> tuple[int, int]:
    limits = (0,) if k is None else static_ints(k, "k")
    require(len(limits) in (1, 2), f"k must have one or two elements, got {list(limits)}")
    require(limits[0] <= limits[-1], f"k[0] must not be larger than k[1], got {list(limits)}")
    return limits[0], limits[-1]


def _band_of(x: Value, k: Value | None, align: str) -> _Band:
    rows, columns = _matrix_shape(x)
    limits = _band_limits(k)
    require(
        all(limit == 0 or -rows < limit < columns for limit in limits),
        f"diagonals {list(limits)} are outside a matrix of shape [{rows}, {columns}]",
    )
    return _Band(*limits, rows, columns, align)


def _padding(given: Value | None, like: Value) -> Value:
    if given is None:
        return p.zeros((), like.dtype)
    require_rank(given, 0, "padding_value")
    return given


def _extent(given: Value | None, name: str) -> int:
    """-1 if it is to be inferred."""
    if given is None:
        return -1
    require_rank(given, 0, name)
    return static_int(given, name)


def _require_packing(diagonal: Value, expected: Shape) -> None:
    require(
        diagonal.shape == expected,
        f"the diagonals must have shape {list(expected)}, got {list(diagonal.shape)}",
    )


@op("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3")
def matrix_diag(
    diagonal: Value,
    k: Value | None = None,
    num_rows: Value | None = None,
    num_cols: Value | None = None,
    padding_value: Value | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Value:
    require(diagonal.ndim >= 1, "diagonal must be at least 1-dim")
    lowest, highest = _band_limits(k)
    fewest_rows = diagonal.shape[-1] - min(highest, 0)
    fewest_columns = diagonal.shape[-1] + max(lowest, 0)
    rows, columns = _extent(num_rows, "num_rows"), _extent(num_cols, "num_cols")
    if rows == columns == -1:
        rows = columns = max(fewest_rows, fewest_columns)
    rows = fewest_rows if rows == -1 else rows
    columns = fewest_columns if columns == -1 else columns
    require(rows >= fewest_rows, "The number of rows is too small.")
    require(columns >= fewest_columns, "The number of columns is too small.")
    band = _Band(lowest, highest, rows, columns, align)
    _require_packing(diagonal, diagonal.shape[: -len(band.packed_shape)] + band.packed_shape)
    return band.unpack(diagonal, _padding(padding_value, diagonal))


@op("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3")
def matrix_diag_part(
    x: Value,
    k: Value | None = None,
    padding_value: Value | None = None,
    *,
    align: str = "LEFT_LEFT",
) -> Value:
    return _band_of(x, k, align).pack(x, _padding(padding_value, x))


@op("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3")
def matrix_set_diag(
    x: Value, diagonal: Value, k: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    band = _band_of(x, k, align)
    _require_packing(diagonal, x.shape[:-2] + band.packed_shape)
    return band.unpack(diagonal, x)


@op("MatrixBandPart")
def matrix_band_part(x: Value, num_lower: Value, num_upper: Value) -> Value:
    rows, columns = _matrix_shape(x)
    require_rank(num_lower, 0, "num_lower")
    require_rank(num_upper, 0, "num_upper")
    effects.check(num_lower <= rows, f"num_lower must be at most the number of rows, {rows}")
    effects.check(num_upper <= columns, f"num_upper must be at most the row length, {columns}")
    k = p.cast(_diagonal_numbers(rows, columns), num_lower.dtype)
    is_kept = ((num_lower < 0) | (-k <= num_lower)) & ((num_upper < 0) | (k <= num_upper))
    return p.select(is_kept, x, p.zeros((), x.dtype))


@op("Diag")
def diag(diagonal: Value) -> Value:
    require(diagonal.ndim >= 1, "Input must be at least rank 1, got 0")
    return p.reshape(matrix_diag(p.reshape(diagonal, [-1])), diagonal.shape * 2)


@op("DiagPart")
def diag_part(x: Value) -> Value:
    half = x.shape[: x.ndim // 2]
    require(half and x.shape == half * 2, f"the halves of shape {list(x.shape)} must be equal")
    return p.reshape(p.index(p.reshape(x, [-1]), slice(None, None, math.prod(half) + 1)), half)
