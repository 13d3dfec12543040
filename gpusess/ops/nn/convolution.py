"""Convolutions and their gradients, in every layout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_shape
from gpusess.ops.nn.geometry import channels_last, in_format, per_axis, sliding_window
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value


def _rank(node: NodeContext) -> int:
    return 5 if "3D" in node.type else 4


def _grouped_filter_shape(node: NodeContext, shape: Shape, depth: int) -> Shape:
    """The filter's shape as `p.conv` takes it: a depthwise one has a group for each channel."""
    require(len(shape) == _rank(node), f"filter must have rank {_rank(node)}, got {list(shape)}")
    if not node.type.startswith("Depthwise"):
        return shape
    require(shape[2] == depth, f"input and filter must have the same depth: {depth} vs {shape[2]}")
    return (*shape[:2], 1, shape[2] * shape[3])


def _shape_from(sizes: Value, name: str) -> Shape:
    """The first version of each 3-D gradient takes the tensor itself, not its shape."""
    if sizes.dtype.kind != "i":
        return sizes.shape
    require_rank(sizes, 1, name)
    return static_shape(sizes, name)


@op("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolve(
    x: Value,
    filters: Value,
    *,
    node: NodeContext,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int] | None = None,
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Value:
    require_rank(x, _rank(node), "input")
    x = channels_last(x, data_format)
    filters = p.reshape(filters, _grouped_filter_shape(node, filters.shape, x.shape[-1]))
    window = sliding_window(
        x.shape,
        filters.shape[:-2],
        strides,
        padding,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
    )
    return in_format(p.conv(x, filters, window), data_format)


@op(
    "Conv2DBackpropInput",
    "Conv3DBackpropInput",
    "Conv3DBackpropInputV2",
    "DepthwiseConv2dNativeBackpropInput",
)
def convolve_backprop_input(
    input_sizes: Value,
    filters: Value,
    gradient: Value,
    *,
    node: NodeContext,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Value:
    require_rank(gradient, _rank(node), "out_backprop")
    require_rank(filters, _rank(node), "filter")
    sizes = _shape_from(input_sizes, "input_sizes")
    if len(sizes) == 2 and node.type == "Conv2DBackpropInput":  # Only the height and the width.
        shape = (gradient.shape[0], *sizes, filters.shape[2])
    else:
        shape = per_axis(sizes, _rank(node), data_format, "input_sizes")
    filters = p.reshape(filters, _grouped_filter_shape(node, filters.shape, shape[-1]))
    if math.prod(shape) == 0 or filters.size == 0:
        return in_format(p.zeros(shape, gradient.dtype), data_format)
    window = sliding_window(
        shape,
        filters.shape[:-2],
        strides,
        padding,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
    )
    result = p.conv_transpose(channels_last(gradient, data_format), filters, window, shape)
    return in_format(result, data_format)


@op(
    "Conv2DBackpropFilter",
    "Conv3DBackpropFilter",
    "Conv3DBackpropFilterV2",
    "DepthwiseConv2dNativeBackpropFilter",
)
def convolve_backprop_filter(
    x: Value,
    filter_sizes: Value,
    gradient: Value,
    *,
    node: NodeContext,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
    data_format: str = "NHWC",
) -> Value:
    require_rank(x, _rank(node), "input")
    require_rank(gradient, _rank(node), "out_backprop")
    x, gradient = channels_last(x, data_format), channels_last(gradient, data_format)
    shape = _shape_from(filter_sizes, "filter_sizes")
    grouped = _grouped_filter_shape(node, shape, x.shape[-1])
    if math.prod(shape) == 0:
        return p.zeros(shape, x.dtype)
    window = sliding_window(
        x.shape,
        shape[:-2],
        strides,
        padding,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
    )
    return p.reshape(p.conv_filter_gradient(x, gradient, window, grouped), shape)
