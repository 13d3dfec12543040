"""Reductions over the rows that share a segment id."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import is_float, limits
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.math.reduction import widen_for_mean
from gpusess.ops.registry import op
from gpusess.primitives import Combiner, Value


def reduce_segments(combiner: Combiner, rows: Value, ids: Value, count: int) -> Value:
    """Row `i` of the result combines the rows with id `i`. Ids outside `[0, count)` are dropped."""
    wide = p.widen(rows)
    start = p.full((count, *rows.shape[1:]), p.identity_of(combiner, wide.dtype), wide.dtype)
    return p.cast(p.scatter(combiner, start, ids, wide), rows.dtype)


def segment_sizes(rows: Value, ids: Value, count: int) -> Value:
    """How many rows each segment has, shaped to broadcast against `reduce_segments`."""
    ones = p.full((ids.size, *[1] * (rows.ndim - 1)), 1, np.int32)
    return reduce_segments("sum", ones, ids, count)


def count_sorted_segments(ids: Value) -> int:
    """One more than the last id, which is all that the compiled program depends on."""
    if ids.size == 0:
        return 0
    count = static_int(p.index(ids, -1), "segment_ids") + 1
    require(count > 0, "segment ids must be >= 0")
    effects.check(p.index(ids, 0) >= 0, "segment ids must be >= 0")
    is_sorted = p.index(ids, slice(-1)) <= p.index(ids, slice(1, None))
    effects.check(is_sorted, "segment ids are not increasing")
    return count


def _checked_count(data: Value, ids: Value) -> int:
    require_rank(ids, 1, "segment_ids")
    require(
        data.shape[:1] == ids.shape,
        f"segment_ids must have one id for each row of shape {list(data.shape)}, got {ids.size}",
    )
    return count_sorted_segments(ids)


def _sorted(combiner: Combiner) -> Callable[[Value, Value], Value]:
    def apply(data: Value, ids: Value) -> Value:
        count = _checked_count(data, ids)
        result = reduce_segments(combiner, data, ids, count)
        if combiner in ("max", "min"):
            return p.select(segment_sizes(data, ids, count) > 0, result, 0)
        return result

    return apply


op("SegmentSum")(_sorted("sum"))
op("SegmentProd")(_sorted("prod"))
op("SegmentMax")(_sorted("max"))
op("SegmentMin")(_sorted("min"))


@op("SegmentMean")
def segment_mean(data: Value, ids: Value) -> Value:
    count = _checked_count(data, ids)
    wide = widen_for_mean(data)
    sizes = p.cast(p.maximum(segment_sizes(data, ids, count), 1), wide.dtype)
    return p.cast(reduce_segments("sum", wide, ids, count) / sizes, data.dtype)


def _unsorted(combiner: Combiner) -> Callable[[Value, Value, Value], Value]:
    def apply(data: Value, ids: Value, num_segments: Value) -> Value:
        require_rank(num_segments, 0, "num_segments")
        count = static_int(num_segments, "num_segments")
        require(count >= 0, f"num_segments must not be negative, got {count}")
        require(
            data.shape[: ids.ndim] == ids.shape,
            f"data.shape = {list(data.shape)} does not start with "
            f"segment_ids.shape = {list(ids.shape)}",
        )
        rows = p.reshape(data, (ids.size, *data.shape[ids.ndim :]))
        flat = p.cast(p.reshape(ids, (ids.size,)), np.int64)
        if data.size:
            effects.check(
                flat < count, lambda: f"segment id {flat.array.max()} is out of range [0, {count})"
            )
        result = reduce_segments(combiner, rows, flat, count)
        if combiner in ("max", "min") and is_float(data.dtype):
            # TensorFlow starts each segment from the most distant finite number.
            largest = limits(data.dtype).max
            return p.maximum(result, -largest) if combiner == "max" else p.minimum(result, largest)
        return result

    return apply


op("UnsortedSegmentSum")(_unsorted("sum"))
op("UnsortedSegmentProd")(_unsorted("prod"))
op("UnsortedSegmentMax")(_unsorted("max"))
op("UnsortedSegmentMin")(_unsorted("min"))
