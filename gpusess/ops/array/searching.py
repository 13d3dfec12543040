"""Ops that look for elements: nonzero, distinct, missing, or at a place in a sorted order."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.array.indexing import take_per_example
from gpusess.ops.registry import host_op, op
from gpusess.primitives import Array, Dtype, Value


@host_op("Where")
def where(condition: Array) -> Array:
    require(condition.ndim, "the condition must not be a scalar")
    positions = condition.nonzero()
    result = np.empty((len(positions[0]), condition.ndim), np.int64)
    result.T[:] = positions
    return result


def _number_distinct(items: Sequence[Hashable], dtype: Dtype) -> tuple[Array, Array]:
    """Where each distinct item is first seen, in that order, and which of them each item is.

    A dictionary compares as TensorFlow does: the two zeros are equal, and no two NaNs are.
    """
    seen: dict[Hashable, int] = {}
    first = np.fromiter(map(seen.setdefault, items, range(len(items))), np.intp, len(items))
    distinct = np.fromiter(seen.values(), np.intp, len(seen))
    numbers = np.empty(len(items), dtype)
    numbers[distinct] = np.arange(len(distinct))
    return distinct, numbers[first]


@host_op("Unique", "UniqueV2")
def unique(x: Array, axis: Array | None = None, *, out_idx: Dtype) -> tuple[Array, Array]:
    along = 0
    if axis is None or axis.size == 0:
        require_rank(x, 1, "x")
    else:
        require(axis.shape == (1,), f"axis must have shape [0] or [1], got {list(axis.shape)}")
        along = p.normalize_axis(int(axis[0]), x.ndim)
    if x.ndim == 1:
        items = x.tolist()
    else:
        width = math.prod(x.shape[:along] + x.shape[along + 1 :])
        items = list(map(tuple, np.moveaxis(x, along, 0).reshape(x.shape[along], width).tolist()))
    distinct, numbers = _number_distinct(items, out_idx)
    return x.take(distinct, along), numbers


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
