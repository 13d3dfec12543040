"""Sorting values into bins, and counting them."""

from __future__ import annotations

import itertools

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_int, static_shape
from gpusess.ops.math.segments import reduce_segments
from gpusess.ops.registry import op
from gpusess.primitives import Dtype, Value


def _count(
    values: Value,
    size: Value,
    weights: Value,
    is_binary: bool,
    rows: Value | None = None,
    row_count: int = 1,
) -> Value:
    """The weight in each of `size` bins; apart for each row, if `rows` gives each value's row.

    Without weights, each value counts 1. A value past the last bin counts nothing.
    """
    require_rank(size, 0, "size")
    (bins,) = static_shape(size, "size")
    require(
        weights.size == 0 or weights.shape == values.shape,
        f"weights must be empty or have the shape {list(values.shape)}, got {list(weights.shape)}",
    )
    effects.check(values >= 0, "the values to count must be non-negative")
    values = p.cast(values, np.int64)
    cells = values if rows is None else p.select(values < bins, rows * bins + values, -1)
    if is_binary or weights.size == 0:
        amounts = p.full((values.size,), 1, np.int64)
    else:
        amounts = p.reshape(weights, (values.size,))
    totals = reduce_segments("sum", amounts, p.reshape(cells, (values.size,)), row_count * bins)
    totals = p.cast(totals > 0 if is_binary else totals, weights.dtype)
    return totals if rows is None else p.reshape(totals, (row_count, bins))


@op("Bincount")
def bincount(values: Value, size: Value, weights: Value) -> Value:
    return _count(values, size, weights, is_binary=False)


@op("DenseBincount")
def dense_bincount(values: Value, size: Value, weights: Value, *, binary_output: bool) -> Value:
    require(values.ndim <= 2, f"the input must have at most rank 2, got {list(values.shape)}")
    if values.ndim < 2:
        return _count(values, size, weights, binary_output)
    rows = p.expand_dims(p.iota(values.shape[0], np.int64), 1)
    return _count(values, size, weights, binary_output, rows, values.shape[0])


@op("SparseBincount")
def sparse_bincount(
    indices: Value,
    values: Value,
    dense_shape: Value,
    size: Value,
    weights: Value,
    *,
    binary_output: bool,
) -> Value:
    require_rank(values, 1, "values")
    require_rank(dense_shape, 1, "dense_shape")
    require(
        dense_shape.size and indices.shape == (values.size, dense_shape.size),
        f"indices of shape {list(indices.shape)} do not fit {values.size} values "
        f"and a dense rank of {dense_shape.size}",
    )
    effects.check((indices >= 0) & (indices < dense_shape), "an index is outside dense_shape")
    if dense_shape.size == 1:
        return _count(values, size, weights, binary_output)
    (row_count,) = static_shape(p.index(dense_shape, 0), "dense_shape")
    return _count(values, size, weights, binary_output, p.index_axis(indices, 1, 0), row_count)


@op("RaggedBincount")
def ragged_bincount(
    splits: Value, values: Value, size: Value, weights: Value, *, binary_output: bool
) -> Value:
    require(splits.ndim == 1 and splits.size, "splits must be a vector that is not empty")
    starts, ends = p.index(splits, slice(-1)), p.index(splits, slice(1, None))
    effects.check(p.equal(p.index(splits, 0), 0), "splits must start with 0")
    effects.check(starts <= ends, "splits must not decrease")
    effects.check(
        p.equal(p.index(splits, -1), values.size), "splits must end with the number of values"
    )
    rows_ending = reduce_segments("sum", p.full(ends.shape, 1, np.int64), ends, values.size)
    rows = p.reshape(p.scan("sum", rows_ending, 0), values.shape)
    return _count(values, size, weights, binary_output, rows, ends.size)


@op("HistogramFixedWidth")
def histogram_fixed_width(
    values: Value, value_range: Value, nbins: Value, *, dtype: Dtype
) -> Value:
    require(value_range.shape == (2,), "value_range must be a vector of 2 elements")
    require_rank(nbins, 0, "nbins")
    bins = static_int(nbins, "nbins")
    require(bins > 0, f"nbins must be positive, got {bins}")
    low, high = (p.cast(p.index(value_range, i), np.float64) for i in range(2))
    effects.check(low < high, "value_range must increase")
    effects.check(~p.is_nan(values), "Histogram values must not contain NaN")
    flat = p.cast(p.reshape(values, (values.size,)), np.float64)
    ids = p.cast(p.clip((flat - low) / ((high - low) / bins), 0, bins - 1), np.int32)
    return reduce_segments("sum", p.full(ids.shape, 1, dtype), ids, bins)


@op("Bucketize")
def bucketize(x: Value, *, boundaries: list[float]) -> Value:
    require(all(a <= b for a, b in itertools.pairwise(boundaries)), "Expected sorted boundaries")
    if x.dtype != np.float64:
        x = p.cast(x, np.float32)  # The type of the boundaries, in which TensorFlow compares.
    table = p.constant(boundaries, x.dtype)
    # A binary search for the number of boundaries that are not above x, a bit at a time.
    passed = p.zeros(x.shape, np.int32)
    for bit in reversed(range(table.size.bit_length())):
        last = passed + ((1 << bit) - 1)
        passed = p.select((last >= table.size) | (x < p.take(table, last)), passed, last + 1)
    return passed
