"""Affine maps from an index to a position in a row-major array.

One such map describes a reshape, transpose, slice, reversal, broadcast or sliding window, and
`compose` joins two. The compiler uses the same maps to say what a kernel reads and writes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

type Shape = tuple[int, ...]


class Layout(NamedTuple):
    """Index `i` of `shape` lies at `offset + sum(i * strides)`, counted in elements.

    Make one with `Layout.of`, which gives equal maps equal fields.
    """

    shape: Shape
    strides: Shape
    offset: int

    @staticmethod
    def of(shape: Sequence[int], strides: Sequence[int], offset: int = 0) -> Layout:
        used = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
        return Layout(tuple(shape), tuple(used), offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_row_major(self) -> bool:
        return self == row_major(self.shape)

    def permuted(self, order: Sequence[int]) -> Layout:
        shape, strides = [self.shape[i] for i in order], [self.strides[i] for i in order]
        return Layout(tuple(shape), tuple(strides), self.offset)


@functools.lru_cache(maxsize=4096)
def row_major(shape: Shape) -> Layout:
    return Layout.of(shape, [math.prod(shape[axis + 1 :]) for axis in range(len(shape))])


def broadcast_layout(source: Shape, shape: Shape) -> Layout:
    """How a row-major array of shape `source` is read when it is broadcast to `shape`."""
    return Layout(shape, (0,) * (len(shape) - len(source)) + row_major(source).strides, 0)


def coalesce(shape: Shape, all_strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of extent 1, and merge neighbours that every operand walks as one axis."""
    sizes: list[int] = []
    columns: list[list[int]] = []
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        column = [strides[axis] for strides in all_strides]
        if sizes and columns[-1] == [stride * size for stride in column]:
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    return tuple(sizes), [tuple(column[i] for column in columns) for i in range(len(all_strides))]


@functools.lru_cache(maxsize=16384)
def compose(outer: Layout, inner: Layout) -> Layout | None:
    """The map that applies `outer` to the array that `inner` presents, if that is affine.

    It is when no step along an axis of `outer` carries from one axis of `inner` into the next.
    """
    sizes, (strides,) = coalesce(inner.shape, [inner.strides])

    def digits(position: int) -> list[int]:
        result = []
        for size in reversed(sizes[1:]):
            position, digit = divmod(position, size)
            result.append(digit)
        return [position, *reversed(result)] if sizes else []

    def distance(index: list[int]) -> int:
        return sum(digit * stride for digit, stride in zip(index, strides, strict=True))

    start = digits(outer.offset)
    lowest, highest = list(start), list(start)
    composed = []
    for size, stride in zip(outer.shape, outer.strides, strict=True):
        sign, bound = (1, highest) if stride >= 0 else (-1, lowest)
        step = digits(abs(stride))
        for axis, digit in enumerate(step):
            bound[axis] += sign * digit * (size - 1)
        composed.append(sign * distance(step))
    if any(low < 0 or high >= size for low, high, size in zip(lowest, highest, sizes, strict=True)):
        return None
    return Layout(outer.shape, tuple(composed), inner.offset + distance(start))
