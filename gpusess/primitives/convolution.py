"""Convolution, its two gradients and pooling, in any number of dimensions, channels last.

Each stays whole until a device has had the chance to take it, and otherwise expands into a view
of sliding windows under a contraction or a reduction.
"""

from __future__ import annotations

import itertools
from typing import Literal, NamedTuple

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.primitives import elementwise as ew
from gpusess.primitives.layout import Layout, Shape, row_major
from gpusess.primitives.movement import (
    concat,
    expand_dims,
    flip,
    index,
    move_axis,
    pad,
    reshape,
    transpose,
    view,
    zeros,
)
from gpusess.primitives.reduction import contract, identity_of, reduce
from gpusess.primitives.value import Dtype, Operand, Primitive, Value


class Window(NamedTuple):
    """How a window slides over the spatial axes. Each field has one entry for each of them."""

    sizes: Shape
    strides: Shape
    dilations: Shape
    padding: tuple[tuple[int, int], ...]

    @property
    def spans(self) -> Shape:
        return tuple((k - 1) * d + 1 for k, d in zip(self.sizes, self.dilations, strict=True))

    def positions(self, extents: Shape) -> Shape:
        """The extents of the output, given those of the input."""
        rules = zip(extents, self.padding, self.spans, self.strides, strict=True)
        return tuple(max((n + sum(ends) - span) // step + 1, 0) for n, ends, span, step in rules)


def windows(x: Value, window: Window, fill: Operand = 0) -> Value:
    """`[batch, spatial..., channels]` as `[batch, positions..., window..., channels]`."""
    positions = window.positions(x.shape[1:-1])
    x = pad(x, [(0, 0), *window.padding, (0, 0)], fill)
    batch_stride, *spatial, channel_stride = row_major(x.shape).strides
    between = [a * b for a, b in zip(spatial, window.strides, strict=True)]
    within = [a * b for a, b in zip(spatial, window.dilations, strict=True)]
    shape = (x.shape[0], *positions, *window.sizes, x.shape[-1])
    return view(x, Layout.of(shape, (batch_stride, *between, *within, channel_stride)))


def _split_groups(x: Value, groups: int) -> Value:
    """`[..., channels]` as `[groups, ..., channels of a group]`."""
    return move_axis(reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups)), -2, 0)


def _join_groups(x: Value) -> Value:
    return reshape(move_axis(x, 0, -2), (*x.shape[1:-1], x.shape[0] * x.shape[-1]))


def _infer_conv(x: Value, filters: Value, *, window: Window) -> tuple[Shape, Dtype]:
    shape = (x.shape[0], *window.positions(x.shape[1:-1]), filters.shape[-1])
    return shape, ew.common_dtype(x, filters)


def _expand_conv(x: Value, filters: Value, *, window: Window) -> Value:
    rank, groups = len(window.sizes), x.shape[-1] // filters.shape[-2]
    patches = windows(x, window)
    if groups == 1:
        return contract(patches, filters, depth=rank + 1)
    if groups == x.shape[-1]:  # Depthwise: there is no matrix product to speak of.
        products = expand_dims(patches, -1) * reshape(filters, (*window.sizes, groups, -1))
        sums = reduce("sum", products, range(1 + rank, 1 + 2 * rank))
        return reshape(sums, (*sums.shape[:-2], -1))
    grouped = _split_groups(patches, groups), _split_groups(filters, groups)
    return _join_groups(contract(*grouped, batch=1, depth=rank + 1))


def _spread(x: Value, axis: int, step: int) -> Value:
    """Put `step - 1` zeros after each element of an axis."""
    widths = [(0, 0)] * (axis + 1) + [(0, step - 1)]
    return reshape(
        pad(expand_dims(x, axis + 1), widths), (*x.shape[:axis], -1, *x.shape[axis + 1 :])
    )


