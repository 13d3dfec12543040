"""Decompositions into several factors, which run on the host.

Singular vectors and eigenvectors are defined only up to a sign or phase. These are LAPACK's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require
from gpusess.ops.linalg.shapes import require_matrices, require_square
from gpusess.ops.registry import host_op
from gpusess.primitives import Array, Dtype


def _decompose(
    function: Callable[[Array], Sequence[Array]], x: Array, dtype: Dtype
) -> tuple[Array, ...]:
    """The factors in a dtype. A matrix that is not finite, which LAPACK refuses, gives NaN."""
    is_finite = np.asarray(np.isfinite(x).all(axis=(-2, -1)))
    wide = p.widen(p.constant(x)).array
    try:
        factors = function(np.where(is_finite[..., None, None], wide, 0))
    except np.linalg.LinAlgError as error:
        raise InvalidArgumentError.of(f"the decomposition failed: {error}") from None
    factors = [factor.astype(dtype, order="C") for factor in factors]
    for factor in factors:
        factor[~is_finite] = np.nan
    return tuple(factors)


def _placeholder(dtype: Dtype) -> Array:
    """An output that was not asked for. TensorFlow gives a scalar of any value."""
    return np.zeros((), dtype)


@host_op("Qr", uses_blas=True)
def qr(x: Array, *, full_matrices: bool) -> tuple[Array, ...]:
    require_matrices(x)
    if full_matrices:
        return _decompose(lambda a: np.linalg.qr(a, "complete"), x, x.dtype)
    return _decompose(np.linalg.qr, x, x.dtype)


@host_op("Svd", "BatchSvd", uses_blas=True)
def svd(x: Array, *, compute_uv: bool, full_matrices: bool) -> tuple[Array, ...]:
    require_matrices(x)
    if not compute_uv:
        (s,) = _decompose(lambda a: [np.linalg.svd(a, compute_uv=False)], x, x.dtype)
        return s, _placeholder(x.dtype), _placeholder(x.dtype)
    u, s, v_adjoint = _decompose(lambda a: np.linalg.svd(a, full_matrices), x, x.dtype)
    return s, u, v_adjoint.swapaxes(-2, -1).conj()


@host_op("SelfAdjointEigV2", "BatchSelfAdjointEigV2", uses_blas=True)
def self_adjoint_eig(x: Array, *, compute_v: bool) -> tuple[Array, ...]:
    require_square(x)
    lower = np.tril(x)
    require(not np.isnan(lower).any(), "Self-adjoint eigen decomposition was not successful.")
    if compute_v:
        return _decompose(np.linalg.eigh, lower, x.dtype)
    (values,) = _decompose(lambda a: [np.linalg.eigvalsh(a)], lower, x.dtype)
    return values, _placeholder(x.dtype)


@host_op("Eig", uses_blas=True)
def eig(x: Array, *, compute_v: bool, Tout: Dtype) -> tuple[Array, ...]:
    """Sorted by the magnitude of the eigenvalue."""
    require_square(x)
    values, vectors = _decompose(np.linalg.eig, x, Tout)
    order = np.argsort(abs(values), axis=-1, kind="stable")
    vectors = np.take_along_axis(vectors, order[..., None, :], -1)
    return np.take_along_axis(values, order, -1), vectors if compute_v else _placeholder(Tout)


@host_op("Lu", uses_blas=True)
def lu(x: Array, *, output_idx_type: Dtype) -> tuple[Array, Array]:
    """Both triangles in one matrix, and the order of the rows after partial pivoting."""
    require_square(x)
    count, size = math.prod(x.shape[:-2]), x.shape[-1]
    packed = p.widen(p.constant(x)).array.reshape(count, size, size).copy()
    order = np.tile(np.arange(size, dtype=output_idx_type), (count, 1))
    each = np.arange(count)
    for k in range(size):
        pivot = k + abs(packed[:, k:, k]).argmax(axis=1)
        for rows in packed, order:
            rows[each, k], rows[each, pivot] = rows[each, pivot], rows[each, k]
        require(np.all(abs(packed[:, k, k]) > 0), "Input is not invertible.")
        packed[:, k + 1 :, k] /= packed[:, k, k, None]
        packed[:, k + 1 :, k + 1 :] -= packed[:, k + 1 :, k, None] * packed[:, None, k, k + 1 :]
    return packed.astype(x.dtype).reshape(x.shape), order.reshape(x.shape[:-1])
