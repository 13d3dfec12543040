"""What a tensor may hold: for each element a centre, computed in 64 bits, and a radius.

A radius of 0 demands that very value, be it NaN or an infinity. Each rounding widens the radius,
and each op carries on the radii of its operands. So a comparison, floor or cast is left open (an
infinite radius) for just those elements that rounding could tip either way, and nothing needs a
blanket tolerance. A rule is a function of the result's dtype and the operands' enclosures.
"""

import itertools
import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from gpusess.dtypes import is_float

_FLOAT64_EPSILON = 2.0**-48  # Several units in the last place, as centres are rounded too.


class Enclosure(NamedTuple):
    dtype: np.dtype
    centre: np.ndarray
    radius: np.ndarray

    @property
    def is_open(self):
        return np.isinf(self.radius)

    @property
    def magnitude(self):
        """Of the finite elements; 0 for the others."""
        return np.where(np.isfinite(self.centre), np.abs(self.centre), 0)

    def opened(self, where):
        return self._replace(radius=np.where(where, np.inf, self.radius))

    def excludes(self, array):
        """For each element of the array, whether it lies outside."""
        if not is_inexact(self.dtype):
            return (array != self.centre) & ~self.is_open
        return _distance(_widened(array), self.centre) > self.radius


def is_inexact(dtype):
    return is_float(dtype) or dtype.kind == "c"


def epsilon(dtype):
    return max(float(ml_dtypes.finfo(dtype).eps), _FLOAT64_EPSILON)


def _as_array(value):
    """NumPy's own strings would drop trailing zero bytes."""
    return np.asarray(value, object if isinstance(value, bytes) else None)


def _widened(array):
    if not is_inexact(array.dtype):
        return array
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64)


def _distance(x, y):
    with np.errstate(all="ignore"):
        is_same = (x == y) | (np.isnan(x) & np.isnan(y))
        return np.where(is_same, 0, _nan_as_infinity(np.abs(x - y)))


def _nan_as_infinity(radius):
    return np.where(np.isnan(radius), np.inf, radius)


def exactly(array):
    return enclose(array.dtype, _widened(array), 0)


def enclose(dtype, centre, radius):
    """Allow for the ends of the dtype's range: overflow, and denormals that may be flushed."""
    centre = _as_array(centre)
    radius = _nan_as_infinity(np.broadcast_to(radius, centre.shape).astype(np.float64))
    if not is_inexact(dtype):
        return Enclosure(dtype, centre.astype(dtype), np.where(radius > 0, np.inf, 0))
    centre, limits = _widened(centre), ml_dtypes.finfo(dtype)
    size, tiny, largest = np.abs(centre), float(limits.tiny), float(limits.max)
    # The CPU's exp also flushes the lowest normal numbers.
    may_be_flushed = (size + radius > 0) & (size - radius < 2 * tiny)
    radius = radius + np.where(may_be_flushed, size + tiny, 0)
    if dtype.kind == "c":  # Libraries disagree on complex infinities.
        return Enclosure(dtype, centre, np.where(size + radius < largest**0.5, radius, np.inf))
    overflows = (size - radius) / 2 > largest
    may_overflow = np.isfinite(centre) & (size + radius > largest) & ~overflows
    centre = np.where(overflows, centre * np.inf, centre)
    radius = np.where(np.isfinite(centre) | np.isinf(radius), radius, 0)
    return Enclosure(dtype, centre, radius).opened(may_overflow)


