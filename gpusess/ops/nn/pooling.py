"""Maximum and average pooling."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import (
    require,
    require_rank,
    require_supported,
    static_ints,
)
from gpusess.ops.nn.geometry import (
    channels_last,
    in_format,
    input_rank,
    per_axis,
    sliding_window,
    spatial,
    window_axes,
)
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Dtype, Shape, Value, Window


def pooling_window(
    shape: Shape,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    explicit_paddings: Sequence[int] = (),
) -> Window:
    window = sliding_window(
        shape,
        spatial(ksize, len(shape), data_format, "ksize"),
        strides,
        padding,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
    )
    require(
        all(max(ends) < size for ends, size in zip(window.padding, window.sizes, strict=True)),
        f"the padding {list(window.padding)} must be smaller than the window {list(window.sizes)}",
    )
    return window


def _max_over_channels(x: Value, ksize: Shape, strides: Shape) -> Value:
    size = ksize[-1]
    require_supported(math.prod(ksize) == size, "pooling across both space and depth")
    require_supported(
        x.shape[-1] % size == 0 and strides[-1] == size,
        "a depth window that differs from its stride or does not divide the depth",
    )
    return p.reduce("max", p.reshape(x, (*x.shape[:-1], x.shape[-1] // size, size)), [-1])


@op("MaxPool", "MaxPool3D")
def max_pool(
    x: Value,
    *,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    explicit_paddings: Sequence[int] = (),
) -> Value:
    require_rank(x, input_rank(node), "input")
    x = channels_last(x, data_format)
    sizes = per_axis(ksize, x.ndim, data_format, "ksize")
    if x.ndim == 4 and sizes[-1] > 1:
        pooled = _max_over_channels(x, sizes, per_axis(strides, 4, data_format, "strides"))
    else:
        window = pooling_window(x.shape, ksize, strides, padding, data_format, explicit_paddings)
        pooled = p.pool("max", x, window)
    return in_format(pooled, data_format)


@op("MaxPoolV2")
def max_pool_v2(
    x: Value, ksize: Value, strides: Value, *, node: NodeContext, padding: str, data_format: str
) -> Value:
    return max_pool(
        x,
        node=node,
        ksize=static_ints(ksize, "ksize"),
        strides=static_ints(strides, "strides"),
        padding=padding,
        data_format=data_format,
    )


def cell_numbers(extents: Shape) -> Value:
    """The row-major number of each spatial position, as `[1, extents..., 1]`."""
    return p.reshape(p.iota(math.prod(extents), np.int32), (1, *extents, 1))


def first_cell_where(matches: Value | None, extents: Shape, window: Window) -> Value:
    """The number of the first cell of each window that matches, or the count of cells if none does.

    `matches` has the shape that `p.windows` gives. Padding never matches.
    """
    beyond = math.prod(extents)
    numbers = p.windows(cell_numbers(extents), window, beyond)
    if matches is not None:
        numbers = p.select(matches, numbers, beyond)
    return p.reduce("min", numbers, window_axes(window))


def winning_cells(x: Value, window: Window) -> Value:
    """The number of each window's first maximum. A NaN wins only from the window's first cell."""
    x, extents = p.widen(x), x.shape[1:-1]
    least = p.identity_of("max", x.dtype)
    ordered = p.windows(p.select(p.is_nan(x), least, x), window, least)
    maxima = p.reduce("max", ordered, window_axes(window), keepdims=True)
    winners = first_cell_where(p.equal(ordered, maxima), extents, window)
    first = first_cell_where(None, extents, window)
    flat = p.reshape(x, (x.shape[0], math.prod(extents), x.shape[-1]))
    corners = p.take(flat, p.reshape(first, first.shape[1:-1]), axis=1)
    return p.select(p.is_nan(corners), first, winners)


def take_cells(x: Value, cells: Value) -> Value:
    """For each batch entry and channel, the elements of `x` at the numbered spatial positions."""
    return p.take(p.reshape(x, (x.size,)), flat_positions(x.shape, cells))


def add_at(shape: Shape, positions: Value, addends: Value) -> Value:
    """Zeros of a shape, plus each addend at its position in their flattened form."""
    positions, addends = (p.reshape(x, (addends.size,)) for x in (positions, addends))
    zeros = p.zeros((math.prod(shape),), addends.dtype)
    return p.reshape(p.scatter("sum", zeros, positions, addends), shape)


def flat_positions(shape: Shape, cells: Value, with_batch: bool = True) -> Value:
    """From numbers of spatial positions to positions in a flattened channels-last tensor."""
    positions = p.cast(cells, np.int64) * shape[-1] + p.iota(shape[-1], np.int64)
    return positions + batch_starts(shape) if with_batch else positions


def batch_starts(shape: Shape) -> Value:
    starts = p.iota(shape[0], np.int64) * math.prod(shape[1:])
    return p.reshape(starts, (shape[0], *[1] * (len(shape) - 1)))


@op("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Value,
    *,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool,
) -> tuple[Value, Value]:
    require_rank(x, 4, "input")
    cells = winning_cells(x, pooling_window(x.shape, ksize, strides, padding))
    positions = flat_positions(x.shape, cells, include_batch_in_index)
    return take_cells(x, cells), p.cast(positions, node.output_dtypes[1].storage)


def cells_per_window(extents: Shape, window: Window, dtype: Dtype) -> Value:
    """How many cells of each window are not padding, ready to broadcast against the output."""
    counts = np.ones((), np.int64)
    for axis, positions in enumerate(window.positions(extents)):
        starts = np.arange(positions) * window.strides[axis] - window.padding[axis][0]
        inside = np.minimum(starts + window.sizes[axis], extents[axis]) - np.maximum(starts, 0)
        counts = np.multiply.outer(counts, inside)
    if counts.size and counts.min() == counts.max():
        return p.constant(counts.flat[0], dtype)
    return p.constant(counts[..., None], dtype)


@op("AvgPool", "AvgPool3D")
def avg_pool(
    x: Value,
    *,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
) -> Value:
    require_rank(x, input_rank(node), "input")
    wide = p.widen(channels_last(x, data_format))
    window = pooling_window(wide.shape, ksize, strides, padding, data_format)
    means = p.pool("sum", wide, window) / cells_per_window(wide.shape[1:-1], window, wide.dtype)
    return in_format(p.cast(means, x.dtype), data_format)
