"""Elementwise ops of two or more tensors: arithmetic, comparison and selection."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import Any

from gpusess import primitives as p
from gpusess.dtypes import is_float
from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.registry import op
from gpusess.ops.resources import Composite
from gpusess.primitives import Shape, Value

op("Add", "AddV2")(p.add)
op("Sub")(p.subtract)
op("Mul")(p.multiply)
op("Maximum")(p.maximum)
op("Minimum")(p.minimum)
op("Atan2")(p.arctan2)
op("NextAfter")(p.nextafter)
op("Complex")(p.make_complex)
op("LogicalAnd", "BitwiseAnd")(p.bitwise_and)
op("LogicalOr", "BitwiseOr")(p.bitwise_or)
op("BitwiseXor")(p.bitwise_xor)
op("LeftShift")(p.left_shift)
op("RightShift")(p.right_shift)
op("Less")(p.less)
op("LessEqual")(p.less_equal)
op("Greater")(lambda x, y: x > y)
op("GreaterEqual")(lambda x, y: x >= y)
op("SelectV2")(p.select)


def _require_same_shape(x: Value, y: Value) -> None:
    require(
        x.shape == y.shape,
        f"the inputs must have the same shape, got {list(x.shape)} and {list(y.shape)}",
    )


def _check_divisor(x: Value, y: Value) -> None:
    if y.dtype.kind in "iu" and x.size:
        effects.check(p.not_equal(y, 0), "Integer division by zero")


@op("Div", "RealDiv")
def divide(x: Value, y: Value) -> Value:
    _check_divisor(x, y)
    return x / y


@op("TruncateDiv")
def truncate_div(x: Value, y: Value) -> Value:
    quotient = divide(x, y)
    if not is_float(x.dtype):
        return quotient
    return p.select(quotient < 0, p.ceil(quotient), p.floor(quotient))


@op("Mod", "TruncateMod")
def truncate_mod(x: Value, y: Value) -> Value:
    _check_divisor(x, y)
    return p.fmod(x, y)


def _opposes(remainder: Value, divisor: Value) -> Value:
    """Where truncating and flooring division differ."""
    return p.select(divisor < 0, remainder > 0, remainder < 0)


@op("FloorDiv")
def floor_div(x: Value, y: Value) -> Value:
    quotient = divide(x, y)
    if x.dtype.kind == "i":
        return quotient - p.cast(_opposes(x - quotient * y, y), x.dtype)
    return quotient if x.dtype.kind == "u" else p.floor(quotient)


@op("FloorMod")
def floor_mod(x: Value, y: Value) -> Value:
    remainder = truncate_mod(x, y)
    if x.dtype.kind == "u":
        return remainder
    return p.select(_opposes(remainder, y), remainder + y, remainder)


def _zero_where_zero(operand: Value, result: Value) -> Value:
    return p.select(p.equal(operand, 0), 0, result)


op("DivNoNan")(lambda x, y: _zero_where_zero(y, x / y))
op("MulNoNan")(lambda x, y: _zero_where_zero(y, x * y))
op("Xdivy")(lambda x, y: _zero_where_zero(x, x / y))
op("Xlogy")(lambda x, y: _zero_where_zero(x, x * p.log(y)))
op("Xlog1py")(lambda x, y: _zero_where_zero(x, x * p.log1p(y)))


@op("SquaredDifference")
def squared_difference(x: Value, y: Value) -> Value:
    difference = x - y
    return p.conj(difference) * difference


# A general power costs a logarithm and an exponential. TensorFlow's optimizer replaces these too.
_CHEAP_POWERS: dict[float, Callable[[Value], Value]] = {
    1: lambda x: x,
    2: lambda x: x * x,
    3: lambda x: x * x * x,
    0.5: p.sqrt,
    -0.5: lambda x: 1 / p.sqrt(x),
    -1: lambda x: 1 / x,
}


@op("Pow")
def power(x: Value, y: Value) -> Value:
    if y.dtype.kind == "i" and x.size:
        effects.check(y >= 0, "Integers to negative integer powers are not allowed")
        y = p.maximum(y, 0)  # The power is computed before a failed check is noticed.
    if is_float(x.dtype) and y.is_constant and y.size == 1 and y.ndim <= x.ndim:
        cheap = _CHEAP_POWERS.get(float(y.array.item()))
        if cheap:
            return p.cast(cheap(p.widen(x)), x.dtype)
    return p.power(x, y)


def _can_broadcast(first: Shape, second: Shape) -> bool:
    pairs = zip(reversed(first), reversed(second), strict=False)
    return all(a == b or 1 in (a, b) for a, b in pairs)


@op("Equal")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    if incompatible_shape_error or _can_broadcast(x.shape, y.shape):
        return p.equal(x, y)
    return p.constant(False)


@op("NotEqual")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool) -> Value:
    if incompatible_shape_error or _can_broadcast(x.shape, y.shape):
        return p.not_equal(x, y)
    return p.constant(True)


@op("ApproximateEqual")
def approximate_equal(x: Value, y: Value, *, tolerance: float) -> Value:
    _require_same_shape(x, y)
    return p.absolute(x - y) <= tolerance


@op("Select")
def select(condition: Value, x: Value, y: Value) -> Value:
    """Unlike SelectV2, this does not broadcast, and a vector condition picks rows."""
    _require_same_shape(x, y)
    require(
        condition.shape in ((), x.shape[:1], x.shape),
        f"the condition must be a scalar, have one entry per row, or have the inputs' shape "
        f"{list(x.shape)}, got {list(condition.shape)}",
    )
    aligned = p.reshape(condition, condition.shape + (1,) * (x.ndim - condition.ndim))
    return p.select(aligned, x, y)


@op("ClipByValue")
def clip_by_value(x: Value, low: Value, high: Value) -> Value:
    require(
        {low.shape, high.shape} <= {(), x.shape},
        f"each bound must be a scalar or have the shape {list(x.shape)}, "
        f"got {list(low.shape)} and {list(high.shape)}",
    )
    if x.dtype.kind == "c":
        parts = [clip_by_value(part(x), part(low), part(high)) for part in (p.real, p.imag)]
        return p.make_complex(*parts)
    return p.maximum(p.minimum(x, high), low)


@op("AddN", "AccumulateNV2")
def add_n(terms: list[Any]) -> Any:
    if isinstance(terms[0], Composite):
        return functools.reduce(operator.add, terms)
    for term in terms:
        _require_same_shape(terms[0], term)
    return p.cast(functools.reduce(p.add, map(p.widen, terms)), terms[0].dtype)
