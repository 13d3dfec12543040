"""Dealing rows out to several tensors and collecting them again, and permutations."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import host_op
from gpusess.primitives import Array

FEW = 24  # Elements, up to which Python's lists are quicker than a few calls to NumPy.
_NUMBERS = list(range(FEW))


def are_indices(indices: Array, size: int) -> bool:
    """Whether every index is in `[0, size)`."""
    if indices.size <= FEW:
        listed = indices.ravel().tolist()
        return not listed or (min(listed) >= 0 and max(listed) < size)
    # Unlike min and max, these two have no Python wrapper.
    return bool(indices.item(indices.argmin()) >= 0 and indices.item(indices.argmax()) < size)


def require_indices(indices: Array, size: int, name: str) -> None:
    """The host ops' counterpart of `indexing.check_indices`."""
    if not are_indices(indices, size):
        where = np.argwhere((indices < 0) | (indices >= size))[0].tolist()
        raise InvalidArgumentError.of(
            f"{name}{where or ''} = {indices[tuple(where)]} is not in [0, {size})"
        )


def counts_up(x: Array) -> bool:
    """Whether a vector is `0, 1, 2, ...`, as the rows of a feature with one value each are."""
    if x.size <= FEW:
        return bool(x.tolist() == _NUMBERS[: x.size])
    return x[-1] == x.size - 1 and x.tobytes() == np.arange(x.size, dtype=x.dtype).tobytes()


def filled(shape: int | Sequence[int], fill: Array) -> Array:
    """`np.full`, in a third of its time."""
    result = np.empty(shape, fill.dtype)
    result[...] = fill
    return result


def zeros(shape: tuple[int, ...], like: Array) -> Array:
    """Zeros, False, or empty strings."""
    return np.full(shape, b"", object) if like.dtype == object else np.zeros(shape, like.dtype)


def _rows_of(data: Array, indices: Array) -> Array:
    """The slice of the data that belongs to each index."""
    require(
        data.shape[: indices.ndim] == indices.shape,
        f"the data's shape {list(data.shape)} must start with {list(indices.shape)}",
    )
    return data.reshape(indices.size, *data.shape[indices.ndim :])


@host_op("DynamicPartition")
def dynamic_partition(data: Array, partitions: Array, *, num_partitions: int) -> list[Array]:
    rows = _rows_of(data, partitions)
    require_indices(partitions, num_partitions, "partitions")
    flat = partitions.reshape(-1)
    ends = np.bincount(flat, minlength=num_partitions).cumsum()
    return np.split(rows[flat.argsort(kind="stable")], ends[:-1])


@host_op("DynamicStitch", "ParallelDynamicStitch")
def dynamic_stitch(indices: list[Array], data: list[Array]) -> Array:
    pieces = list(map(_rows_of, data, indices))
    row_shapes = {piece.shape[1:] for piece in pieces}
    require(len(row_shapes) == 1, f"the rows must have one shape, got {sorted(row_shapes)}")
    positions = np.concatenate([index.reshape(-1) for index in indices])
    count = int(positions.max(initial=-1)) + 1
    require_indices(positions, count, "indices")
    merged = zeros((count, *row_shapes.pop()), data[0])
    merged[positions] = np.concatenate(pieces)  # Of the rows for one position, the last stays.
    return merged


@host_op("InvertPermutation")
def invert_permutation(permutation: Array) -> Array:
    require_rank(permutation, 1, "x")
    require_indices(permutation, permutation.size, "x")
    inverse = np.full_like(permutation, -1)
    inverse[permutation] = np.arange(permutation.size)
    require(inverse.min(initial=0) >= 0, "x is not a permutation: it repeats an index")
    return inverse


def unravel(positions: Array, shape: list[int]) -> Array:
    """The coordinates, on a new last axis, of row-major positions in a shape."""
    coordinates = np.empty((*positions.shape, len(shape)), positions.dtype)
    for axis in range(len(shape) - 1, 0, -1):
        positions, coordinates[..., axis] = np.divmod(positions, shape[axis])
    coordinates[..., :1] = positions[..., None]
    return coordinates


@host_op("UnravelIndex")
def unravel_index(indices: Array, dims: Array) -> Array:
    require(indices.ndim <= 1, f"indices must be a scalar or vector, got {list(indices.shape)}")
    require_rank(dims, 1, "dims")
    shape = dims.tolist()
    require(min(shape, default=0) > 0, f"dims must be positive, got {shape}")
    require(math.prod(shape) <= np.iinfo(dims.dtype).max, f"dims {shape} overflow {dims.dtype}")
    require_indices(indices, math.prod(shape), "indices")
    return unravel(indices, shape).T
