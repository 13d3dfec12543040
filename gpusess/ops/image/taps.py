"""Separable resampling: along an axis, each output is a weighted sum of a few inputs."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from gpusess import primitives as p
from gpusess.primitives import Array, Value

_MOST_UNROLLED = (
    8  # Up to this many taps are added one by one, which fuses better than a reduction.
)


def along(table: Array, axis: int) -> Array:
    """A table whose first axis broadcasts against that axis of a batch of images."""
    return table.reshape(*table.shape, *[1] * (3 - axis))


def _weighted(x: Value, axis: int, sources: Array, weights: Array) -> Value:
    taken = p.take(x, p.constant(sources, np.int32), axis)
    factors = along(weights, axis)
    if weights.all():
        return taken * factors
    # An unused tap must not spread an infinity or a NaN.
    return p.select(p.constant(factors != 0), taken * factors, 0)


class Taps(NamedTuple):
    """Two tables of shape `[outputs, taps]`. Rows with fewer taps are filled with weights of 0."""

    sources: Array
    weights: Array

    def apply(self, x: Value, axis: int) -> Value:
        if self.sources.shape[1] > _MOST_UNROLLED:
            return p.reduce("sum", _weighted(x, axis, *self), [axis + 1])
        columns = zip(self.sources.T, self.weights.T, strict=True)
        return functools.reduce(p.add, (_weighted(x, axis, *column) for column in columns))

    def normalized(self) -> Taps:
        """With the weights of each output summing to 1, unless they sum to nothing."""
        totals = self.weights.sum(axis=1, keepdims=True)
        is_usable = np.abs(totals) >= 1000 * np.finfo(np.float32).tiny
        return Taps(self.sources, self.weights / np.where(is_usable, totals, np.inf))

    def transposed(self, inputs: int) -> Taps:
        """The taps of the gradient, which can then gather instead of scattering."""
        outputs, taps = np.nonzero(self.weights)
        order = np.argsort(self.sources[outputs, taps], kind="stable")
        outputs, taps = outputs[order], taps[order]
        rows = self.sources[outputs, taps]
        columns = np.arange(rows.size) - np.searchsorted(rows, rows)
        shape = (inputs, columns.max(initial=0) + 1)
        result = Taps(np.zeros(shape, np.int32), np.zeros(shape, np.float32))
        result.sources[rows, columns] = outputs
        result.weights[rows, columns] = self.weights[outputs, taps]
        return result


def resample(images: Value, rows: Taps, columns: Taps) -> Value:
    return columns.apply(rows.apply(images, 1), 2)


def resample_gradient(gradient: Value, rows: Taps, columns: Taps, size: tuple[int, ...]) -> Value:
    """The gradient of `resample` on images of that height and width."""
    return resample(gradient, rows.transposed(size[0]), columns.transposed(size[1]))
