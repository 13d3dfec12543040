"""Maximum and average pooling, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Sequence

import ml_dtypes
import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import is_float
from gpusess.ops import effects
from gpusess.ops.arguments import (
    require,
    require_rank,
    require_supported,
    static_ints,
    static_shape,
)
from gpusess.ops.nn.geometry import channels_last, in_format, per_axis, sliding_window, spatial
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Dtype, Shape, Value, Window


def _rank(node: NodeContext) -> int:
    return 5 if "3D" in node.type else 4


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
    require_rank(x, _rank(node), "input")
    x = channels_last(x, data_format)
    sizes = per_axis(ksize, x.ndim, data_format, "ksize")
    if x.ndim == 4 and sizes[-1] > 1:
        pooled = _max_over_channels(x, sizes, per_axis(strides, 4, data_format, "strides"))
    else:
        window = pooling_window(x.shape, ksize, strides, padding, data_format, explicit_paddings)
        pooled = p.pool("max", x, window)
    return in_format(pooled, data_format)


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
    require_rank(x, _rank(node), "input")
    wide = p.widen(channels_last(x, data_format))
    window = pooling_window(wide.shape, ksize, strides, padding, data_format)
    means = p.pool("sum", wide, window) / cells_per_window(wide.shape[1:-1], window, wide.dtype)
    return in_format(p.cast(means, x.dtype), data_format)
