"""Contractions, convolutions, pooling and scans as folds."""

from __future__ import annotations

import math

from gpusess.compiler.kernel import Access, Call, Kernel
from gpusess.primitives.convolution import Window
from gpusess.primitives.layout import Layout, Shape
from gpusess_gpu.codegen import tiles
from gpusess_gpu.codegen.expressions import widened
from gpusess_gpu.codegen.nests import (
    Fold,
    Guard,
    Nest,
    along,
    anchor_alone,
    coordinate,
    loading,
    product_of,
    scratch,
    split_axis,
    with_layouts,
)

# A fold is done in two steps if it has fewer outputs than this, each of more terms than that.
_FEW_OUTPUTS = 512
_MANY_TERMS = 16384


def contraction(kernel: Kernel, call: Call) -> Nest:
    (left, left_layout), (right, right_layout) = call.operands
    batch, depth = call.params["batch"], call.params["depth"]
    kept = len(kernel.shape) - 1
    terms = left_layout.shape[kept:]
    space = kernel.shape + terms
    left_axes = [*range(kept), None, *range(kept, kept + depth)]
    right_axes = [*range(batch), *[None] * (kept - batch), -1, *range(batch, batch + depth)]
    expression = product_of(
        Access(left, along(left_layout, left_axes, space)),
        Access(right, along(right_layout, right_axes, space)),
    )
    return Nest(kernel.shape, kernel.expression, kernel.store, Fold("sum", terms, expression))


def _sliding(
    x: Layout, window: Window, space: Shape, first_tap: int, channel: dict[int, int]
) -> tuple[Layout, tuple[Guard, ...]]:
    """Where windows read `x`, and the guards that keep them off the padding.

    `space` starts with the batch and the positions, and has the window's axes from `first_tap` on.
    """
    coordinates = [coordinate(space, {0: 1})]
    guards = []
    for axis, (stride, dilation) in enumerate(zip(window.strides, window.dilations, strict=True)):
        before, extent = window.padding[axis][0], x.shape[1 + axis]
        at = coordinate(space, {1 + axis: stride, first_tap + axis: dilation}, -before)
        coordinates.append(at)
        if before > 0 or (space[1 + axis] - 1) * stride + window.spans[axis] - before > extent:
            guards.append(Guard(at, extent))
    coordinates.append(coordinate(space, channel))
    pairs = list(zip(coordinates, x.strides, strict=True))
    strides = [sum(at.strides[axis] * step for at, step in pairs) for axis in range(len(space))]
    offset = x.offset + sum(at.offset * step for at, step in pairs)
    return Layout.of(space, strides, offset), tuple(guards)


def convolution(kernel: Kernel, call: Call) -> Nest:
    """The nest runs over `[batch, positions..., groups, outputs of a group]`."""
    (x, x_layout), (filters, filter_layout) = call.operands
    rank = len(kernel.shape) - 2
    *terms, outputs = filter_layout.shape
    groups = x_layout.shape[-1] // terms[-1]

    def by_groups(layout: Layout) -> Layout:
        return split_axis(layout, rank + 1, groups, outputs // groups)

    store = Access(kernel.store.buffer, by_groups(kernel.store.layout))
    space = (*store.layout.shape, *terms)
    channel = {rank + 1: terms[-1], len(space) - 1: 1}
    windows, guards = _sliding(x_layout, call.params["window"], space, rank + 3, channel)
    filter_axes = [*[None] * (rank + 1), -2, -1, *range(rank + 1)]
    weights = along(by_groups(filter_layout), filter_axes, space)
    expression = product_of(Access(x, windows), Access(filters, weights))
    fold = Fold("sum", tuple(terms), expression, guards)
    return Nest(store.layout.shape, with_layouts(kernel.expression, by_groups), store, fold)


def pooling(kernel: Kernel, call: Call) -> Nest:
    ((x, layout),), window = call.operands, call.params["window"]
    rank = len(kernel.shape)
    windows, guards = _sliding(layout, window, kernel.shape + window.sizes, rank, {rank - 1: 1})
    combiner = call.params["combiner"]
    skips_nan = combiner == "max" and x.dtype.kind == "f"
    fold = Fold(combiner, window.sizes, loading(Access(x, windows)), guards, skips_nan)
    return Nest(kernel.shape, kernel.expression, kernel.store, fold)


def short_scan(kernel: Kernel, call: Call) -> Nest:
    ((x, layout),), axis = call.operands, call.params["axis"]
    rank, size = len(kernel.shape), kernel.shape[axis]
    space = (*kernel.shape, size)
    line = along(layout, [*(None if i == axis else i for i in range(rank)), axis], space)
    is_in_prefix = Guard(coordinate(space, {axis: 1, rank: -1}), size)
    fold = Fold(call.params["combiner"], (size,), loading(Access(x, line)), (is_in_prefix,))
    return Nest(kernel.shape, kernel.expression, kernel.store, fold)


def _parts_of(nest: Nest) -> int:
    if nest.size < _FEW_OUTPUTS and nest.count > _MANY_TERMS:
        return min(math.ceil(4 * nest.count / _MANY_TERMS), 1024)
    return tiles.parts_of(nest) if tiles.tile_of(nest) else 1


def in_two_steps(nest: Nest) -> list[Nest]:
    """Spread a long fold with few outputs over the device: fold parts, then their results."""
    fold = nest.anchor
    if not isinstance(fold, Fold) or (wanted := _parts_of(nest)) == 1:
        return [nest]
    longest, rank = max(fold.shape), len(nest.shape)
    axis = rank + fold.shape.index(longest)
    length = math.ceil(longest / wanted)
    parts = math.ceil(longest / length)
    space = nest.shape + fold.shape

    def parts_first(layout: Layout) -> Layout:
        order = [axis, *range(axis), *range(axis + 1, len(space) + 1)]
        return split_axis(layout, axis, parts, length).permuted(order)

    if longest % length:
        fold = fold._replace(guards=(*fold.guards, Guard(coordinate(space, {axis: 1}), longest)))
    terms = (*space[rank:axis], length, *space[axis + 1 :])
    dtype = widened(fold.dtype)
    partial = scratch((parts, *nest.shape), dtype)
    first = Nest(
        partial.layout.shape,
        anchor_alone(dtype),
        partial,
        fold.with_layouts(terms, parts_first),
    )
    parts_last = Access(partial.buffer, partial.layout.permuted([*range(1, rank + 1), 0]))
    rest = Fold(fold.combiner, (parts,), loading(parts_last))
    return [first, Nest(nest.shape, nest.expression, nest.store, rest)]
