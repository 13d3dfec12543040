"""Special functions that are defined by integrals, and need as many terms as the data asks for."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require
from gpusess.ops.math import gamma
from gpusess.ops.math.series import (
    COMPLEX_STEP,
    add_up,
    continued_fraction,
    gaussian_integral,
    in_float64,
    terms,
)
from gpusess.ops.registry import host_op
from gpusess.primitives import Array


def _lgamma(x: Array) -> Array:
    return gamma.lgamma(p.constant(x)).array


def _gamma_tail(a: Array, x: Array) -> tuple[Array, Array]:
    """The incomplete gamma integral over `x**a exp(-x)`, and where that is the upper one.

    The series for the lower integral converges fast below a + 1; the upper one's fraction, above.
    """
    is_upper = x > a.real + 1
    below, above = np.where(is_upper, np.nan, x), np.where(is_upper, x, np.nan)
    lower = add_up(terms(1 / a + 0 * below, lambda k: below / (a + k)))
    upper = 1 / continued_fraction(above + 1 - a, lambda k: (k * (a - k), above + 2 * k + 1 - a))
    return np.where(is_upper, upper, lower), is_upper


def _gamma_prefactor(a: Array, x: Array) -> Array:
    logarithm: Array = a * np.log(x) - x - _lgamma(a)
    return np.where(x == np.inf, 0, np.exp(logarithm))


def _in_gamma_domain(a: Array, x: Array, result: Array) -> Array:
    return np.where((a > 0) & (x >= 0), result, np.nan)


def _incomplete_gamma(wants_upper: bool) -> Callable[[Array, Array], Array]:
    def apply(a: Array, x: Array) -> Array:
        tail, is_upper = _gamma_tail(a, x)
        share = np.where(x == np.inf, 0, tail * _gamma_prefactor(a, x))
        result = _in_gamma_domain(a, x, np.where(is_upper == wants_upper, share, 1 - share))
        return result if wants_upper else np.where(x == 0, 0, result)

    return apply


def _slope_over_prefactor(a: Array, x: Array) -> Array:
    """The derivative of Igamma by a, over `_gamma_prefactor`."""
    tail, is_upper = _gamma_tail(a + 1j * COMPLEX_STEP, x)
    slope = tail.real * (np.log(x) - gamma.digamma(p.constant(a)).array) + tail.imag / COMPLEX_STEP
    return _in_gamma_domain(a, x, np.select([x == np.inf, is_upper], [0, -slope], slope))


host_op("Igamma")(in_float64(_incomplete_gamma(wants_upper=False)))
host_op("Igammac")(in_float64(_incomplete_gamma(wants_upper=True)))


@host_op("IgammaGradA")
@in_float64
def igamma_grad_a(a: Array, x: Array) -> Array:
    return np.where(x == 0, 0, _slope_over_prefactor(a, x) * _gamma_prefactor(a, x))


@host_op("RandomGammaGrad")
@in_float64
def random_gamma_grad(alpha: Array, sample: Array) -> Array:
    """How a sample moves with alpha while its quantile stays."""
    return np.where(sample == 0, 0, -sample * _slope_over_prefactor(alpha, sample))


@in_float64
def _incomplete_beta(a: Array, b: Array, x: Array) -> Array:
    is_undefined = (a < 0) | (b < 0) | ((a == 0) & (b == 0)) | (x < 0) | (x > 1)
    # An exponent of zero puts all the mass at one end.
    edges = [is_undefined, a == 0, b == 0, x == 0, x == 1]
    x = np.where(np.any(edges, axis=0), np.nan, x)
    log_beta = _lgamma(a) + _lgamma(b) - _lgamma(a + b)
    prefactor = np.exp(a * np.log(x) + b * np.log1p(-x) - log_beta)
    # The fraction converges fast on the near side of the mode; the far side follows by symmetry.
    is_mirrored = x > (a + 1) / (a + b + 2)
    a, b, x = np.where(is_mirrored, [b, a, 1 - x], [a, b, x])

    def level(k: int) -> tuple[Array, float]:
        m = k // 2
        factor = -(a + m) * (a + b + m) if k % 2 else m * (b - m)
        return factor * x / ((a + k - 1) * (a + k)), 1.0

    share = prefactor / (a * continued_fraction(np.ones_like(x), level))
    return np.select(edges, [np.nan, 1, 0, 0, 1], np.where(is_mirrored, 1 - share, share))


@host_op("Betainc")
def betainc(a: Array, b: Array, x: Array) -> Array:
    shapes = [list(operand.shape) for operand in (a, b, x)]
    require(
        len({a.shape, b.shape, x.shape} - {()}) <= 1,
        f"a, b and x must be scalars or have one shape, got {shapes}",
    )
    return _incomplete_beta(a, b, x)


def _integral_of_gaussian(c: complex, x: Array) -> Array:
    """The integral of `exp(c t²)` from 0 to x, by its power series."""
    return add_up(terms(x, lambda k: c * x * x * (2 * k - 1) / (k * (2 * k + 1))))


@host_op("Dawsn")
@in_float64
def dawsn(x: Array) -> Array:
    series_end = 6.5
    near = np.exp(-x * x) * _integral_of_gaussian(1, np.clip(x, -series_end, series_end))
    far = add_up(terms(0.5 / x, lambda k: (k - 0.5) / (x * x)), most_terms=40)
    return np.where(abs(x) < series_end, near, far)


def _fresnel(x: Array) -> Array:
    """`C + iS`. Far from zero, it is the limit less an integral like that of erfc."""
    series_end = 1.5
    near = _integral_of_gaussian(0.5j * np.pi, np.clip(x, -series_end, series_end))
    phase = np.pi / 2 * x * x
    tail = gaussian_integral(lambda u: 1 / (1 + 1j * u / phase)) * np.exp(1j * phase) / (np.pi * x)
    far = np.sign(x) * (0.5 + 0.5j) - 1j * np.where(np.isinf(phase), 0, tail)
    return np.where(abs(x) < series_end, near, far)


host_op("FresnelCos")(in_float64(lambda x: _fresnel(x).real))
host_op("FresnelSin")(in_float64(lambda x: _fresnel(x).imag))


@host_op("Expint")
@in_float64
def expint(x: Array) -> Array:
    """The exponential integral Ei, which TensorFlow defines only for x >= 0."""
    series_end = 40
    small = np.clip(x, 0, series_end)
    near = np.euler_gamma + np.log(x) + add_up(terms(small, lambda k: small * k / (k + 1) ** 2))
    far = np.exp(x) * add_up(terms(1 / x, lambda k: k / x), most_terms=series_end)
    return np.where(x < series_end, near, far)


@host_op("Spence")
@in_float64
def spence(x: Array) -> Array:
    """The dilogarithm of 1 - x. Inversion and reflection bring its argument into [0, 1/2]."""
    inside = np.where(x > 1, 1 / x, np.where(x < 0, np.nan, x))
    z = np.minimum(inside, 1 - inside)
    series = add_up(terms(z, lambda k: z * (k / (k + 1)) ** 2))
    reflected = np.pi**2 / 6 - np.where(z == 0, 0, np.log(z) * np.log1p(-z)) - series
    result = np.where(inside < 0.5, reflected, series)
    return np.where(x > 1, -result - np.log(x) ** 2 / 2, result)
