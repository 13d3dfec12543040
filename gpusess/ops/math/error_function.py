"""The error function, its complement and their inverses, in primitives that compile."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops.registry import op
from gpusess.primitives import Dtype, Value

_SLOPE_AT_ZERO = 2 / math.sqrt(math.pi)

# erf(x) / x as a ratio of polynomials in x², fitted for the least relative error (2e-8) up to the
# point where erf rounds to 1 in float32.
_SATURATION = 3.92
_NUMERATOR = (1.1283791, 0.19040696, 0.052748792, 0.0037656394, 0.00028488343, 2.0500863e-06)
_DENOMINATOR = (1.0, 0.5020765, 0.11410932, 0.014969261, 0.0011625413, 3.809174e-05)

# erf(x) / x as a Taylor series in x², which float64 uses below _SERIES_END.
_SERIES = [_SLOPE_AT_ZERO * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(13)]
_SERIES_END = 0.5


def polynomial(coefficients: Sequence[float], x: Value) -> Value:
    """By Horner's rule. The constant term comes first."""
    total = p.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


@functools.cache
def _tail_coefficients(dtype: Dtype) -> list[float]:
    """`(x + 2) exp(x²) erfc(x)` is so smooth in `u = (x - 2) / (x + 2)` that few terms fit it."""

    def tail(u: float) -> float:
        x = 2 * (1 + u) / (1 - u)
        if x < 4:
            return (x + 2) * math.exp(x * x) * math.erfc(x)
        # Laplace's continued fraction, where exp would magnify the rounding of x².
        denominator = functools.reduce(lambda rest, k: x + k / 2 / rest, range(40, 0, -1), x)
        return (x + 2) / math.sqrt(math.pi) / denominator

    chebyshev = np.polynomial.chebyshev
    degree = 25 if dtype == np.float64 else 10
    nodes = chebyshev.chebpts1(degree + 1)
    return list(chebyshev.cheb2poly(chebyshev.chebfit(nodes, list(map(tail, nodes)), degree)))


def _scaled_erfc(x: Value) -> Value:
    """`exp(x²) erfc(x)`, for x >= 0."""
    inverse = 1 / (x + 2)
    return polynomial(_tail_coefficients(x.dtype), 1 - 4 * inverse) * inverse


@op("Erfc")
def erfc(x: Value) -> Value:
    wide = p.widen(x)
    tail = p.exp(-(wide * wide)) * _scaled_erfc(p.absolute(wide))
    return p.cast(p.select(wide > 0, tail, p.select(wide < 0, 2 - tail, 1 + wide)), x.dtype)


@op("Erf")
def erf(x: Value) -> Value:
    if x.dtype == np.float64:
        far = 1 - erfc(p.absolute(x))
        near = x * polynomial(_SERIES, x * x)
        return p.select(p.absolute(x) < _SERIES_END, near, p.select(x < 0, -far, far))
    wide = p.widen(x)
    square = p.minimum(wide * wide, _SATURATION**2)
    ratio = polynomial(_NUMERATOR, square) / polynomial(_DENOMINATOR, square)
    return p.cast(p.clip(wide * ratio, -1, 1), x.dtype)


def _invert_log_erfc(target: Value) -> Value:
    """The x >= 0 with `log(erfc(x)) = target`. The logarithm keeps both ends precise."""
    # Winitzki's approximation is within 0.2%, and each of Newton's steps squares the error.
    depth = p.maximum(-target - p.log1p(-p.expm1(target)), 0)
    shift = 2 / (math.pi * 0.147) - depth / 2
    x = p.sqrt(p.sqrt(shift * shift + depth / 0.147) - shift)
    for _ in range(3):
        scaled = _scaled_erfc(x)
        near = p.log1p(-x * polynomial(_SERIES, x * x))
        reached = p.select(x < _SERIES_END, near, p.log(scaled) - x * x)
        x = x + (reached - target) * scaled / _SLOPE_AT_ZERO
    return p.select(p.equal(target, -np.inf), np.inf, x)


@op("Erfinv")
def erfinv(y: Value) -> Value:
    wide = p.cast(y, np.float64)
    x = _invert_log_erfc(p.log1p(-p.absolute(wide)))
    return p.cast(p.select(wide < 0, -x, x), y.dtype)


@op("Ndtri")
def ndtri(probability: Value) -> Value:
    """The quantile of the standard normal distribution."""
    wide = p.cast(probability, np.float64)
    x = math.sqrt(2) * _invert_log_erfc(p.log(2 * p.minimum(wide, 1 - wide)))
    return p.cast(p.select(wide < 0.5, -x, x), probability.dtype)
