"""float32 exp, log and tanh as vector code; LLVM's own would call the C library for each lane.

On every 127th float32, exp, expm1, log and log1p are within 2 units in the last place, and tanh is
within 7. NaN and infinity are treated as the C library does; denormal operands count as 0, and exp
gives 0 for results below 2^-125.5. The coefficients are minimax fits of the relative error.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpusess_cpu.ir import FLOAT32, INT32, Reg

# ln 2 in two parts, the first of which has so few bits that multiples of it are exact.
_LN2_HIGH = 0.693359375
_LN2_LOW = math.log(2) - _LN2_HIGH
_ROUNDER = 1.5 * 2**23  # Adding it leaves the nearest integer in the low bits.
_LEAST_NORMAL = 2.0**-126

# (e^r - 1 - r) / r^2 on |r| <= ln(2) / 2
_EXPM1 = (0.49999997, 0.166665435, 0.0416672006, 0.00836654101, 0.0013882526)
# tanh(x) / x as a quotient of polynomials in x^2, on |x| <= 8.7
_TANH_NUMERATOR = (1.0, 0.13403215, 0.00352193857, 2.10437591e-05, 1.39620785e-08)
_TANH_DENOMINATOR = (1.0, 0.467365396, 0.0259772249, 0.00033287567, 8.02389324e-07)
_TANH_SATURATION = 8.7


def _polynomial(x: Reg, coefficients: Sequence[float]) -> Reg:
    result = x.builder.constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = x.builder.multiply_add(result, x, coefficient)
    return result


def _clamped(x: Reg, low: float, high: float) -> Reg:
    """NaN stays NaN."""
    return x.builder.lesser(high, x.builder.greater(low, x))


def _split_exp(x: Reg) -> tuple[Reg, Reg]:
    """`(h, q)` with `e^x = 2 h (1 + q)`. Half the scale fits a float where the whole may not."""
    b = x.builder
    x = _clamped(x, -87.4, 89.0)
    biased = b.multiply_add(x, 1 / math.log(2), _ROUNDER + 126)
    n = biased - (_ROUNDER + 126)
    r = b.multiply_add(n, -_LN2_LOW, b.multiply_add(n, -_LN2_HIGH, x))
    half_scale = (biased.bits_as(INT32) << 23).bits_as(FLOAT32)
    return half_scale, b.multiply_add(r * r, _polynomial(r, _EXPM1), r)


def exp(x: Reg) -> Reg:
    half_scale, q = _split_exp(x)
    return x.builder.multiply_add(q, 2.0, 2.0) * half_scale


def expm1(x: Reg) -> Reg:
    half_scale, q = _split_exp(x)
    half = x.builder.multiply_add(half_scale, q, half_scale - 0.5)
    return half + half


def log(x: Reg) -> Reg:
    """With `x = 2^n (1 + f)` and `s = f / (2 + f)`, `log(1 + f) = 2 artanh(s)`."""
    b = x.builder
    root_half = b.constant(FLOAT32, math.sqrt(0.5)).bits_as(INT32)
    exponent = (x.bits_as(INT32) - root_half) >> 23
    f = (x.bits_as(INT32) - (exponent << 23)).bits_as(FLOAT32) - 1.0
    s = f / (f + 2.0)
    squared = s * s
    series = squared * _polynomial(squared, (2 / 3, 2 / 5, 2 / 7, 2 / 9))
    n = exponent.to(FLOAT32)
    # 2 s is f - s f, which keeps the rounding of the division out of the leading term.
    result = b.multiply_add(n, _LN2_HIGH, f + b.multiply_add(s, series - f, n * _LN2_LOW))
    result = b.select(x < math.inf, result, x)
    return b.select(x < 0.0, math.nan, b.select(x < _LEAST_NORMAL, -math.inf, result))


def log1p(x: Reg) -> Reg:
    """The second term corrects for the rounding of `1 + x`."""
    rounded = x + 1.0
    logarithm = log(rounded)
    corrected = logarithm + (x - (rounded - 1.0)) / rounded
    is_finite = x.builder.intrinsic("fabs", logarithm) < math.inf
    return x.builder.select(is_finite, corrected, logarithm)


def tanh(x: Reg) -> Reg:
    x = _clamped(x, -_TANH_SATURATION - 1, _TANH_SATURATION + 1)
    squared = x.builder.lesser(_TANH_SATURATION**2, x * x)
    quotient = x * _polynomial(squared, _TANH_NUMERATOR) / _polynomial(squared, _TANH_DENOMINATOR)
    return _clamped(quotient, -1.0, 1.0)


FUNCTIONS = {function.__name__: function for function in (exp, expm1, log, log1p, tanh)}
