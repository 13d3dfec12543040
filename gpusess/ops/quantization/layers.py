"""The layers of eight-bit graphs. Each takes and gives codes together with their range."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, require_supported, static_int, static_ints
from gpusess.ops.nn.activations import bias_add
from gpusess.ops.nn.geometry import sliding_window
from gpusess.ops.nn.normalization import require_per_channel
from gpusess.ops.nn.pooling import cells_per_window, max_pool, pooling_window
from gpusess.ops.quantization.ranges import Range, double, limits, single
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value

type Quantized = tuple[Value, Value, Value]
INT32 = np.dtype(np.int32)


def _require_eight_to_32_bits(node: NodeContext, *operands: Value) -> None:
    require_supported(
        all(x.dtype.itemsize == 1 for x in operands) and node.output_dtypes[0].storage == INT32,
        f"{node.type} other than from eight bits to qint32",
    )


def _factor(codes: Value, bounds: Range) -> Value:
    """The steps above zero, as float64: it holds sums of their products exactly, and has BLAS."""
    return double(codes) - double(bounds.unclamped_code(0.0, codes.dtype))


def _product(steps: Value, a: Value, a_range: Range, b: Value, b_range: Range) -> Quantized:
    step = a_range.step(a.dtype) * b_range.step(b.dtype)
    lowest, highest = limits(INT32)
    return p.cast(p.cast(steps, np.int64), INT32), step * lowest, step * highest


@op("QuantizedConv2D")
def quantized_conv(
    x: Value,
    filters: Value,
    *bounds: Value,
    node: NodeContext,
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int],
) -> Quantized:
    _require_eight_to_32_bits(node, x, filters)
    require_rank(x, 4, "input")
    require_rank(filters, 4, "filter")
    x_range, filter_range = Range.of(*bounds[:2]), Range.of(*bounds[2:])
    window = sliding_window(x.shape, filters.shape[:2], strides, padding, dilations=dilations)
    steps = p.conv(_factor(x, x_range), _factor(filters, filter_range), window)
    return _product(steps, x, x_range, filters, filter_range)


@op("QuantizedMatMul")
def quantized_matmul(
    a: Value, b: Value, *bounds: Value, node: NodeContext, transpose_a: bool, transpose_b: bool
) -> Quantized:
    _require_eight_to_32_bits(node, a, b)
    require_rank(a, 2, "a")
    require_rank(b, 2, "b")
    a_range, b_range = Range.of(*bounds[:2]), Range.of(*bounds[2:])
    a = p.transpose(a, (1, 0)) if transpose_a else a
    b = p.transpose(b, (1, 0)) if transpose_b else b
    return _product(p.matmul(_factor(a, a_range), _factor(b, b_range)), a, a_range, b, b_range)


@op("QuantizedMul")
def quantized_mul(a: Value, b: Value, *bounds: Value, node: NodeContext) -> Quantized:
    _require_eight_to_32_bits(node, a, b)
    a_range, b_range = Range.of(*bounds[:2]), Range.of(*bounds[2:])
    return _product(_factor(a, a_range) * _factor(b, b_range), a, a_range, b, b_range)


def _range_of_sum(a: Range, b: Range, headroom_bits: int) -> Range:
    high = p.maximum(a.magnitude, b.magnitude) * 2.0**headroom_bits
    return Range(-high, high)


@op("QuantizedBiasAdd")
def quantized_bias_add(x: Value, bias: Value, *bounds: Value, node: NodeContext) -> Quantized:
    _require_eight_to_32_bits(node, x, bias)
    x_range, bias_range = Range.of(*bounds[:2]), Range.of(*bounds[2:])
    total = _range_of_sum(x_range, bias_range, 17)
    x = total.quantize(x_range.dequantize(x), INT32)
    bias = total.quantize(bias_range.dequantize(bias), INT32)
    return bias_add(x, bias + total.code(0.0, INT32)), *total


def _as_addend(codes: Value, old: Range, new: Range, is_scalar: bool) -> Value:
    """Codes in the range of a sum. Those of a tensor lie a whole number of new steps apart."""
    if is_scalar:
        return new.code(old.value(codes), INT32)
    zero, one = (new.unclamped_code(old.value(p.constant(n, codes.dtype)), INT32) for n in (0, 1))
    return p.cast(p.clip(zero + p.cast(codes, np.int64) * (one - zero), *limits(INT32)), INT32)


@op("QuantizedAdd")
def quantized_add(a: Value, b: Value, *bounds: Value, node: NodeContext) -> Quantized:
    _require_eight_to_32_bits(node, a, b)
    a_range, b_range = Range.of(*bounds[:2]), Range.of(*bounds[2:])
    total = _range_of_sum(a_range, b_range, 14)
    left = _as_addend(a, a_range, total, a.size == 1)
    right = _as_addend(b, b_range, total, b.size == 1 and a.size != 1)
    return left + right, *total


@op("QuantizedRelu", "QuantizedRelu6")
def quantized_relu(x: Value, low: Value, high: Value, *, node: NodeContext) -> Quantized:
    require_supported(node.output_dtypes[0].storage == x.dtype, "an out_type other than Tinput")
    bounds = Range.of(low, high)
    x = p.maximum(x, bounds.code(0.0, x.dtype))
    if node.type == "QuantizedRelu6":
        x = p.minimum(x, bounds.code(6.0, x.dtype))
    return x, *bounds


@op("QuantizedReshape")
def quantized_reshape(x: Value, shape: Value, low: Value, high: Value) -> Quantized:
    return p.reshape(x, static_ints(shape, "shape")), *Range.of(low, high)


@op("QuantizedMaxPool")
def quantized_max_pool(
    x: Value,
    low: Value,
    high: Value,
    *,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
) -> Quantized:
    pooled = max_pool(x, node=node, ksize=ksize, strides=strides, padding=padding)
    return pooled, *Range.of(low, high)


@op("QuantizedAvgPool")
def quantized_avg_pool(
    x: Value, low: Value, high: Value, *, ksize: Sequence[int], strides: Sequence[int], padding: str
) -> Quantized:
    require_rank(x, 4, "input")
    window = pooling_window(x.shape, ksize, strides, padding)
    sums = p.pool("sum", p.cast(x, INT32), window)
    means = sums / cells_per_window(x.shape[1:3], window, INT32)
    return p.cast(means, x.dtype), *Range.of(low, high)


@op("QuantizedConcat")
def quantized_concat(
    axis: Value, pieces: list[Value], lows: list[Value], highs: list[Value]
) -> Quantized:
    dtype = pieces[0].dtype
    ranges = list(map(Range.of, lows, highs))
    total = Range(
        p.minimum(functools.reduce(p.minimum, [bounds.low for bounds in ranges]), 0),
        functools.reduce(p.maximum, [bounds.high for bounds in ranges]),
    )
    if dtype.kind == "i":
        total = Range(-total.magnitude, total.magnitude)
    converted = [
        p.select(
            p.equal(bounds.low, total.low) & p.equal(bounds.high, total.high),
            piece,
            total.quantize(bounds.dequantize(piece), dtype),
        )
        for piece, bounds in zip(pieces, ranges, strict=True)
    ]
    return p.concat(converted, static_int(axis, "concat_dim")), *total


@op("QuantizedInstanceNorm")
def quantized_instance_norm(
    x: Value,
    low: Value,
    high: Value,
    *,
    output_range_given: bool,
    given_y_min: float,
    given_y_max: float,
    variance_epsilon: float,
    min_separation: float,
) -> Quantized:
    require_rank(x, 4, "input")
    step, count = Range.of(low, high).step(x.dtype), x.shape[1] * x.shape[2]
    centered = single(x) - p.reduce("sum", single(x), (1, 2), keepdims=True) / count
    variance = p.reduce("sum", centered * centered, (1, 2), keepdims=True) / count
    y = step * centered * (1 / p.sqrt(step * step * variance + variance_epsilon))
    if output_range_given:
        require(given_y_min < given_y_max, "given_y_min must be less than given_y_max")
        low, high = p.constant(given_y_min, np.float32), p.constant(given_y_max, np.float32)
    else:
        low, high = p.reduce("min", y), p.reduce("max", y)
    bounds = Range(low, p.select(high - low < min_separation, low + min_separation, high))
    return bounds.quantize(y, x.dtype), *bounds


@op("QuantizedBatchNormWithGlobalNormalization")
def quantized_batch_norm(
    *inputs: Value, node: NodeContext, variance_epsilon: float, scale_after_normalization: bool
) -> Quantized:
    _require_eight_to_32_bits(node, inputs[0])
    x, mean, variance, beta, gamma = (
        Range.of(*inputs[i + 1 : i + 3]).value(inputs[i]) for i in range(0, len(inputs), 3)
    )
    require_rank(x, 4, "input")
    require_per_channel(x, mean=mean, variance=variance, beta=beta, gamma=gamma)
    scale = 1 / p.sqrt(variance + variance_epsilon)
    if scale_after_normalization:
        scale *= gamma
    high = p.constant(2.0**20, np.float32)
    total = Range(-high, high)
    scaled = total.code(x, INT32) * total.code(scale, INT32) / total.code(1.0, INT32)
    return scaled + total.code(beta - mean * scale, INT32), *total
