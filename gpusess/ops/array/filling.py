"""Ops that make a tensor, or enlarge one, by repeating values."""

from __future__ import annotations

import itertools

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import (
    require,
    require_rank,
    static_int,
    static_shape,
)
from gpusess.ops.containers import items
from gpusess.ops.registry import op
from gpusess.primitives import Dtype, Value


@op("Fill")
def fill(dims: Value, value: Value) -> Value:
    require(value.shape in ((), (1,)), f"value must be a scalar, got shape {list(value.shape)}")
    return p.broadcast_to(p.reshape(value, ()), static_shape(dims, "dims"))


@op("Empty")
def empty(shape: Value, *, dtype: Dtype) -> Value:
    require_rank(shape, 1, "shape")
    return p.zeros(static_shape(shape, "shape"), dtype)


@op("ZerosLike")
def zeros_like(x: items.Item) -> items.Item:
    return items.zeros_like(x)


@op("OnesLike")
def ones_like(x: Value) -> Value:
    return p.full(x.shape, 1, x.dtype)


@op("OneHot")
def one_hot(indices: Value, depth: Value, on: Value, off: Value, *, axis: int) -> Value:
    for name, scalar in (("depth", depth), ("on_value", on), ("off_value", off)):
        require_rank(scalar, 0, name)
    require(-1 <= axis <= indices.ndim, f"axis must be -1 or in [0, {indices.ndim}], got {axis}")
    count = static_int(depth, "depth")
    require(count >= 0, f"depth must be non-negative, got {count}")
    axis = p.normalize_axis(axis, indices.ndim + 1)
    if indices.dtype != np.int64:
        indices = p.cast(indices, np.int32)
    classes = p.reshape(p.iota(count, indices.dtype), [count] + [1] * (indices.ndim - axis))
    return p.select(p.equal(p.expand_dims(indices, axis), classes), on, off)


def _tile_counts(x: Value, multiples: Value) -> tuple[int, ...]:
    require(
        multiples.shape == (x.ndim,),
        f"multiples must have shape [{x.ndim}], got {list(multiples.shape)}",
    )
    return static_shape(multiples, "multiples")


@op("Tile")
def tile(x: Value, multiples: Value) -> Value:
    pairs = list(zip(_tile_counts(x, multiples), x.shape, strict=True))
    spaced = p.reshape(x, [n for size in x.shape for n in (1, size)])
    repeated = p.broadcast_to(spaced, list(itertools.chain(*pairs)))
    return p.reshape(repeated, [count * size for count, size in pairs])


def padding_widths(paddings: Value, rank: int, name: str = "paddings") -> list[list[int]]:
    """The `(before, after)` pair of each axis."""
    require(
        paddings.shape == (rank, 2),
        f"{name} must have shape [{rank}, 2], got {list(paddings.shape)}",
    )
    widths: list[list[int]] = paddings.array.tolist()
    require((paddings.array >= 0).all(), f"{name} must be non-negative, got {widths}")
    return widths


@op("Pad", "PadV2")
def pad(x: Value, paddings: Value, value: Value | None = None) -> Value:
    if value is None:
        value = p.zeros((), x.dtype)
    require_rank(value, 0, "constant_values")
    return p.pad(x, padding_widths(paddings, x.ndim), value)


def _mirrors(size: int, before: int, after: int, mode: str) -> tuple[slice, slice]:
    """The stretches of an axis that, reversed, pad it before and after."""
    edge = int(mode == "REFLECT")  # This mode does not repeat the outermost item.
    require(
        max(before, after) <= max(size - edge, 0),
        f"paddings {before}, {after} are too wide for an axis of {size} in mode {mode}",
    )
    return slice(edge, edge + before), slice(size - edge - after, size - edge)


@op("MirrorPad")
def mirror_pad(x: Value, paddings: Value, *, mode: str) -> Value:
    for axis, (before, after) in reversed(list(enumerate(padding_widths(paddings, x.ndim)))):
        stretches = _mirrors(x.shape[axis], before, after, mode)
        head, tail = (p.flip(p.index_axis(x, axis, key), [axis]) for key in stretches)
        x = p.concat([head, x, tail], axis)
    return x


@op("MirrorPadGrad")
def mirror_pad_grad(x: Value, paddings: Value, *, mode: str) -> Value:
    require(x.dtype.kind not in "bO", f"the gradient must hold numbers, got {x.dtype}")
    for axis, (before, after) in enumerate(padding_widths(paddings, x.ndim)):
        size = x.shape[axis] - before - after
        require(size >= 0, f"paddings {before}, {after} exceed an axis of {x.shape[axis]}")
        total = p.index_axis(x, axis, slice(before, before + size))
        margins = slice(before), slice(before + size, None)
        for margin, source in zip(margins, _mirrors(size, before, after, mode), strict=True):
            folded = p.flip(p.index_axis(x, axis, margin), [axis])
            if folded.size:
                total += p.pad(folded, [(0, 0)] * axis + [(source.start, size - source.stop)])
        x = total
    return x
