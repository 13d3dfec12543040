"""Elementwise ops of one tensor, and the gradient ops that go with them."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import is_float, limits
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.registry import op
from gpusess.primitives import Dtype, Value


def require_inexact(x: Value) -> None:
    require_supported(is_float(x.dtype) or x.dtype.kind == "c", f"the dtype {x.dtype} in this op")


def _inexact(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """The function for floats and complex numbers only, computed in 32 bits or more."""

    def apply(x: Value) -> Value:
        require_inexact(x)
        return p.cast(function(p.widen(x)), x.dtype)

    return apply


op("Sqrt")(_inexact(p.sqrt))
op("Rsqrt")(_inexact(lambda x: 1 / p.sqrt(x)))
op("Reciprocal", "Inv")(_inexact(lambda x: 1 / x))
op("Exp")(_inexact(p.exp))
op("Expm1")(_inexact(p.expm1))
op("Log")(_inexact(p.log))
op("Log1p")(_inexact(p.log1p))
op("Sigmoid")(_inexact(p.sigmoid))
op("Sin")(_inexact(p.sin))
op("Cos")(_inexact(p.cos))
op("Tan")(_inexact(p.tan))
op("Asin")(_inexact(p.arcsin))
op("Acos")(_inexact(p.arccos))
op("Atan")(_inexact(p.arctan))
op("Sinh")(_inexact(p.sinh))
op("Cosh")(_inexact(p.cosh))
op("Tanh")(_inexact(p.tanh))
op("Asinh")(_inexact(p.arcsinh))
op("Acosh")(_inexact(p.arccosh))
op("Atanh")(_inexact(p.arctanh))
op("Floor")(_inexact(p.floor))
op("Ceil")(_inexact(p.ceil))

op("Neg")(p.negative)
op("Abs", "ComplexAbs")(p.absolute)
op("Real")(p.real)
op("Imag")(p.imag)
op("Conj")(p.conj)
op("IsNan")(p.is_nan)
op("LogicalNot", "Invert")(p.invert)


@op("Square")
def square(x: Value) -> Value:
    return x * x


@op("Round", "Rint")
def round_half_to_even(x: Value) -> Value:
    return x if x.dtype.kind in "iu" else p.rint(x)


@op("Sign")
def sign(x: Value) -> Value:
    if x.dtype.kind == "c":
        length = p.absolute(x)
        unit = p.make_complex(p.real(x) / length, p.imag(x) / length)
        return p.select(p.equal(length, 0), 0, unit)
    if x.dtype.kind in "iu":
        return p.clip(x, -1 if x.dtype.kind == "i" else 0, 1)
    return p.select(x > 0, 1, p.select(x < 0, -1, x))


@op("Angle")
def angle(x: Value) -> Value:
    return p.arctan2(p.imag(x), p.real(x))


@op("IsInf")
def is_inf(x: Value) -> Value:
    return p.equal(p.absolute(x), np.inf)


@op("IsFinite")
def is_finite(x: Value) -> Value:
    return p.absolute(x) < np.inf


@op("PopulationCount")
def population_count(x: Value) -> Value:
    bits = p.cast(p.bitcast(x, f"u{x.dtype.itemsize}"), np.uint64)
    # Add neighbouring fields of 1, 2 and 4 bits; the product then sums the bytes into the top one.
    for width, mask in (1, 0x5555555555555555), (2, 0x3333333333333333), (4, 0x0F0F0F0F0F0F0F0F):
        bits = (bits & mask) + (p.right_shift(bits, width) & mask)
    return p.cast(p.right_shift(bits * 0x0101010101010101, 56), np.uint8)


@op("Cast")
def cast(x: Value, *, DstT: Dtype, Truncate: bool) -> Value:
    if x.dtype == DstT:
        return x
    require_supported("O" not in (x.dtype.kind, DstT.kind), "a Cast to or from strings")
    if Truncate and all(is_float(dtype) or dtype.kind == "c" for dtype in (x.dtype, DstT)):
        x = _truncate_mantissa(x, limits(DstT).nmant)
    return p.cast(x, DstT)


def _truncate_mantissa(x: Value, kept_bits: int) -> Value:
    if x.dtype.kind == "c":
        return p.make_complex(
            *(_truncate_mantissa(part(x), kept_bits) for part in (p.real, p.imag))
        )
    dropped_bits = limits(x.dtype).nmant - kept_bits
    if dropped_bits <= 0:
        return x
    bits = p.bitcast(x, f"i{x.dtype.itemsize}") & -(1 << dropped_bits)
    return p.select(p.is_nan(x), x, p.bitcast(bits, x.dtype))


def _gradient(formula: Callable[[Value, Value], Value]) -> Callable[[Value, Value], Value]:
    """An op that takes a function's result and the gradient by that result."""

    def apply(y: Value, dy: Value) -> Value:
        require(y.size == dy.size, f"Incompatible shapes: {list(y.shape)} vs. {list(dy.shape)}")
        return p.cast(formula(p.widen(y), p.reshape(p.widen(dy), y.shape)), y.dtype)

    return apply


def _gradient_with_pole(slope: Callable[[Value], Value]) -> Callable[[Value, Value], Value]:
    """A gradient of zero stays zero, even where the slope is infinite."""
    return _gradient(lambda y, dy: p.select(p.equal(dy, 0), 0, dy * slope(p.conj(y))))


op("TanhGrad")(_gradient(lambda y, dy: dy * (1 - y * y)))
op("SigmoidGrad")(_gradient(lambda y, dy: dy * y * (1 - y)))
op("ReciprocalGrad", "InvGrad")(_gradient_with_pole(lambda y: -y * y))
op("SqrtGrad")(_gradient_with_pole(lambda y: 0.5 / y))
op("RsqrtGrad")(_gradient_with_pole(lambda y: -0.5 * y * y * y))
