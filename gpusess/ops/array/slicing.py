"""Slice and StridedSlice, and their inverses.

A position that is data, such as `i` in a loop's `x[i]`, stays data wherever the result's shape does
not depend on it. One program then serves every position.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, static_ints, static_shape
from gpusess.ops.registry import op
from gpusess.primitives import Shape, Value
from gpusess.primitives.movement import CONCAT


def _items(vector: Value) -> list[int | Value]:
    """A vector's items, as ints where they are known, also if others were packed beside them."""
    if vector.is_constant:
        return list(vector.array.tolist())
    if vector.primitive is CONCAT:
        return [item for piece in vector.inputs for item in _items(piece)]
    return [p.index(vector, i) for i in range(vector.size)]


def _known(item: int | Value) -> int:
    return int(item.array) if isinstance(item, Value) else item


def _slice_axis(x: Value, axis: int, start: int | Value, size: int) -> Value:
    extent = x.shape[axis]
    if size == -1:
        start = _known(start)
        size = extent - start

    def complaint() -> str:
        return (
            f"a slice of size {size} from {_known(start)} is outside [0, {extent}] on axis {axis}"
        )

    if isinstance(start, int):
        require(start >= 0 and 0 <= size <= extent - start, complaint())
        return p.index_axis(x, axis, slice(start, start + size))
    require(0 <= size <= extent, f"size[{axis}] must be in [0, {extent}], got {size}")
    effects.check((start >= 0) & (start <= extent - size), complaint)
    return x if size == extent else p.take(x, start + p.iota(size, start.dtype), axis)


@op("Slice")
def slice_(x: Value, begin: Value, size: Value) -> Value:
    require(
        begin.shape == size.shape == (x.ndim,),
        f"begin and size must have shape [{x.ndim}], got {list(begin.shape)}, {list(size.shape)}",
    )
    starts, sizes = _items(begin), static_ints(size, "size")
    # Views go first, so that a `take` reads no more than it must.
    for axis in sorted(range(x.ndim), key=lambda axis: isinstance(starts[axis], Value)):
        x = _slice_axis(x, axis, starts[axis], sizes[axis])
    return x


class Masks(NamedTuple):
    """The attributes of the strided ops. Bit `i` of each says how to read item `i` of the key."""

    begin: int
    end: int
    ellipsis: int
    new_axis: int
    shrink_axis: int


class Selection(NamedTuple):
    """The part of a tensor that a strided slice names.

    keys:  For each axis of the tensor, the positions, or a scalar that holds the only one.
    shape: That of the part, with new axes and without the shrunk ones.
    """

    keys: list[range | Value]
    shape: Shape

    @property
    def extents(self) -> Shape:
        return tuple(1 if isinstance(key, Value) else len(key) for key in self.keys)


def _single_position(position: int | Value, extent: int, axis: int) -> range | Value:
    def complaint() -> str:
        return f"slice index {_known(position)} of dimension {axis} out of bounds."

    if isinstance(position, int):
        require(-extent <= position < extent, complaint())
        return range(position % extent, position % extent + 1)
    wide = p.cast(position, np.int64)
    effects.check((wide >= -extent) & (wide < extent), complaint)
    return p.select(wide < 0, wide + extent, wide)


def select(shape: Shape, begin: Value, end: Value, strides: Value, masks: Masks) -> Selection:
    """What the arguments of a strided op name in a tensor of this shape."""
    require(
        begin.ndim == 1 and begin.shape == end.shape == strides.shape and begin.size < 32,
        "begin, end and strides must be vectors of one length, got shapes "
        f"{list(begin.shape)}, {list(end.shape)} and {list(strides.shape)}",
    )
    require(masks.ellipsis.bit_count() <= 1, "Multiple ellipses in slice spec not allowed")
    starts, stops, steps = _items(begin), _items(end), static_ints(strides, "strides")
    indexed = sum(not (masks.ellipsis | masks.new_axis) >> i & 1 for i in range(begin.size))
    require(indexed <= len(shape), f"{indexed} indices are too many for shape {list(shape)}")

    keys: list[range | Value] = []
    result: list[int] = []
    for i, step in enumerate(steps):
        axis, bit = len(keys), 1 << i
        if masks.ellipsis & bit:
            skipped = shape[axis : axis + len(shape) - indexed]
            keys += map(range, skipped)
            result += skipped
        elif masks.new_axis & bit:
            result.append(1)
        elif masks.shrink_axis & bit:
            require(step > 0, "only stride 1 allowed on non-range indexing.")
            keys.append(_single_position(starts[i], shape[axis], axis))
        else:
            require(step != 0, f"strides[{axis}] must be non-zero")
            start = None if masks.begin & bit else _known(starts[i])
            stop = None if masks.end & bit else _known(stops[i])
            positions = range(shape[axis])[start:stop:step]
            keys.append(positions)
            result.append(len(positions))
    rest = shape[len(keys) :]
    return Selection([*keys, *map(range, rest)], (*result, *rest))


