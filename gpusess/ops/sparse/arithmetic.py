"""Arithmetic on the values of sparse tensors."""

from __future__ import annotations

import math

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_shape
from gpusess.ops.array.indexing import check_indices, gather_nd, scatter_nd
from gpusess.ops.registry import NodeContext, host_op, op
from gpusess.ops.sparse import coordinates
from gpusess.ops.sparse.coordinates import Sparse, combine_by_key, require_sparse
from gpusess.primitives import Array, Value


def _align(a: Sparse, b: Sparse) -> tuple[Array, list[Array], Array]:
    """The indices of either tensor, each one's values there, and where both have an entry."""
    require_sparse(*a)
    require_sparse(*b)
    require(
        a[2].size and np.array_equal(a[2], b[2]),
        f"the operands must have one shape, of rank > 0, got {a[2].tolist()} and {b[2].tolist()}",
    )
    indices, numbers = coordinates.group(np.concatenate([a[0], b[0]]))
    places = np.split(numbers, [len(a[0])])
    values = [
        combine_by_key(np.add, keys, x[1], len(indices))
        for keys, x in zip(places, (a, b), strict=True)
    ]
    return indices, values, np.bincount(numbers) > 1


@host_op("SparseAdd")
def sparse_add(
    a_indices: Array,
    a_values: Array,
    a_shape: Array,
    b_indices: Array,
    b_values: Array,
    b_shape: Array,
    threshold: Array,
) -> Sparse:
    require_rank(threshold, 0, "thresh")
    a, b = (a_indices, a_values, a_shape), (b_indices, b_values, b_shape)
    indices, values, is_shared = _align(a, b)
    total = np.add(*values)
    is_kept = ~is_shared | (threshold <= np.abs(total))
    return indices[is_kept], total[is_kept], a_shape


@host_op("SparseAddGrad")
def sparse_add_grad(
    gradient: Array, a_indices: Array, b_indices: Array, sum_indices: Array
) -> list[Array]:
    return [coordinates.look_up(sum_indices, gradient, x) for x in (a_indices, b_indices)]


@host_op("SparseSparseMaximum", "SparseSparseMinimum")
def sparse_extremum(
    a_indices: Array,
    a_values: Array,
    a_shape: Array,
    b_indices: Array,
    b_values: Array,
    b_shape: Array,
    *,
    node: NodeContext,
) -> tuple[Array, Array]:
    indices, values, _ = _align((a_indices, a_values, a_shape), (b_indices, b_values, b_shape))
    coordinates.require_inside(indices, a_shape)
    choose = np.maximum if node.type == "SparseSparseMaximum" else np.minimum
    return indices, choose(*values)


def _reduce(x: Sparse, axes: Array, keep_dims: bool, op_type: str) -> Sparse:
    """Only the entries take part, so the maximum of negative ones is negative."""
    require_sparse(*x)
    indices, values, shape = x
    require(axes.ndim <= 1, f"reduction_axes must be a vector, got shape {list(axes.shape)}")
    is_kept = np.ones(len(coordinates.dense_shape(shape)), bool)
    is_kept[[p.normalize_axis(axis, shape.size) for axis in axes.reshape(-1).tolist()]] = False
    if keep_dims:
        indices, shape = indices * is_kept, np.where(is_kept, shape, 1)
    else:
        indices, shape = indices[:, is_kept], shape[is_kept]
    distinct, numbers = coordinates.group(indices)
    combiner = np.add if "Sum" in op_type else np.maximum
    return distinct, combine_by_key(combiner, numbers, values, len(distinct)), shape


@host_op("SparseReduceSumSparse", "SparseReduceMaxSparse")
def sparse_reduce_to_sparse(
    indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool, node: NodeContext
) -> Sparse:
    return _reduce((indices, values, shape), axes, keep_dims, node.type)


