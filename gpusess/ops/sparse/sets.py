"""Sets, held along the last axis of a dense or sparse tensor."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusess.ops.arguments import require
from gpusess.ops.array.partitioning import unravel
from gpusess.ops.registry import host_op
from gpusess.ops.sparse import coordinates
from gpusess.ops.sparse.coordinates import Sparse
from gpusess.primitives import Array

_OPERATIONS: dict[str, Callable[[Array, Array], Array]] = {
    "a-b": np.setdiff1d,
    "b-a": lambda a, b: np.setdiff1d(b, a),
    "intersection": np.intersect1d,
    "union": np.union1d,
}


class _Sets(NamedTuple):
    """An array of sets: each member, and the flat position in `shape` of the set that has it."""

    shape: list[int]
    owners: Array
    members: Array


def _from_dense(x: Array) -> _Sets:
    require(x.ndim >= 2, f"sets must have rank 2 or more, got shape {list(x.shape)}")
    *shape, width = x.shape
    return _Sets(shape, np.arange(math.prod(shape)).repeat(width), x.reshape(-1))


def _from_sparse(indices: Array, values: Array, shape: Array, validate: bool) -> _Sets:
    coordinates.require_sparse(indices, values, shape)
    sizes = coordinates.dense_shape(shape)
    require(len(sizes) >= 2, f"sets must have rank 2 or more, got shape {sizes}")
    coordinates.require_inside(indices, shape)
    if validate:
        coordinates.require_ordered(indices, coordinates.flat_positions(indices, sizes))
    return _Sets(sizes[:-1], coordinates.flat_positions(indices[:, :-1], sizes[:-1]), values)


def _number_pairs(owners: Array, members: Array) -> tuple[Array, Array, Array]:
    """The distinct (owner, member) pairs in ascending order, and which of them each pair is."""
    distinct, ranks = np.unique(members, return_inverse=True)
    pairs, numbers = coordinates.group(np.column_stack([owners, ranks]))
    return pairs[:, 0], distinct[pairs[:, 1]], numbers


def _combine(a: _Sets, b: _Sets, operation: str) -> Sparse:
    require(operation.lower() in _OPERATIONS, f"Invalid set_operation {operation}.")
    require(a.shape == b.shape, f"the sets' leading shapes {a.shape} and {b.shape} must match")
    owners, members, numbers = _number_pairs(
        np.concatenate([a.owners, b.owners]), np.concatenate([a.members, b.members])
    )
    kept = _OPERATIONS[operation.lower()](*np.split(numbers, [len(a.owners)]))
    owners = owners[kept]
    sizes = coordinates.run_lengths(coordinates.run_starts(owners), len(owners))
    indices = np.column_stack([unravel(owners, a.shape), coordinates.places_in_runs(sizes)])
    return indices, members[kept], np.array([*a.shape, sizes.max(initial=0)], np.int64)


@host_op("DenseToDenseSetOperation")
def dense_with_dense(a: Array, b: Array, *, set_operation: str) -> Sparse:
    return _combine(_from_dense(a), _from_dense(b), set_operation)


@host_op("DenseToSparseSetOperation")
def dense_with_sparse(
    a: Array,
    indices: Array,
    values: Array,
    shape: Array,
    *,
    set_operation: str,
    validate_indices: bool,
) -> Sparse:
    b = _from_sparse(indices, values, shape, validate_indices)
    return _combine(_from_dense(a), b, set_operation)


@host_op("SparseToSparseSetOperation")
def sparse_with_sparse(
    a_indices: Array,
    a_values: Array,
    a_shape: Array,
    b_indices: Array,
    b_values: Array,
    b_shape: Array,
    *,
    set_operation: str,
    validate_indices: bool,
) -> Sparse:
    a = _from_sparse(a_indices, a_values, a_shape, validate_indices)
    b = _from_sparse(b_indices, b_values, b_shape, validate_indices)
    return _combine(a, b, set_operation)


@host_op("SetSize")
def set_size(indices: Array, values: Array, shape: Array, *, validate_indices: bool) -> Array:
    sets = _from_sparse(indices, values, shape, validate_indices)
    owners, _, _ = _number_pairs(sets.owners, sets.members)
    sizes = np.bincount(owners, minlength=math.prod(sets.shape))
    return sizes.astype(np.int32).reshape(sets.shape)
