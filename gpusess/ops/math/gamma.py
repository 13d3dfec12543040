"""The gamma function's logarithm and its derivatives, and the Hurwitz zeta function.

Each moves its argument up by a recurrence until an asymptotic series is exact in float64.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from gpusess import primitives as p
from gpusess.ops.math.error_function import polynomial
from gpusess.ops.registry import op
from gpusess.primitives import Value

_STEPS = 10
# B2, B4, B6, ..., with their indices.
_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}


def _is_integer(x: Value) -> Value:
    return p.equal(x, p.floor(x))


def _is_pole(x: Value) -> Value:
    return (x <= 0) & _is_integer(x)


def _half_turns(x: Value) -> Value:
    """`pi * x` up to a multiple of pi, without the error that a large x would bring."""
    return math.pi * (x - p.rint(x))


@op("Lgamma")
def lgamma(x: Value) -> Value:
    wide = p.cast(x, np.float64)
    z = p.select(wide < 0, 1 - wide, wide)
    is_small = z < _STEPS
    skipped = functools.reduce(p.multiply, (z + k for k in range(_STEPS)))
    far = p.select(is_small, z + _STEPS, z)
    series = polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (far * far)) / far
    stirling = (far - 0.5) * (p.log(far) - 1) + (math.log(2 * math.pi) - 1) / 2 + series
    result = stirling - p.log(p.select(is_small, skipped, 1))
    reflected = math.log(math.pi) - p.log(p.absolute(p.sin(_half_turns(wide)))) - result
    result = p.select(_is_pole(wide), np.inf, p.select(wide < 0, reflected, result))
    return p.cast(p.select(p.equal(wide, 1) | p.equal(wide, 2), 0, result), x.dtype)


@op("Digamma")
def digamma(x: Value) -> Value:
    wide = p.cast(x, np.float64)
    z = p.select(wide < 0, 1 - wide, wide)
    skipped = functools.reduce(p.add, (1 / (z + k) for k in range(_STEPS)))
    far = z + _STEPS
    series = polynomial([0, *(b / n for n, b in _BERNOULLI.items())], 1 / (far * far))
    result = p.log(far) - 0.5 / far - series - skipped
    result = p.select(wide < 0, result - math.pi / p.tan(_half_turns(wide)), result)
    return p.cast(p.select(_is_pole(wide) & (wide < 0), np.nan, result), x.dtype)


def _zeta_of_positive(s: Value, q: Value) -> Value:
    """The sum of `(q + k) ** -s` over k >= 0, with the Euler-Maclaurin formula for its tail."""
    leading = p.power(p.expand_dims(q, -1) + np.arange(_STEPS), -p.expand_dims(s, -1))
    far = q + _STEPS
    factor, derivative = far / (s - 1) + 0.5, s / far
    for n, bernoulli in _BERNOULLI.items():
        factor = factor + derivative * (bernoulli / math.factorial(n))
        derivative = derivative * ((s + (n - 1)) * (s + n) / (far * far))
    term = p.power(far, -s)
    return p.reduce("sum", leading, [-1]) + p.select(p.equal(term, 0), 0, term * factor)


@op("Zeta")
def zeta(x: Value, q: Value) -> Value:
    s, q = p.cast(x, np.float64), p.cast(q, np.float64)
    is_even = _is_integer(s / 2)
    # The terms with a negative base are, up to their sign, the difference of two other such sums.
    fraction = q - p.floor(q)
    negative_part = _zeta_of_positive(s, 1 - fraction) - _zeta_of_positive(s, 1 - q)
    result = _zeta_of_positive(s, p.select(q < 0, fraction, q))
    result = p.select(q < 0, result + p.select(is_even, negative_part, -negative_part), result)
    result = p.select(_is_pole(q), np.inf, result)
    is_undefined = (s < 1) | ((q <= 0) & ~_is_integer(s)) | (_is_pole(q) & ~is_even)
    return p.cast(p.select(p.equal(s, 1), np.inf, p.select(is_undefined, np.nan, result)), x.dtype)


@op("Polygamma")
def polygamma(order: Value, x: Value) -> Value:
    n, wide = p.cast(order, np.float64), p.cast(x, np.float64)
    size = p.exp(lgamma(n + 1)) * zeta(n + 1, wide)
    result = p.select(p.equal(n, 0), digamma(wide), p.select(_is_integer(n / 2), -size, size))
    is_defined = _is_integer(n) & p.select(p.equal(wide, 0), n > 0, n >= 0)
    return p.cast(p.select(is_defined, result, np.nan), x.dtype)
