"""Convolutions and their gradients, in every layout."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_shape
from gpusess.ops.nn.geometry import channels_last, in_format, input_rank, per_axis, sliding_window
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value


def _grouped_filter_shape(node: NodeContext, shape: Shape, depth: int) -> Shape:
    """The filter's shape as `p.conv` takes it: a depthwise one has a group for each channel."""
    require(
        len(shape) == input_rank(node),
        f"filter must have rank {input_rank(node)}, got {list(shape)}",
    )
    if not node.type.startswith("Depthwise"):
        return shape
    require(shape[2] == depth, f"input and filter must have the same depth: {depth} vs {shape[2]}")
    return (*shape[:2], 1, shape[2] * shape[3])


def _shape_from(node: NodeContext, sizes: Value, name: str) -> Shape:
    """Some versions of the gradients take the tensor itself, not its shape."""
    if node.type.startswith("Conv") and node.type.endswith("V2") != ("3D" in node.type):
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
    require_rank(x, input_rank(node), "input")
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
    if x.size == 0 and filters.shape[-2]:  # There may be no channels to divide into groups.
        shape = (x.shape[0], *window.positions(x.shape[1:-1]), filters.shape[-1])
        return in_format(p.zeros(shape, x.dtype), data_format)
    return in_format(p.conv(x, filters, window), data_format)


@op("Conv")
def convolve_any_rank(
    x: Value,
    filters: Value,
    *,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    data_format: str,
    dilations: Sequence[int],
    batch_dims: int,
    groups: int,
) -> Value:
    require(
        batch_dims >= 0 and filters.ndim > 2 and x.ndim - batch_dims == filters.ndim - 1,
        f"a filter of shape {list(filters.shape)} does not fit an input of shape {list(x.shape)} "
        f"with {batch_dims} batch axes",
    )
    batch = x.shape[:batch_dims]
    x = channels_last(p.reshape(x, (math.prod(batch), *x.shape[batch_dims:])), data_format)
    require(
        x.shape[-1] == groups * filters.shape[-2],
        f"the input depth {x.shape[-1]} must be {groups} times the filter's {filters.shape[-2]}",
    )
    window = sliding_window(
        x.shape,
        filters.shape[:-2],
        strides,
        padding,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
    )
    y = in_format(p.conv(x, filters, window), data_format)
    return p.reshape(y, (*batch, *y.shape[1:]))


@op(
    "Conv2DBackpropInput",
    "Conv2DBackpropInputV2",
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
    require_rank(gradient, input_rank(node), "out_backprop")
    require_rank(filters, input_rank(node), "filter")
    sizes = _shape_from(node, input_sizes, "input_sizes")
    if len(sizes) == 2 and node.type == "Conv2DBackpropInput":  # Only the height and the width.
        shape: Shape = (gradient.shape[0], *sizes, filters.shape[2])
    else:
        shape = per_axis(sizes, input_rank(node), data_format, "input_sizes")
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
    "Conv2DBackpropFilterV2",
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
    require_rank(x, input_rank(node), "input")
    require_rank(gradient, input_rank(node), "out_backprop")
    x, gradient = channels_last(x, data_format), channels_last(gradient, data_format)
    shape = _shape_from(node, filter_sizes, "filter_sizes")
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
