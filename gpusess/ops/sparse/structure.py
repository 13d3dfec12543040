"""Ops that move the entries of sparse tensors and leave their values alone."""

from __future__ import annotations

import itertools
import math

import numpy as np

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.array.partitioning import counts_up, filled, require_indices, unravel
from gpusess.ops.registry import host_op
from gpusess.ops.sparse import coordinates
from gpusess.ops.sparse.coordinates import Sparse, dense_shape, require_sparse
from gpusess.primitives import Array


@host_op("SparseToDense")
def sparse_to_dense(
    indices: Array, shape: Array, values: Array, default: Array, *, validate_indices: bool
) -> Array:
    sizes = dense_shape(shape)
    if indices.ndim < 2:
        indices = indices.reshape(-1, 1)
    if values.ndim == 0:
        values = np.broadcast_to(values, len(indices))
    require_sparse(indices, values, shape)
    require_rank(default, 0, "default_value")
    positions, size = coordinates.checked_positions(indices, shape), math.prod(sizes)
    if validate_indices:
        coordinates.require_ordered(indices, positions)
        if len(values) == size:
            return values.reshape(sizes)
    dense = filled(size, default)
    dense[positions] = values
    return dense.reshape(sizes)


@host_op("SparseReshape")
def sparse_reshape(indices: Array, shape: Array, new_shape: Array) -> tuple[Array, Array]:
    before = dense_shape(shape)
    if indices.shape[1:] != shape.shape or new_shape.ndim != 1:
        raise InvalidArgumentError.of(
            "the indices and the two shapes must have shapes [N, R], [R] and [S], got "
            f"{list(indices.shape)}, {list(shape.shape)} and {list(new_shape.shape)}"
        )
    after = new_shape.tolist()
    if after.count(-1) == 1 and (known := -math.prod(after)) > 0:
        after[after.index(-1)] = math.prod(before) // known
    if after == before:
        return indices, shape
    if min(after, default=0) < 0 or math.prod(after) != math.prod(before):
        raise InvalidArgumentError.of(
            f"cannot reshape a sparse tensor of shape {before} to {new_shape.tolist()}"
        )
    require(all(after) or not len(indices), "a sparse tensor with no elements cannot have entries")
    return unravel(coordinates.flat_positions(indices, before), after), np.array(after, np.int64)


@host_op("SparseReorder")
def sparse_reorder(indices: Array, values: Array, shape: Array) -> tuple[Array, Array]:
    require_sparse(indices, values, shape)
    order = coordinates.row_major_order(indices)
    return indices[order], values[order]


def fill_empty_rows(
    indices: Array, values: Array, row_count: int, default: Array
) -> tuple[Array, Array, Array, Array]:
    """Sort the entries by row and give each row at least one.

    Also tells which rows were empty, and where each entry went.
    """
    require_rank(default, 0, "default_value")
    require(row_count >= 0, "the number of rows must not be negative")
    rows = indices[:, 0]
    if len(rows) == row_count and counts_up(rows):
        return indices, values, np.zeros(row_count, bool), rows
    require_indices(rows, row_count, "rows")
    is_empty = np.logical_not(np.bincount(rows, minlength=row_count))
    empty_rows = is_empty.nonzero()[0]
    if not empty_rows.size and not np.count_nonzero(rows[:-1] > rows[1:]):
        return indices, values, is_empty, np.arange(len(rows), dtype=np.int64)
    total = len(rows) + len(empty_rows)
    places = np.empty(total, np.int64)
    places[np.concatenate([rows, empty_rows]).argsort(kind="stable")] = np.arange(total)
    old_places, new_places = places[: len(rows)], places[len(rows) :]
    filled_indices = np.zeros((total, indices.shape[1]), np.int64)
    filled_indices[old_places] = indices
    filled_indices[new_places, 0] = empty_rows
    filled_values = filled(total, default)
    filled_values[old_places] = values
    return filled_indices, filled_values, is_empty, old_places


