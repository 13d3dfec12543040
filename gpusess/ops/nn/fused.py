"""Ops that TensorFlow's graph optimizers make from several. Fusion is the compiler's job here."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.array.filling import mirror_pad
from gpusess.ops.image.resize import resize_bilinear
from gpusess.ops.math.products import mat_mul
from gpusess.ops.nn import activations
from gpusess.ops.nn.convolution import convolve
from gpusess.ops.nn.geometry import channels_last, in_format
from gpusess.ops.nn.normalization import normalize, require_per_channel
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value

_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "Relu": activations.relu,
    "Relu6": activations.relu6,
    "Elu": activations.elu,
    "Sigmoid": p.sigmoid,
    "Tanh": p.tanh,
}
_ARGUMENT_COUNTS = {"BiasAdd": 1, "FusedBatchNorm": 4, "Add": 1}


def _finish(
    x: Value, fused_ops: Sequence[str], arguments: list[Value], epsilon: float, alpha: float
) -> Value:
    """Apply the ops that follow the product, to a channels-last tensor."""
    needed = sum(_ARGUMENT_COUNTS.get(name, 0) for name in fused_ops)
    require(len(arguments) == needed, f"{list(fused_ops)} takes {needed} extra arguments")
    remaining = iter(arguments)
    for name in fused_ops:
        if name == "BiasAdd":
            x = activations.bias_add(x, next(remaining))
        elif name == "FusedBatchNorm":
            scale, offset, mean, variance = (next(remaining) for _ in range(4))
            require_per_channel(x, scale=scale, offset=offset, mean=mean, variance=variance)
            x = normalize(x, scale, offset, mean, variance, epsilon)
        elif name == "LeakyRelu":
            x = activations.leaky_relu(x, alpha=alpha)
        else:
            require_supported(name in _ACTIVATIONS, f"fusing {name}")
            x = _ACTIVATIONS[name](x)
    return x


@op("_FusedMatMul")
def fused_mat_mul(
    a: Value,
    b: Value,
    arguments: list[Value],
    *,
    transpose_a: bool,
    transpose_b: bool,
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    product = mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)
    return _finish(product, fused_ops, arguments, epsilon, leakyrelu_alpha)


@op("_FusedConv2D")
def fused_conv(
    x: Value,
    filters: Value,
    arguments: list[Value],
    host_arguments: list[Value],
    *,
    node: NodeContext,
    strides: Sequence[int],
    padding: str,
    explicit_paddings: Sequence[int],
    data_format: str,
    filter_format: str,
    dilations: Sequence[int],
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
) -> Value:
    require_supported(filter_format == "HWIO", f"the filter format {filter_format}")
    require_supported(not host_arguments, "a fused convolution with scales")
    y = convolve(
        x,
        filters,
        node=node,
        strides=strides,
        padding=padding,
        dilations=dilations,
        explicit_paddings=explicit_paddings,
        data_format=data_format,
    )
    y = _finish(channels_last(y, data_format), fused_ops, arguments, epsilon, leakyrelu_alpha)
    return in_format(y, data_format)


@op("FusedPadConv2D")
def pad_and_convolve(
    x: Value,
    paddings: Value,
    filters: Value,
    *,
    node: NodeContext,
    mode: str,
    strides: Sequence[int],
    padding: str,
) -> Value:
    padded = mirror_pad(x, paddings, mode=mode)
    return convolve(padded, filters, node=node, strides=strides, padding=padding)


@op("FusedResizeAndPadConv2D")
def resize_pad_and_convolve(
    x: Value,
    size: Value,
    paddings: Value,
    filters: Value,
    *,
    node: NodeContext,
    resize_align_corners: bool,
    mode: str,
    strides: Sequence[int],
    padding: str,
) -> Value:
    resized = resize_bilinear(x, size, align_corners=resize_align_corners, half_pixel_centers=False)
    x = p.cast(resized, x.dtype)
    return pad_and_convolve(
        x, paddings, filters, node=node, mode=mode, strides=strides, padding=padding
    )