def _expand_conv_transpose(y: Value, filters: Value, *, window: Window, shape: Shape) -> Value:
    """Stride-1 convolutions compute each phase of the stride as channels of its own.

    No filter is padded with zeros, which would carry a NaN or an infinity beyond its window.
    """
    strides = list(window.strides)
    for axis, stride in enumerate(window.strides):
        if stride > 1 and window.dilations[axis] > 1:
            y, strides[axis] = _spread(y, 1 + axis, stride), 1
    window = window._replace(strides=tuple(strides))
    skipped = [before % stride for (before, _), stride in zip(window.padding, strides, strict=True)]
    blocks = [-(-(a + n) // s) for a, n, s in zip(skipped, shape[1:-1], strides, strict=True)]

    def joined(phases: list[range]) -> Value:
        """The phases before `size % stride` have one more tap than the others."""
        axis = len(phases)
        if axis == len(strides):
            return _convolve_phases(y, filters, window, phases, (shape[0], *blocks, shape[-1]))
        longer = window.sizes[axis] % strides[axis]
        parts = [part for part in (range(longer), range(longer, strides[axis])) if part]
        return concat([joined([*phases, part]) for part in parts], 2 + 2 * axis)

    extents = [n * stride for n, stride in zip(blocks, strides, strict=True)]
    kept = [slice(start, start + n) for start, n in zip(skipped, shape[1:-1], strict=True)]
    return index(reshape(joined([]), (shape[0], *extents, shape[-1])), slice(None), *kept)


def _convolve_phases(
    y: Value, filters: Value, window: Window, phases: list[range], shape: Shape
) -> Value:
    """Some phases of a transposed convolution that all have the same number of taps.

    `shape` counts blocks of one stride. In the result, each such axis is followed by its phases.
    """
    rank, (batch, *blocks, channels) = len(phases), shape
    groups, counts = channels // filters.shape[-2], [len(part) for part in phases]
    result_shape = (batch, *itertools.chain(*zip(blocks, counts, strict=True)), channels)
    taps, padding = [], []
    for axis, stride in enumerate(window.strides):
        taps.append(len(range(phases[axis].start, window.sizes[axis], stride)))
        skipped, reach = window.padding[axis][0] // stride, (taps[-1] - 1) * window.dilations[axis]
        padding.append((reach - skipped, skipped + blocks[axis] - y.shape[1 + axis]))
    if 0 in taps:
        return zeros(result_shape, y.dtype)

    # The filters as [taps, backward..., outputs of a group, groups, phases..., inputs of a group].
    *spatial, per_input, _ = row_major(filters.shape).strides
    outputs = filters.shape[-1] // groups
    per_tap = [step * stride for step, stride in zip(spatial, window.strides, strict=True)]
    layout = Layout.of(
        (*taps, outputs, groups, *counts, filters.shape[-2]),
        (*per_tap, 1, outputs, *spatial, per_input),
        sum(part.start * step for part, step in zip(phases, spatial, strict=True)),
    )
    filters = reshape(flip(view(filters, layout), range(rank)), (*taps, outputs, -1))
    result = conv(y, filters, Window(tuple(taps), (1,) * rank, window.dilations, tuple(padding)))
    result = reshape(result, (batch, *blocks, groups, *counts, -1))
    interleaved = [axis for i in range(rank) for axis in (1 + i, 2 + rank + i)]
    return reshape(transpose(result, (0, *interleaved, 1 + rank, 2 + 2 * rank)), result_shape)


def _expand_conv_filter_gradient(x: Value, y: Value, *, window: Window, shape: Shape) -> Value:
    rank, groups = len(window.sizes), x.shape[-1] // shape[-2]
    patches = _split_groups(windows(x, window), groups)
    patches = transpose(patches, (0, *range(rank + 2, patches.ndim), *range(1, rank + 2)))
    return _join_groups(contract(patches, _split_groups(y, groups), batch=1, depth=rank + 1))


def _infer_gradient(a: Value, b: Value, *, window: Window, shape: Shape) -> tuple[Shape, Dtype]:
    return shape, ew.common_dtype(a, b)


def _infer_pool(x: Value, *, combiner: str, window: Window) -> tuple[Shape, Dtype]:
    return (x.shape[0], *window.positions(x.shape[1:-1]), x.shape[-1]), x.dtype


def _expand_pool(x: Value, *, combiner: Literal["sum", "max"], window: Window) -> Value:
    rank = len(window.sizes)
    patches = windows(x, window, identity_of(combiner, x.dtype))
    if combiner == "max" and x.dtype.kind == "f":
        least = np.finfo(x.dtype).min
        patches = ew.select(patches > least, patches, least)
    return reduce(combiner, patches, range(1 + rank, 1 + 2 * rank))


CONV = Primitive("conv", _infer_conv, expand=_expand_conv)
CONV_TRANSPOSE = Primitive("conv_transpose", _infer_gradient, expand=_expand_conv_transpose)
CONV_FILTER_GRADIENT = Primitive(
    "conv_filter_gradient", _infer_gradient, expand=_expand_conv_filter_gradient
)
POOL = Primitive("pool", _infer_pool, expand=_expand_pool)


def _conv_output_shape(x: Shape, filters: Shape, window: Window, given: Shape | None) -> Shape:
    """Check the shapes of a convolution against each other, and give that of its output."""
    if len(x) != len(filters) or filters[:-2] != window.sizes or 0 in window.sizes:
        raise InvalidArgumentError.of(f"a filter of shape {list(filters)} does not fit {list(x)}")
    groups, rest = divmod(x[-1], filters[-2]) if filters[-2] else (0, 0)
    if rest or not groups or filters[-1] % groups:
        raise InvalidArgumentError.of(
            f"the input depth {x[-1]} must be a multiple of the filter's {filters[-2]}, "
            f"in as many groups as divide the output depth {filters[-1]}"
        )
    shape = (x[0], *window.positions(x[1:-1]), filters[-1])
    if given is not None and given != shape:
        raise InvalidArgumentError.of(
            f"the convolution's output has shape {list(shape)}, but its gradient {list(given)}"
        )
    return shape


def conv(x: Value, filters: Value, window: Window) -> Value:
    """Correlate with `filters[window..., channels of a group, outputs]`."""
    shape = _conv_output_shape(x.shape, filters.shape, window, None)
    if x.size == 0:
        return zeros(shape, x.dtype)
    return ew.cast(CONV(ew.widen(x), ew.widen(filters), window=window), x.dtype)


def conv_transpose(y: Value, filters: Value, window: Window, shape: Shape) -> Value:
    """The gradient of `conv` by an input of that shape, given the gradient `y` of its output."""
    _conv_output_shape(shape, filters.shape, window, y.shape)
    if y.size == 0:
        return zeros(shape, y.dtype)
    result = CONV_TRANSPOSE(ew.widen(y), ew.widen(filters), window=window, shape=shape)
    return ew.cast(result, y.dtype)


def conv_filter_gradient(x: Value, y: Value, window: Window, shape: Shape) -> Value:
    """The gradient of `conv` by filters of that shape."""
    _conv_output_shape(x.shape, shape, window, y.shape)
    if x.size == 0 or y.size == 0:
        return zeros(shape, x.dtype)
    result = CONV_FILTER_GRADIENT(ew.widen(x), ew.widen(y), window=window, shape=shape)
    return ew.cast(result, x.dtype)


def pool(combiner: Literal["sum", "max"], x: Value, window: Window) -> Value:
    """The sum or maximum of each window, to which the padding adds nothing.

    As in TensorFlow, the maximum skips NaN and is never below the least finite float32 or float64.
    """
    return ew.cast(POOL(ew.widen(x), combiner=combiner, window=window), x.dtype)
