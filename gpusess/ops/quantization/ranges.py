"""Conversions between floats and the integer codes of a range `[low, high]`.

A result is an integer, so a last bit decides it. Each formula therefore has the precision and the
order of operations that TensorFlow uses, which differ between whole tensors and single values.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from gpusess import primitives as p
from gpusess.ops.arguments import require
from gpusess.primitives import Dtype, Value

_LARGEST_FLOAT_IN_INT32 = 2147483520.0


def limits(dtype: DTypeLike) -> tuple[int, int]:
    info = np.iinfo(np.dtype(dtype).str)
    return info.min, info.max


def _steps(dtype: DTypeLike) -> float:
    lowest, highest = limits(dtype)
    return float(highest - lowest)


def single(x: Value) -> Value:
    return p.cast(x, np.float32)


def double(x: Value) -> Value:
    return p.cast(x, np.float64)


def round_half_away(x: Value) -> Value:
    nearest = p.rint(x)
    return p.select(p.equal(p.absolute(x - nearest), 0.5), x + p.clip(x, -0.5, 0.5), nearest)


def saturate(codes: Value, dtype: Dtype) -> Value:
    """Whole numbers, held as float32, as the nearest that an integer dtype has."""
    lowest, highest = limits(dtype)
    return p.cast(p.clip(codes, lowest, min(highest, _LARGEST_FLOAT_IN_INT32)), dtype)


class Range(NamedTuple):
    """The floats for the least and the greatest code. Zero falls on a code exactly."""

    low: Value
    high: Value

    @classmethod
    def of(cls, low: Value, high: Value) -> Range:
        """From an op's inputs."""
        require(
            low.size == high.size == 1,
            f"the bounds of a range must be scalars, got {list(low.shape)} and {list(high.shape)}",
        )
        return cls(p.reshape(low, ()), p.reshape(high, ()))

    @classmethod
    def along(cls, x: Value, axis: int, low: Value, high: Value) -> Range:
        """One range for each slice along an axis, or for all of `x` if the axis is -1."""
        if axis == -1:
            return cls.of(low, high)
        require(0 <= axis < x.ndim, f"axis {axis} is out of range for shape {list(x.shape)}")
        require(
            low.shape == high.shape == (x.shape[axis],),
            f"the bounds must have {x.shape[axis]} elements each, "
            f"got shapes {list(low.shape)} and {list(high.shape)}",
        )
        shape = low.shape + (1,) * (x.ndim - 1 - axis)
        return cls(p.reshape(low, shape), p.reshape(high, shape))

    @property
    def width(self) -> Value:
        return self.high - self.low

    @property
    def magnitude(self) -> Value:
        return p.maximum(p.absolute(self.low), p.absolute(self.high))

    def step(self, dtype: DTypeLike) -> Value:
        return single(double(self.width) / _steps(dtype))

    def quantize(self, x: Value, dtype: Dtype) -> Value:
        scale = p.select(p.equal(self.width, 0), 0, single(_steps(dtype) / double(self.width)))
        offset = round_half_away(self.low * scale) - limits(dtype)[0]
        return saturate(round_half_away(x * scale) - offset, dtype)

    def dequantize(self, codes: Value) -> Value:
        step = self.step(codes.dtype)
        return (self._rounded_low(step) - limits(codes.dtype)[0] * step) + single(codes) * step

    def _rounded_low(self, step: Value) -> Value:
        # Real models have ranges so narrow that the step is a denormal, or is flushed to zero.
        is_empty = p.absolute(step) < np.finfo(np.float32).tiny
        return p.select(is_empty, self.low, round_half_away(self.low / step) * step)

    def _width_with_last_step(self, dtype: DTypeLike) -> Value:
        return double(self.width) * ((_steps(dtype) + 1) / _steps(dtype))

    def unclamped_code(self, x: Value | float, dtype: DTypeLike) -> Value:
        """The int64 code of a float, worked out in double precision."""
        value = double(x) if isinstance(x, Value) else p.constant(x, np.float64)
        scale = (_steps(dtype) + 1) / self._width_with_last_step(dtype)
        above_low = round_half_away(value * scale) - round_half_away(double(self.low) * scale)
        return p.cast(p.select(p.equal(self.width, 0), 0, above_low), np.int64) + limits(dtype)[0]

    def code(self, x: Value | float, dtype: DTypeLike) -> Value:
        return p.cast(p.clip(self.unclamped_code(x, dtype), *limits(dtype)), dtype)

    def value(self, codes: Value) -> Value:
        """The float of a code, worked out in double precision."""
        step = self._width_with_last_step(codes.dtype) / (_steps(codes.dtype) + 1)
        above_low = (double(codes) - limits(codes.dtype)[0]) * step
        return single(double(self._rounded_low(single(step))) + above_low)


def symmetric_scales(bounds: Range, lowest: int, highest: int) -> tuple[Value, Value]:
    """For each bound, the factor that takes it to its code, if the two have the same sign."""
    unlimited = np.finfo(bounds.low.dtype).max
    from_low, from_high = (
        p.select(float(code) * bound > 0, float(code) / bound, unlimited)
        for code, bound in ((lowest, bounds.low), (highest, bounds.high))
    )
    return from_low, from_high
