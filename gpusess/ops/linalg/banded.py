"""Tridiagonal and banded matrices, stored as their diagonals."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.linalg.shapes import require_matrices
from gpusess.ops.registry import host_op, op
from gpusess.primitives import Array, Value


@op("TridiagonalMatMul")
def tridiagonal_mat_mul(above: Value, main: Value, below: Value, rhs: Value) -> Value:
    require_matrices(rhs)
    expected = (*rhs.shape[:-2], 1, rhs.shape[-2])
    for diagonal in above, main, below:
        require(
            diagonal.shape == expected,
            f"each diagonal must have the shape {list(expected)}, got {list(diagonal.shape)}",
        )
    if rhs.size == 0:
        return rhs
    above, main, below = (p.move_axis(x, -1, -2) for x in (above, main, below))
    upper, lower, stack = slice(-1), slice(1, None), [(0, 0)] * (rhs.ndim - 2)
    from_next = p.index_axis(above, -2, upper) * p.index_axis(rhs, -2, lower)
    from_previous = p.index_axis(below, -2, lower) * p.index_axis(rhs, -2, upper)
    return main * rhs + p.pad(from_next, [*stack, (0, 1)]) + p.pad(from_previous, [*stack, (1, 0)])


def _without_first_unknown(row: Array) -> Array:
    return np.concatenate([row[..., 1:3], np.zeros_like(row[..., :1]), row[..., 3:]], axis=-1)


@host_op("TridiagonalSolve", uses_blas=True)
def tridiagonal_solve(
    diagonals: Array, rhs: Array, *, partial_pivoting: bool, perturb_singular: bool
) -> Array:
    """Gaussian elimination. A system with a pivot of zero gives NaN."""
    require_supported(not perturb_singular, "perturb_singular")
    require_matrices(rhs)
    size = rhs.shape[-2]
    require(
        diagonals.shape == (*rhs.shape[:-2], 3, size),
        f"diagonals of shape {list(diagonals.shape)} do not fit "
        f"right-hand sides of shape {list(rhs.shape)}",
    )
    if rhs.size == 0:
        return rhs
    # A row is three neighbouring coefficients and then its right-hand side.
    rows = np.moveaxis(np.concatenate([diagonals[..., ::-1, :].swapaxes(-2, -1), rhs], -1), -2, 0)
    rows[-1, ..., 2] = 0
    rows[0] = _without_first_unknown(rows[0])
    for k in range(size - 1):
        swaps = partial_pivoting & (abs(rows[k + 1, ..., :1]) > abs(rows[k, ..., :1]))
        pivot, other = np.where(swaps, rows[[k + 1, k]], rows[[k, k + 1]])
        rows[k] = pivot
        rows[k + 1] = _without_first_unknown(other - other[..., :1] / pivot[..., :1] * pivot)
    solution = np.zeros((size + 2, *rows.shape[1:-1], rhs.shape[-1]), rhs.dtype)
    for k, row in reversed(list(enumerate(rows))):
        known = row[..., 1:2] * solution[k + 1] + row[..., 2:3] * solution[k + 2]
        solution[k] = (row[..., 3:] - known) / row[..., :1]
    is_regular = rows[..., :1].all(axis=0)
    return np.moveaxis(np.where(is_regular, solution[:size], np.nan), 0, -2)


@host_op("BandedTriangularSolve", uses_blas=True)
def banded_triangular_solve(bands: Array, rhs: Array, *, lower: bool, adjoint: bool) -> Array:
    """`bands` lists the diagonals from the top one down, each entry under the index of its row."""
    require_matrices(bands)
    require_matrices(rhs)
    width, size = bands.shape[-2:]
    require(
        bands.size and rhs.size and size == rhs.shape[-2],
        f"bands of shape {list(bands.shape)} do not fit "
        f"right-hand sides of shape {list(rhs.shape)}",
    )
    if not lower:  # Numbering the unknowns backward makes the triangle a lower one.
        backward = banded_triangular_solve(
            bands[..., ::-1, ::-1], rhs[..., ::-1, :], lower=True, adjoint=adjoint
        )
        return backward[..., ::-1, :]
    stack = p.broadcast_shapes(bands.shape[:-2], rhs.shape[:-2])
    solution = np.broadcast_to(rhs, (*stack, *rhs.shape[-2:])).copy()
    for k in reversed(range(size)) if adjoint else range(size):
        first = max(k - width + 1, 0)
        main, before = bands[..., 0, k, None], bands[..., k - first : 0 : -1, k, None]
        if adjoint:
            solution[..., k, :] /= main.conj()
            solution[..., first:k, :] -= before.conj() * solution[..., k, None, :]
        else:
            solution[..., k, :] -= (before * solution[..., first:k, :]).sum(axis=-2)
            solution[..., k, :] /= main
    return solution