def pointwise(function, ulps=0, absolute_ulps=0, reach=math.inf):
    """An elementwise op, which is tried at the ends of its operands' ranges.

    `ulps` of 1 is for an op that rounds correctly, and so is exact where the result fits.
    `reach` is the radius up to which the ends tell what the function does between them.
    """

    def rule(dtype, *operands):
        centre = _as_array(function(*(x.centre for x in operands)))
        radius = np.zeros(centre.shape)
        if any(is_inexact(x.dtype) for x in operands):
            for corner in itertools.product(*map(_ends, operands)):
                other = function(*corner)
                step = _distance(other, centre) if is_inexact(dtype) else other != centre
                radius = np.maximum(radius, step)
        if is_inexact(dtype):
            size = np.where(np.isfinite(centre), np.abs(centre), 0)
            may_hide_pole = radius > 0.25 * np.maximum(size, 1)
            rounding = epsilon(dtype) * (ulps * (size + radius) + absolute_ulps)
            if ulps == 1:
                narrow = dtype if dtype.itemsize < 8 else np.dtype(np.float32)
                fits = (radius == 0) & (_widened(centre.astype(narrow)) == centre)
                rounding = np.where(fits, 0, rounding)
            radius = np.where(may_hide_pole, np.inf, radius + rounding)
        for x in operands:
            radius = np.where(x.is_open | (x.radius > reach), np.inf, radius)
        return enclose(dtype, centre, radius)

    return rule


def _ends(x):
    """And a zero between them. An exact zero gives both zeros, as its sign is not specified."""
    if not is_inexact(x.dtype):
        return [x.centre]
    ends, holds_zero = [-(x.radius - x.centre), x.centre + x.radius], np.abs(x.centre) < x.radius
    return [*ends, np.where(holds_zero, 0, x.centre)] if holds_zero.any() else ends


def moved(function):
    """An op that only rearranges elements."""

    def rule(dtype, *operands):
        centre = np.asarray(function(*(x.centre for x in operands)), operands[0].centre.dtype)
        return Enclosure(dtype, centre, np.asarray(function(*(x.radius for x in operands))))

    return rule


def chosen(function, widest):
    """An op that picks by size. `widest` gives the greatest radius among the candidates."""
    return lambda dtype, x: enclose(dtype, function(x.centre), widest(x.radius))


def selected(dtype, condition, x, y):
    either = moved(lambda a, b: np.where(condition.centre, a, b))(dtype, x, y)
    return either.opened(condition.is_open)


def summed(function, terms):
    """Sums, in any order, of so many elements of one operand or products of two."""

    def rule(dtype, *operands):
        centre = function(*(x.centre for x in operands))
        if not is_inexact(dtype):
            bound = function(*(x.radius + 1 for x in operands))
            return enclose(dtype, centre, ~np.isfinite(bound))
        if len(operands) == 2 and any(np.isinf(x.centre).any() for x in operands):
            # An infinity times a number of unknown sign.
            operands = [x.opened((x.radius > 0) & (x.radius >= x.magnitude)) for x in operands]
        bound = function(*(x.magnitude + x.radius for x in operands))
        inherited = np.maximum(bound - function(*(x.magnitude for x in operands)), 0)
        limits, roundings = ml_dtypes.finfo(dtype), min(terms + 1, 6 + math.sqrt(terms))
        if terms > 50 and all(len(np.unique(x.centre)) < x.centre.size / 8 for x in operands):
            roundings = 6 + terms / 4  # Equal terms round the same way, so errors do not cancel.
        radius = inherited + roundings * epsilon(dtype) * bound + terms * float(limits.tiny)
        return enclose(dtype, centre, np.where(bound < float(limits.max) / 2, radius, np.inf))

    return rule


def multiplied(function, factors):
    """Products, in any order, of so many elements."""

    def rule(dtype, x):
        centre = function(x.centre)
        if not is_inexact(dtype):
            return enclose(dtype, centre, function(x.radius + 1) > 1)
        limits, upper = ml_dtypes.finfo(dtype), x.magnitude + x.radius
        radius = function(upper) * (1 + 2 * factors * epsilon(dtype)) - function(x.magnitude)
        lower = np.where(upper > 0, np.clip(x.magnitude - x.radius, 0, 1), 1)
        stays_in_range = function(np.maximum(upper, 1)) < float(limits.max) / 2
        stays_in_range &= function(lower) > 2 * float(limits.tiny)
        return enclose(dtype, centre, np.where(stays_in_range, radius, np.inf))

    return rule
