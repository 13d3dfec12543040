"""Tools for the special functions that run on the host, in float64."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.primitives import Array

_PRECISION = np.finfo(np.float64).eps
_MOST_TERMS = 2000

# An imaginary step this small leaves the real part alone and carries the derivative along.
COMPLEX_STEP = 1e-30


def in_float64(function: Callable[..., Array]) -> Callable[..., Array]:
    """A host op from a function of float64 vectors of one length."""

    def apply(*inputs: Array) -> Array:
        shape = p.broadcast_shapes(*(x.shape for x in inputs))
        vectors = [np.broadcast_to(x, shape).astype(np.float64).reshape(-1) for x in inputs]
        with np.errstate(all="ignore"):
            return function(*vectors).astype(inputs[0].dtype).reshape(shape)

    return apply


def terms(first: Array, ratio: Callable[[int], Array]) -> Iterator[Array]:
    """The endless sequence in which term k is the one before times `ratio(k)`."""
    return itertools.accumulate(map(ratio, itertools.count(1)), np.multiply, initial=first)


def add_up(series: Iterable[Array], most_terms: int = _MOST_TERMS) -> Array:
    """The sum, up to the first term that changes no element."""
    total: Any = 0
    for term in itertools.islice(series, most_terms):
        total = total + term
        if not np.any(abs(term) > _PRECISION / 4 * abs(total)):
            break
    return np.asarray(total)


def continued_fraction(first: Array, level: Callable[[int], tuple[Any, Any]]) -> Array:
    """`first + a1 / (b1 + a2 / (b2 + ...))` by Lentz's method, where `level(k)` is `(ak, bk)`.

    An imaginary part is taken for a derivative times COMPLEX_STEP, and has to settle too.
    """
    result, upper, lower = first, first, np.zeros_like(first)
    is_open = np.ones(first.shape, bool)
    for numerator, denominator in map(level, range(1, _MOST_TERMS)):
        upper = denominator + numerator / upper
        lower = 1 / (denominator + numerator * lower)
        result = np.where(is_open, result * upper * lower, result)
        change = upper * lower - 1
        is_open &= abs(change.real) + abs(change.imag) / COMPLEX_STEP > 2 * _PRECISION
        if not is_open.any():
            break
    return result


def gaussian_integral(function: Callable[[float], Array]) -> Array:
    """The mean of `function(s²)` under the density `exp(-s²) / sqrt(pi)`.

    The trapezoid rule is exact in float64 if no singularity lies within 1.3 of the real axis.
    """
    step = 0.2
    squares = (step * np.arange(1, 33)) ** 2
    total = function(0) + 2 * sum(np.exp(-square) * function(square) for square in squares)
    return np.asarray(total * step / np.sqrt(np.pi))