def _as_slice(key: range | Value) -> slice:
    if isinstance(key, Value):
        return slice(None)
    if not key:
        return slice(0)
    return slice(key.start, key.stop if key.stop >= 0 else None, key.step)


def read_selection(x: Value, selection: Selection) -> Value:
    x = p.index(x, *map(_as_slice, selection.keys))
    for axis, key in enumerate(selection.keys):
        if isinstance(key, Value):
            x = p.take(x, p.reshape(key, [1]), axis)
    return p.reshape(x, selection.shape)


def _spread_axis(x: Value, axis: int, key: range | Value, extent: int) -> Value:
    """An axis of `extent` items that has those of `x` at the key's positions, and zeros between."""
    zero = p.zeros((), x.dtype)
    if isinstance(key, Value):
        positions = p.reshape(p.iota(extent, key.dtype), [extent] + [1] * (x.ndim - axis - 1))
        return p.select(p.equal(positions, key), x, zero)
    if key.step < 0:
        x, key = p.flip(x, [axis]), key[::-1]
    untouched = [(0, 0)] * axis
    if key.step > 1 and len(key) > 1:
        spaced = p.pad(p.expand_dims(x, axis + 1), [*untouched, (0, 0), (0, key.step - 1)], zero)
        x = p.reshape(spaced, (*x.shape[:axis], -1, *x.shape[axis + 1 :]))
    return p.pad(x, [*untouched, (key.start, extent - key.start - x.shape[axis])], zero)


def _spread(part: Value, selection: Selection, shape: Sequence[int]) -> Value:
    """Zeros of the shape, with `part` at the selection."""
    if part.size == 0:
        return p.zeros(shape, part.dtype)
    x = p.reshape(part, selection.extents)
    for axis in reversed(range(len(shape))):
        x = _spread_axis(x, axis, selection.keys[axis], shape[axis])
    return x


def write_selection(x: Value, selection: Selection, part: Value) -> Value:
    """`x` with the selection replaced by `part`, which is broadcast to it."""
    if 0 in selection.shape:
        return x
    surplus = part.ndim - len(selection.shape)
    if surplus > 0 and set(part.shape[:surplus]) == {1}:
        part = p.reshape(part, part.shape[surplus:])
    part = p.broadcast_to(part, selection.shape)
    is_selected = _spread(p.full(part.shape, True, bool), selection, x.shape)
    return p.select(is_selected, _spread(part, selection, x.shape), x)


@op("StridedSlice")
def strided_slice(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return read_selection(x, select(x.shape, begin, end, strides, masks))


@op("StridedSliceGrad")
def strided_slice_grad(
    shape: Value,
    begin: Value,
    end: Value,
    strides: Value,
    gradient: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    sizes = static_shape(shape, "shape")
    selection = select(sizes, begin, end, strides, masks)
    require(
        gradient.shape == selection.shape,
        f"shape of dy was {list(gradient.shape)} instead of {list(selection.shape)}",
    )
    return _spread(gradient, selection, sizes)


@op("TensorStridedSliceUpdate")
def strided_slice_update(
    x: Value,
    begin: Value,
    end: Value,
    strides: Value,
    part: Value,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Value:
    masks = Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    return write_selection(x, select(x.shape, begin, end, strides, masks), part)
