"""The kernels of resampling filters, as functions of a distance that is not negative."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusess.primitives import Array


class Filter(NamedTuple):
    radius: float
    weigh: Callable[[Array], Array]


def cubic(x: Array, b: float, c: float) -> Array:
    """The Mitchell-Netravali family. With `b` at 0, it is Keys' cubic convolution with a = -c."""
    near = np.polyval([12 - 9 * b - 6 * c, -18 + 12 * b + 6 * c, 0, 6 - 2 * b], x)
    far = np.polyval([-b - 6 * c, 6 * b + 30 * c, -12 * b - 48 * c, 8 * b + 24 * c], x)
    return np.asarray(np.select([x < 1, x < 2], [near, far]) / 6, np.float32)


def _lanczos(radius: int) -> Filter:
    return Filter(radius, lambda x: np.where(x <= radius, np.sinc(x) * np.sinc(x / radius), 0))


FILTERS = {
    "lanczos1": _lanczos(1),
    "lanczos3": _lanczos(3),
    "lanczos5": _lanczos(5),
    "gaussian": Filter(1.5, lambda x: np.where(x < 1.5, np.exp(-2 * x * x), 0)),
    "box": Filter(1, lambda x: np.heaviside(0.5 - x, 0.5)),
    "triangle": Filter(1, lambda x: np.maximum(1 - x, 0)),
    "keyscubic": Filter(2, lambda x: cubic(x, 0, 1 / 2)),
    "mitchellcubic": Filter(2, lambda x: cubic(x, 1 / 3, 1 / 3)),
}
