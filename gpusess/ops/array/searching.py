"""Ops that look for elements: nonzero, distinct, missing, or at a place in a sorted order."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.array.indexing import take_per_example
from gpusess.ops.array.partitioning import FEW, unravel
from gpusess.ops.registry import host_op, op
from gpusess.primitives import Array, Dtype, Value

_LARGE_MASK = 512  # NumPy searches a vector many times as fast as a matrix.


@host_op("Where")
def where(condition: Array) -> Array:
    require(condition.ndim, "the condition must not be a scalar")
    if condition.ndim == 1:
        return condition.nonzero()[0][:, None]
    if condition.size > _LARGE_MASK:
        return unravel(condition.ravel().nonzero()[0], list(condition.shape))
    positions = condition.nonzero()
    result = np.empty((len(positions[0]), condition.ndim), np.int64)
    for axis, column in enumerate(positions):
        result[:, axis] = column
    return result


def _first_sightings(x: Array, axis: int) -> Array:
    """For each slice along the axis, the position of the first that equals it."""
    count = x.shape[axis]
    if x.ndim == 1 and x.dtype.kind in "iu" and count > FEW:
        lowest = x[x.argmin()]
        span = x.item(x.argmax()) - int(lowest) + 1
        if span <= max(8 * count, 1 << 16):
            offsets = x.astype(np.intp) - lowest.astype(np.intp)
            table = np.empty(span, np.intp)
            table[offsets[::-1].copy()] = np.arange(count - 1, -1, -1)  # The last write stays.
            return np.asarray(table.take(offsets))
    if x.ndim == 1:
        items = x.tolist()
    else:
        width = math.prod(x.shape[:axis] + x.shape[axis + 1 :])
        items = list(map(tuple, np.moveaxis(x, axis, 0).reshape(count, width).tolist()))
    # A dictionary compares as TensorFlow does: the two zeros are equal, and no two NaNs are.
    seen: dict[Hashable, int] = {}
    return np.fromiter(map(seen.setdefault, items, range(count)), np.intp, count)


@host_op("Unique", "UniqueV2")
def unique(x: Array, axis: Array | None = None, *, out_idx: Dtype) -> tuple[Array, Array]:
    along = 0
    if axis is None or axis.size == 0:
        require_rank(x, 1, "x")
    else:
        require(axis.shape == (1,), f"axis must have shape [0] or [1], got {list(axis.shape)}")
        along = p.normalize_axis(int(axis[0]), x.ndim)
    count = x.shape[along]
    if count <= 1:
        return x, np.zeros(count, out_idx)
    first = _first_sightings(x, along)
    (distinct,) = (first == np.arange(count)).nonzero()
    numbers = np.empty(count, out_idx)
    numbers[distinct] = np.arange(len(distinct))
    return x.take(distinct, along), numbers.take(first)


@host_op("UniqueWithCounts", "UniqueWithCountsV2")
def unique_with_counts(
    x: Array, axis: Array | None = None, *, out_idx: Dtype
) -> tuple[Array, Array, Array]:
    distinct, numbers = unique(x, axis, out_idx=out_idx)
    return distinct, numbers, np.bincount(numbers).astype(out_idx)


@host_op("ListDiff")
def list_diff(x: Array, y: Array, *, out_idx: Dtype) -> tuple[Array, Array]:
    require_rank(x, 1, "x")
    require_rank(y, 1, "y")
    is_removed = np.fromiter(map(set(y.tolist()).__contains__, x.tolist()), bool, x.size)
    kept = np.flatnonzero(~is_removed)
    return x[kept], kept.astype(out_idx)


def _count_leading(
    rows: Value, values: Value, precedes: Callable[[Value], Value], dtype: Dtype
) -> Value:
    """How many items of its sorted row precede each value, by a binary search without branches."""
    require_rank(rows, 2, "sorted_inputs")
    require_rank(values, 2, "values")
    require(
        rows.shape[0] == values.shape[0],
        f"shapes {list(rows.shape)} and {list(values.shape)} must have the same number of rows",
    )
    length = rows.shape[1]
    count = p.zeros(values.shape, dtype)
    for bit in reversed(range(length.bit_length())):
        candidate = p.minimum(count + (1 << bit), length)
        count = p.select(precedes(take_per_example(rows, candidate - 1, 1, 1)), candidate, count)
    return count


@op("LowerBound")
def lower_bound(rows: Value, values: Value, *, out_type: Dtype) -> Value:
    return _count_leading(rows, values, lambda item: item < values, out_type)


@op("UpperBound")
def upper_bound(rows: Value, values: Value, *, out_type: Dtype) -> Value:
    return _count_leading(rows, values, lambda item: ~(values < item), out_type)
