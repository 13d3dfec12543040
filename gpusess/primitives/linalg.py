"""Dense linear algebra on stacks of matrices. Where there is no answer, the result is NaN."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gpusess.primitives import elementwise as ew
from gpusess.primitives import movement
from gpusess.primitives.layout import Shape
from gpusess.primitives.value import Array, Dtype, Primitive, Value


def _nan_on_failure(function: Callable[..., Array], *stacks: Array) -> Array:
    """NumPy gives up on a whole stack for one bad matrix. The result has the last one's shape."""
    with contextlib.suppress(np.linalg.LinAlgError):
        return function(*stacks)
    result = np.full(stacks[-1].shape, np.nan, stacks[-1].dtype)
    for position in np.ndindex(result.shape[:-2]):
        with contextlib.suppress(np.linalg.LinAlgError):
            result[position] = function(*(stack[position] for stack in stacks))
    return result


def _substitute_forward(lower: Array, rhs: Array) -> Array:
    """Solve with a lower triangle. Halving it leaves nearly all the work to matrix products."""
    half = lower.shape[-1] // 2
    if half == 0:
        return np.asarray(rhs / lower)
    top = _substitute_forward(lower[..., :half, :half], rhs[..., :half, :])
    rest = rhs[..., half:, :] - lower[..., half:, :half] @ top
    return np.concatenate([top, _substitute_forward(lower[..., half:, half:], rest)], axis=-2)


def _evaluate_pseudo_inverse(xp: Any, x: Array) -> Array:
    is_finite = np.isfinite(x).all(axis=(-2, -1), keepdims=True)
    negligible = np.finfo(x.dtype).eps * min(x.shape[-2:])
    return np.where(is_finite, np.linalg.pinv(np.where(is_finite, x, 0), negligible), np.nan)


def _evaluate_cholesky(xp: Any, x: Array) -> Array:
    return np.tril(_nan_on_failure(np.linalg.cholesky, x))


def _evaluate_log_determinant(xp: Any, x: Array) -> Array:
    sign, logarithm = np.linalg.slogdet(x)
    is_undefined = np.isnan(logarithm) | np.isnan(x).any(axis=(-2, -1))  # LAPACK skips NaN pivots.
    return np.where(is_undefined[..., None], np.nan, np.stack([sign, logarithm], axis=-1))


def _like_last(*inputs: Value) -> tuple[Shape, Dtype]:
    return inputs[-1].shape, ew.common_dtype(*inputs)


CHOLESKY = Primitive("cholesky", _like_last, _evaluate_cholesky, host_only=True)
SOLVE = Primitive(
    "solve",
    _like_last,
    lambda xp, *arrays: _nan_on_failure(np.linalg.solve, *arrays),
    host_only=True,
)
SOLVE_LOWER = Primitive(
    "solve_lower", _like_last, lambda xp, *arrays: _substitute_forward(*arrays), host_only=True
)
PSEUDO_INVERSE = Primitive(
    "pseudo_inverse",
    lambda x: ((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype),
    _evaluate_pseudo_inverse,
    host_only=True,
)
# The sign and the logarithm lie side by side on a last axis, since a primitive has one result.
LOG_DETERMINANT = Primitive(
    "log_determinant",
    lambda x: ((*x.shape[:-2], 2), x.dtype),
    _evaluate_log_determinant,
    host_only=True,
)


def cholesky(x: Value) -> Value:
    """The lower factor of each Hermitian matrix, of which only the lower triangle is read."""
    return ew.cast(CHOLESKY(ew.widen(x)), x.dtype)


def solve(matrix: Value, rhs: Value) -> Value:
    """`inverse(matrix) @ rhs`, for stacks of one shape."""
    return ew.cast(SOLVE(ew.widen(matrix), ew.widen(rhs)), rhs.dtype)


def solve_triangular(matrix: Value, rhs: Value, is_lower: bool) -> Value:
    """As `solve`, reading one triangle. The stack of matrices may broadcast to that of `rhs`."""
    if is_lower:
        return ew.cast(SOLVE_LOWER(ew.widen(matrix), ew.widen(rhs)), rhs.dtype)
    # Numbering the unknowns backward turns an upper triangle into a lower one.
    lower, rows = movement.flip(matrix, [matrix.ndim - 2, matrix.ndim - 1]), [rhs.ndim - 2]
    return movement.flip(solve_triangular(lower, movement.flip(rhs, rows), is_lower=True), rows)


def pseudo_inverse(x: Value) -> Value:
    return ew.cast(PSEUDO_INVERSE(ew.widen(x)), x.dtype)


def log_determinant(x: Value) -> tuple[Value, Value]:
    """Each determinant's sign and the logarithm of its magnitude: 0 and -inf, if singular."""
    both = ew.cast(LOG_DETERMINANT(ew.widen(x)), x.dtype)
    return movement.index_axis(both, -1, 0), movement.index_axis(both, -1, 1)
