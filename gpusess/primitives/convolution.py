"""Convolution, its two gradients and pooling, in any number of dimensions, channels last.

Each stays whole until a device has had the chance to take it, and otherwise expands into a view
of sliding windows under a contraction or a reduction.
"""

from __future__ import annotations

import math
from typing import Literal, NamedTuple

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.primitives import elementwise as ew
from gpusess.primitives.layout import Layout, Shape, row_major
from gpusess.primitives.movement import (
    expand_dims,
    flip,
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
    """One stride-1 convolution computes each phase of the stride as channels of its own."""
    rank, groups = len(window.sizes), shape[-1] // filters.shape[-2]
    dilations = list(window.dilations)
    for axis, stride in enumerate(window.strides):
        if stride > 1 and dilations[axis] > 1:
            filters, dilations[axis] = _spread(filters, axis, dilations[axis]), 1
    sizes = filters.shape[:rank]
    taps = [math.ceil(k / s) for k, s in zip(sizes, window.strides, strict=True)]
    filters = pad(filters, [(0, -k % s) for k, s in zip(sizes, window.strides, strict=True)])
    split = [n for pair in zip(taps, window.strides, strict=True) for n in pair]
    filters = reshape(filters, (*split, filters.shape[-2], groups, -1))
    tap_axes, phase_axes = range(0, 2 * rank, 2), range(1, 2 * rank, 2)
    inputs_axis, groups_axis, outputs_axis = range(2 * rank, 2 * rank + 3)
    order = (*tap_axes, outputs_axis, groups_axis, *phase_axes, inputs_axis)
    filters = transpose(flip(filters, tap_axes), order)
    filters = reshape(filters, (*taps, y.shape[-1] // groups, -1))

    padding, crops = [], []
    for axis, stride in enumerate(window.strides):
        skipped, crop = divmod(window.padding[axis][0], stride)
        blocks = math.ceil((crop + shape[1 + axis]) / stride)
        padding.append(
            ((taps[axis] - 1) * dilations[axis] - skipped, skipped + blocks - y.shape[1 + axis])
        )
        crops.append((-crop, crop + shape[1 + axis] - blocks * stride))
    phases = conv(y, filters, Window(tuple(taps), (1,) * rank, tuple(dilations), tuple(padding)))

    positions = phases.shape[1:-1]
    phases = reshape(phases, (shape[0], *positions, groups, *window.strides, -1))
    interleaved = [axis for i in range(rank) for axis in (1 + i, 2 + rank + i)]
    phases = transpose(phases, (0, *interleaved, 1 + rank, 2 + 2 * rank))
    extents = [n * stride for n, stride in zip(positions, window.strides, strict=True)]
    return pad(reshape(phases, (shape[0], *extents, shape[-1])), [(0, 0), *crops])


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
