"""From floats to quantized tensors, back, and from one range to another."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.quantization.ranges import (
    Range,
    double,
    limits,
    round_half_away,
    saturate,
    single,
    symmetric_scales,
)
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Dtype, Value

_FRACTION_BITS = 16  # Of the fixed-point numbers through which 32-bit codes become 8-bit ones.


def _widened(bounds: Range, least_width: float) -> Range:
    """A range that holds zero and is not too narrow."""
    low = p.minimum(bounds.low, 0)
    margin = p.maximum(bounds.magnitude, 1) * least_width
    return Range(low, p.maximum(p.maximum(bounds.high, low + margin), 0))


def _quantize_combined(x: Value, bounds: Range, dtype: Dtype) -> Value:
    lowest, highest = limits(dtype)
    scale = single(float(highest - lowest) / double(bounds.width))
    above_low = (p.clip(x, *bounds) - bounds.low) * scale
    codes = round_half_away(above_low + lowest) if lowest else p.floor(above_low + 0.5)
    return saturate(codes, dtype)


@op("QuantizeV2")
def quantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    node: NodeContext,
    mode: str,
    round_mode: str,
    narrow_range: bool,
    axis: int,
    ensure_minimum_range: float,
) -> tuple[Value, Value, Value]:
    dtype = node.output_dtypes[0].storage
    require(
        mode == "SCALED" or round_mode != "HALF_TO_EVEN",
        f"Round mode 'HALF_TO_EVEN' only supported for mode 'SCALED', but mode is {mode!r}",
    )
    given = Range.along(x, axis, low, high)
    require_supported(mode != "MIN_FIRST" or axis == -1, "the mode MIN_FIRST along an axis")
    effects.check(~(given.high < given.low), "input_max_range must be larger than input_min_range")
    bounds = _widened(given, ensure_minimum_range)
    if mode == "MIN_FIRST":
        codes = bounds.quantize(x, dtype)
    elif mode == "MIN_COMBINED":
        codes = _quantize_combined(x, bounds, dtype)
    else:
        lowest, highest = limits(dtype)
        lowest += narrow_range
        scale = p.minimum(*symmetric_scales(bounds, lowest, highest))
        bounds = Range(lowest / scale, highest / scale)
        rounded = p.rint if round_mode == "HALF_TO_EVEN" else round_half_away
        codes = saturate(rounded(p.clip(x, *bounds) * scale), dtype)
    shape = () if axis == -1 else low.shape
    return codes, p.reshape(bounds.low, shape), p.reshape(bounds.high, shape)


@op("Dequantize")
def dequantize(
    codes: Value, low: Value, high: Value, *, mode: str, narrow_range: bool, axis: int, dtype: Dtype
) -> Value:
    require(
        dtype == np.float32 or mode == "MIN_COMBINED",
        f"When output type is bfloat16, mode must be 'MIN_COMBINED', but is {mode!r}",
    )
    bounds = Range.along(codes, axis, low, high)
    lowest, highest = limits(codes.dtype)
    if mode == "MIN_FIRST":
        require_supported(axis == -1, "the mode MIN_FIRST along an axis")
        return bounds.dequantize(codes)
    if mode == "MIN_COMBINED":
        above_low = single(codes) - lowest if lowest else single(codes)
        return p.cast(above_low * bounds.step(codes.dtype) + bounds.low, dtype)
    step = bounds.high / highest
    if lowest:
        step = p.maximum(step, bounds.low / (lowest + narrow_range))
    return single(codes) * step


def _used_range(codes: Value, bounds: Range) -> Range:
    least, greatest = (bounds.value(p.reduce(combiner, codes)) for combiner in ("min", "max"))
    return Range(p.minimum(least, 0), greatest)


def _to_eight_bits(codes: Value, old: Range, new: Range, node: NodeContext) -> Value:
    require_supported(
        codes.dtype == np.int32 and node.output_dtypes[0].storage == np.uint8,
        "requantizing other than from qint32 to quint8",
    )
    one = 1 << _FRACTION_BITS
    width = double(new.width)

    def fixed_point(x: Value) -> Value:
        return p.cast(p.select(p.equal(width, 0), 0, x), np.int64)

    scale = fixed_point(255.0 * one * double(old.width) / width)
    old_middle = fixed_point((old.low + old.high) * 0.5 * single(255.0 / width) * one)
    new_low = fixed_point(round_half_away(one * (double(new.low) * 255.0) / width))
    scaled = p.right_shift(p.cast(codes, np.int64) * scale, 32) + (old_middle - new_low + one // 2)
    return p.cast(p.clip(p.right_shift(scaled, _FRACTION_BITS), 0, 255), np.uint8)


@op("RequantizationRange")
def requantization_range(codes: Value, low: Value, high: Value) -> Range:
    return _used_range(codes, Range.of(low, high))


@op("Requantize")
def requantize(
    codes: Value, low: Value, high: Value, new_low: Value, new_high: Value, *, node: NodeContext
) -> tuple[Value, Value, Value]:
    new = Range.of(new_low, new_high)
    effects.check(
        (new.low <= 0) & (new.high >= new.low),
        "requested_output_min must be <= 0 and <= requested_output_max",
    )
    return _to_eight_bits(codes, Range.of(low, high), new, node), *new


@op("QuantizeDownAndShrinkRange")
def shrink_range(
    codes: Value, low: Value, high: Value, *, node: NodeContext
) -> tuple[Value, Value, Value]:
    old = Range.of(low, high)
    new = _used_range(codes, old)
    return _to_eight_bits(codes, old, new, node), *new
