"""Bessel functions of order 0 and 1: a power series near zero, and Hankel's integral beyond."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator

import numpy as np

from gpusess.ops.math.series import add_up, gaussian_integral, in_float64, terms
from gpusess.ops.registry import host_op
from gpusess.primitives import Array

_SERIES_END = 2.0
# For I, the series does not cancel, and the integral must end before its singularity at s² = 2x.
_SERIES_END_OF_I = 25.0


def _series(order: int, sign: int, x: Array) -> Iterator[Array]:
    """The terms of J for a sign of -1, and of I for +1."""
    return terms((x / 2) ** order, lambda k: sign * x * x / (4 * k * (k + order)))


def _logarithmic_series(order: int, sign: int, x: Array) -> Array:
    """What Y (sign -1) and K (sign +1) are near zero, apart from a factor and a pole."""
    harmonic_pairs = itertools.accumulate(
        (1 / k + 1 / (k + order) for k in itertools.count(1)), initial=float(order)
    )
    weighted = map(np.multiply, harmonic_pairs, _series(order, sign, x))
    first = next(weighted)  # It is zero for order 0, which must not end the sum.
    plain = add_up(_series(order, sign, x))
    return np.asarray(
        (np.log(x / 2) + np.euler_gamma) * plain - add_up(weighted, 20) / 2 - first / 2
    )


def _hankel_integral(order: int, z: Array) -> Array:
    """`K(z) exp(z) sqrt(2z / pi)`, which tends to 1 for a large z."""
    return gaussian_integral(lambda u: (2 * u) ** order * (1 + u / 2 / z) ** (order - 0.5))


def _j_and_y(order: int, x: Array) -> Array:
    """`J + iY` for a large x."""
    phase = np.exp(1j * x) * np.exp(-1j * np.pi * (order / 2 + 0.25))
    return np.asarray(np.sqrt(2 / np.pi / x) * phase * _hankel_integral(order, -1j * x))


def _with_parity(order: int, x: Array, of_magnitude: Array) -> Array:
    return np.asarray(np.sign(x) * of_magnitude if order else of_magnitude)


def bessel_j(order: int, x: Array) -> Array:
    size = abs(x)
    near = add_up(_series(order, -1, np.minimum(size, _SERIES_END)))
    return _with_parity(order, x, np.where(size < _SERIES_END, near, _j_and_y(order, size).real))


def bessel_y(order: int, x: Array) -> Array:
    near = 2 / np.pi * (_logarithmic_series(order, -1, np.minimum(x, _SERIES_END)) - order / x)
    return np.select([x <= 0, x < _SERIES_END], [-np.inf, near], _j_and_y(order, x).imag)


def scaled_bessel_i(order: int, x: Array) -> Array:
    size = abs(x)
    near = add_up(_series(order, 1, np.minimum(size, _SERIES_END_OF_I))) * np.exp(-size)
    far = _hankel_integral(order, -size) / np.sqrt(2 * np.pi * size)
    return _with_parity(order, x, np.where(size < _SERIES_END_OF_I, near, far))


def scaled_bessel_k(order: int, x: Array) -> Array:
    series = _logarithmic_series(order, 1, np.minimum(x, _SERIES_END))
    near = (series + 1 / x if order else -series) * np.exp(x)
    far = _hankel_integral(order, x) * np.sqrt(np.pi / 2 / x)
    return np.select([x <= 0, x < _SERIES_END], [np.inf, near], far)


def bessel_i(order: int, x: Array) -> Array:
    return np.asarray(scaled_bessel_i(order, x) * np.exp(abs(x)))


def bessel_k(order: int, x: Array) -> Array:
    return np.asarray(scaled_bessel_k(order, x) * np.exp(-x))


for _name, _function in {
    "BesselJ{}": bessel_j,
    "BesselY{}": bessel_y,
    "BesselI{}": bessel_i,
    "BesselK{}": bessel_k,
    "BesselI{}e": scaled_bessel_i,
    "BesselK{}e": scaled_bessel_k,
}.items():
    for _order in 0, 1:
        host_op(_name.format(_order))(in_float64(functools.partial(_function, _order)))