@host_op("SparseReduceSum", "SparseReduceMax")
def sparse_reduce_to_dense(
    indices: Array, values: Array, shape: Array, axes: Array, *, keep_dims: bool, node: NodeContext
) -> Array:
    indices, values, shape = _reduce((indices, values, shape), axes, keep_dims, node.type)
    sizes = coordinates.dense_shape(shape)
    coordinates.require_inside(indices, shape)
    dense = np.zeros(math.prod(sizes), values.dtype)
    dense[coordinates.flat_positions(indices, sizes)] = values
    return dense.reshape(sizes)


@host_op("SparseSoftmax")
def sparse_softmax(indices: Array, values: Array, shape: Array) -> Array:
    """As in TensorFlow, the results are in row-major order, whatever that of the entries."""
    require_sparse(indices, values, shape)
    sizes = coordinates.dense_shape(shape)
    require(len(sizes) >= 2, f"Input should have rank >= 2, but received shape {sizes}")
    order = coordinates.row_major_order(indices)
    starts = coordinates.run_starts(indices[order, :-1])
    lengths = coordinates.run_lengths(starts, len(values))
    logits = coordinates.widen(values[order])
    powers = np.exp(logits - np.maximum.reduceat(logits, starts).repeat(lengths))
    softmax: Array = powers / np.add.reduceat(powers, starts).repeat(lengths)
    return softmax.astype(values.dtype, copy=False)


@op("SparseDenseCwiseAdd", "SparseDenseCwiseMul", "SparseDenseCwiseDiv")
def sparse_dense_cwise(
    indices: Value, values: Value, shape: Value, dense: Value, *, node: NodeContext
) -> Value:
    require_sparse(indices, values, shape)
    sizes = static_shape(shape, "sp_shape")
    require(
        p.broadcast_shapes(sizes, dense.shape) == sizes,
        f"cannot broadcast the dense shape {list(dense.shape)} to the sparse {list(sizes)}",
    )
    effects.check((indices >= 0) & (indices < shape), "Provided indices are out-of-bounds")
    if values.size == 0:
        return values
    if dense.ndim:
        trailing = p.index_axis(indices, 1, slice(-dense.ndim, None))
        dense = gather_nd(dense, trailing * np.not_equal(dense.shape, 1))
    if node.type == "SparseDenseCwiseAdd":
        return values + dense
    if node.type == "SparseDenseCwiseMul":
        return values * dense
    if dense.dtype.kind in "iu":
        effects.check(p.not_equal(dense, 0), "Integer division by zero")
    return values / dense


@op("SparseTensorDenseAdd")
def sparse_dense_add(indices: Value, values: Value, shape: Value, dense: Value) -> Value:
    require_sparse(indices, values, shape)
    sizes = static_shape(shape, "a_shape")
    require(
        sizes == dense.shape,
        f"the operands must have one shape, got {list(sizes)} and {list(dense.shape)}",
    )
    return scatter_nd("sum", dense, indices, values)


@op("SparseTensorDenseMatMul")
def sparse_dense_matmul(
    indices: Value, values: Value, shape: Value, b: Value, *, adjoint_a: bool, adjoint_b: bool
) -> Value:
    require_sparse(indices, values, shape)
    require_rank(b, 2, "b")
    require(shape.size == 2, f"a_shape must have two elements, got {shape.size}")
    outer, inner = static_shape(shape, "a_shape")
    rows, columns = p.index_axis(indices, 1, 0), p.index_axis(indices, 1, 1)
    if adjoint_a:
        outer, inner, rows, columns, values = inner, outer, columns, rows, p.conj(values)
    if adjoint_b:
        b = p.conj(p.transpose(b, (1, 0)))
    require(
        inner == b.shape[0],
        f"Cannot multiply A and B because inner dimension does not match: {inner} vs. {b.shape[0]}",
    )
    if outer == 0 or b.size == 0:
        return p.zeros((outer, b.shape[1]), b.dtype)
    check_indices(rows, outer, "the row of entry ")
    check_indices(columns, inner, "the column of entry ")
    terms = p.widen(p.expand_dims(values, 1)) * p.widen(p.take(b, columns))
    return p.cast(p.scatter("sum", p.zeros((outer, b.shape[1]), terms.dtype), rows, terms), b.dtype)
