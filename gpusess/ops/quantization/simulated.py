"""Ops that round floats as quantizing would, for training models that will be quantized."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.quantization.ranges import Range, round_half_away, symmetric_scales
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value


class _Grid:
    """A range, moved a little so that zero is one of its `2 ** num_bits` points."""

    def __init__(self, bounds: Range, num_bits: int, narrow_range: bool) -> None:
        require(2 <= num_bits <= 16, f"num_bits must be between 2 and 16, got {num_bits}")
        lowest, highest = int(narrow_range), 2**num_bits - 1
        self.step = bounds.width / (highest - lowest)
        self.per_unit = (highest - lowest) / bounds.width
        zero = round_half_away(p.clip(lowest - bounds.low / self.step, lowest, highest))
        self.low, self.high = (lowest - zero) * self.step, (highest - zero) * self.step
        # Training starts with both bounds at zero.
        self.is_unset = p.equal(bounds.low, 0) & p.equal(bounds.high, 0)

    def snap(self, x: Value, by_division: bool = False) -> Value:
        above_low = p.clip(x, self.low, self.high) - self.low
        steps = above_low / self.step if by_division else above_low * self.per_unit
        zero = p.floor(-self.low * self.per_unit + 0.5)
        return p.select(self.is_unset, 0, p.floor(steps - zero + 0.5) * self.step)

    def gradient(self, gradient: Value, x: Value) -> Value:
        require(gradient.shape == x.shape, "gradient and input must be the same size")
        passes = self.is_unset | ((x >= self.low) & (x <= self.high))
        return gradient * p.cast(passes, x.dtype)


def _attribute_range(low: float, high: float) -> Range:
    require(low < high, f"min has to be smaller than max, was: {low} >= {high}")
    return Range(p.constant(low, np.float32), p.constant(high, np.float32))


def _input_range(x: Value, low: Value, high: Value, node: NodeContext) -> Range:
    if "PerChannel" in node.type:
        require(x.ndim > 0, "inputs must have a channel axis")
        return Range.along(x, x.ndim - 1, low, high)
    require_rank(low, 0, "min")
    require_rank(high, 0, "max")
    return Range(low, high)


@op("FakeQuantWithMinMaxArgs")
def fake_quant_args(
    x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    return _Grid(_attribute_range(min, max), num_bits, narrow_range).snap(x)


@op("FakeQuantWithMinMaxArgsGradient")
def fake_quant_args_gradient(
    gradient: Value, x: Value, *, min: float, max: float, num_bits: int, narrow_range: bool
) -> Value:
    return _Grid(_attribute_range(min, max), num_bits, narrow_range).gradient(gradient, x)


@op("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant_vars(
    x: Value, low: Value, high: Value, *, node: NodeContext, num_bits: int, narrow_range: bool
) -> Value:
    grid = _Grid(_input_range(x, low, high, node), num_bits, narrow_range)
    # TensorFlow's two kernels differ in this, which decides the ties.
    return grid.snap(x, by_division=node.type == "FakeQuantWithMinMaxVars")


@op("FakeQuantWithMinMaxVarsGradient", "FakeQuantWithMinMaxVarsPerChannelGradient")
def fake_quant_vars_gradient(
    gradient: Value,
    x: Value,
    low: Value,
    high: Value,
    *,
    node: NodeContext,
    num_bits: int,
    narrow_range: bool,
) -> list[Value]:
    grid = _Grid(_input_range(x, low, high, node), num_bits, narrow_range)
    results = [grid.gradient(gradient, x)]
    for is_outside in (x < grid.low, x > grid.high):
        clipped = gradient * p.cast(is_outside & ~grid.is_unset, x.dtype)
        results.append(p.reduce("sum", clipped, range(x.ndim - low.ndim)))
    return results


def _round_half_up(x: Value) -> Value:
    below = p.floor(x)
    return p.select(x - below >= 0.5, below + 1, below)


@op("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Value,
    low: Value,
    high: Value,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    round_mode: str = "HALF_TO_EVEN",
    narrow_range: bool = False,
    axis: int = -1,
) -> Value:
    require(0 < num_bits < 63 - signed_input, f"num_bits is out of range: {num_bits}")
    require(-1 <= axis < x.ndim, f"axis {axis} is out of range for shape {list(x.shape)}")
    wide = p.widen(x)
    if range_given:
        bounds = Range.along(x, axis, p.widen(low), p.widen(high))
        effects.check(bounds.low <= bounds.high, "Invalid range: input_min > input_max")
    else:
        others = [i for i in range(x.ndim) if i != axis]
        bounds = Range(p.reduce("min", wide, others, True), p.reduce("max", wide, others, True))
    highest = 2 ** (num_bits - signed_input) - 1
    lowest = narrow_range - highest - 1 if signed_input else 0
    from_low, from_high = symmetric_scales(bounds, lowest, highest)
    low_decides = from_low < from_high
    step = p.select(low_decides, bounds.low / float(lowest), bounds.high / float(highest))
    if range_given:
        wide = p.minimum(wide, p.select(low_decides, float(highest) * step, bounds.high))
        wide = p.maximum(wide, p.select(low_decides, bounds.low, float(lowest) * step))
    rounded = p.rint if round_mode == "HALF_TO_EVEN" else _round_half_up
    return p.cast(rounded(wide * p.minimum(from_low, from_high)) * step, x.dtype)


@op("QuantizeAndDequantize")
def quantize_and_dequantize_v1(
    x: Value,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    input_min: float,
    input_max: float,
) -> Value:
    low, high = p.constant(input_min, x.dtype), p.constant(input_max, x.dtype)
    return quantize_and_dequantize(
        x, low, high, signed_input=signed_input, num_bits=num_bits, range_given=range_given
    )


@op("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(
    x: Value,
    low: Value,
    high: Value,
    num_bits: Value,
    *,
    signed_input: bool,
    range_given: bool,
    narrow_range: bool,
    axis: int,
) -> Value:
    return quantize_and_dequantize(
        x,
        low,
        high,
        signed_input=signed_input,
        num_bits=static_int(num_bits, "num_bits"),
        range_given=range_given,
        narrow_range=narrow_range,
        axis=axis,
    )


@op("QuantizeAndDequantizeV4Grad")
def quantize_and_dequantize_grad(
    gradient: Value, x: Value, low: Value, high: Value, *, axis: int
) -> tuple[Value, Value, Value]:
    require(gradient.shape == x.shape, "gradient and input must be the same size")
    bounds = Range.along(x, axis, low, high)
    passes = (x >= bounds.low) & (x <= bounds.high)
    zeros = p.zeros(() if axis == -1 else low.shape, x.dtype)
    return gradient * p.cast(passes, x.dtype), zeros, zeros