@host_op("SparseFillEmptyRows")
def sparse_fill_empty_rows(
    indices: Array, values: Array, shape: Array, default: Array
) -> tuple[Array, Array, Array, Array]:
    require_sparse(indices, values, shape)
    require(shape.size, "Dense shape cannot be empty.")
    return fill_empty_rows(indices, values, shape.item(0), default)


@host_op("SparseFillEmptyRowsGrad", "RaggedFillEmptyRowsGrad")
def fill_empty_rows_grad(places: Array, gradient: Array) -> tuple[Array, Array]:
    require_rank(places, 1, "reverse_index_map")
    require_rank(gradient, 1, "grad_values")
    require_indices(places, gradient.size, "reverse_index_map")
    of_default = coordinates.widen(np.delete(gradient, places)).sum()
    return gradient[places], np.asarray(of_default).astype(gradient.dtype)


@host_op("SparseConcat")
def sparse_concat(
    indices: list[Array], values: list[Array], shapes: list[Array], *, concat_dim: int
) -> Sparse:
    for parts in zip(indices, values, shapes, strict=True):
        require_sparse(*parts)
    first = dense_shape(shapes[0])
    axis = p.normalize_axis(concat_dim, len(first))
    joined_shape = np.array([*first[:axis], 0, *first[axis + 1 :]], np.int64)
    moved = []
    for piece, sizes in zip(indices, map(dense_shape, shapes), strict=True):
        require(
            len(sizes) == len(first) and (np.delete(sizes, axis) == np.delete(first, axis)).all(),
            f"cannot join shapes {first} and {sizes} along axis {axis}",
        )
        moved.append(piece.copy())
        moved[-1][:, axis] += joined_shape[axis]
        joined_shape[axis] += sizes[axis]
    ordered = sparse_reorder(np.concatenate(moved), np.concatenate(values), joined_shape)
    return *ordered, joined_shape


@host_op("SparseSlice")
def sparse_slice(indices: Array, values: Array, shape: Array, start: Array, size: Array) -> Sparse:
    require_sparse(indices, values, shape)
    dense_shape(shape)
    require(
        start.shape == size.shape == shape.shape,
        f"start and size must have shape [{shape.size}], "
        f"got {list(start.shape)} and {list(size.shape)}",
    )
    require(size.min(initial=0) >= 0, "size must not be negative")
    sliced_shape = np.clip(shape - start, 0, size)
    moved = indices - start
    is_kept = ((moved >= 0) & (moved < size)).all(1)
    return moved[is_kept], values[is_kept], sliced_shape


@host_op("SparseSliceGrad")
def sparse_slice_grad(gradient: Array, indices: Array, start: Array, sliced: Array) -> Array:
    require_rank(sliced, 2, "output_indices")
    require(start.shape == sliced.shape[1:], "input_start must have an element for each axis")
    return coordinates.look_up(sliced + start, gradient, indices)


@host_op("SparseSplit")
def sparse_split(
    split_dim: Array, indices: Array, values: Array, shape: Array, *, num_split: int
) -> tuple[list[Array], list[Array], list[Array]]:
    require_rank(split_dim, 0, "split_dim")
    require_sparse(indices, values, shape)
    axis = p.normalize_axis(int(split_dim), shape.size)
    extent = dense_shape(shape)[axis]
    require(1 <= num_split <= extent, f"num_split must be in [1, {extent}], got {num_split}")
    coordinates.require_inside(indices, shape)
    sizes = extent // num_split + (np.arange(num_split) < extent % num_split)
    ends = sizes.cumsum()
    pieces = ends.searchsorted(indices[:, axis], side="right")
    order = pieces.argsort(kind="stable")
    moved, values = indices[order], values[order]
    moved[:, axis] -= (ends - sizes)[pieces[order]]
    shapes = np.tile(shape, (num_split, 1))
    shapes[:, axis] = sizes
    bounds = [0, *np.bincount(pieces, minlength=num_split).cumsum()]
    keys = [slice(*pair) for pair in itertools.pairwise(bounds)]
    return [moved[key] for key in keys], [values[key] for key in keys], list(shapes)
