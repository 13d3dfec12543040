"""The gradients of pooling. Each input cell gathers from the windows over it: no scatter."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_ints, static_shape
from gpusess.ops.nn import pooling
from gpusess.ops.nn.geometry import channels_last, in_format, input_rank, per_axis, window_axes
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Shape, Value, Window

_TIE_IN_3D = 1e-5  # MaxPool3DGrad gives the gradient to every cell this close to the maximum.


def _gather_axis(y: Value, axis: int, extent: int, window: Window) -> Value:
    """Replace a spatial axis of outputs by two: input cells, and the windows that hold each one.

    Where a cell lies in fewer windows than others, the rest are zeros.
    """
    size, stride, positions = window.sizes[axis], window.strides[axis], y.shape[1 + axis]
    cells = np.arange(extent)[:, None] + window.padding[axis][0]
    most = min(math.ceil(size / stride), positions)
    candidates = np.minimum(cells // stride, positions - 1) - np.arange(most)
    holds_cell = (candidates >= 0) & (cells < candidates * stride + size)
    gathered = p.take(y, p.constant(candidates, np.int32), 1 + axis)
    if holds_cell.all():
        return gathered
    return p.select(p.constant(holds_cell[(..., *[None] * (y.ndim - 2 - axis))]), gathered, 0)


def _gather(y: Value, extents: Shape, window: Window) -> Value:
    """`[batch, extent, windows, extent, windows, ..., channels]`."""
    for axis in reversed(range(len(extents))):
        y = _gather_axis(y, axis, extents[axis], window)
    return y


def _beside_windows(x: Value) -> Value:
    """A tensor of input cells, shaped to broadcast against the result of `_gather`."""
    spatial = [n for extent in x.shape[1:-1] for n in (extent, 1)]
    return p.reshape(x, (x.shape[0], *spatial, x.shape[-1]))


def _require_pooled_shape(shape: Shape, window: Window, **tensors: Value) -> None:
    pooled = (shape[0], *window.positions(shape[1:-1]), shape[-1])
    for name, tensor in tensors.items():
        require(
            tensor.shape == pooled,
            f"Expected {name} shape to be {list(pooled)}, but got {list(tensor.shape)}",
        )


@op("AvgPoolGrad", "AvgPool3DGrad")
def avg_pool_grad(
    input_shape: Value,
    gradient: Value,
    *,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
) -> Value:
    rank = input_rank(node)
    require_rank(gradient, rank, "grad")
    shape = static_shape(input_shape, "orig_input_shape")
    shape = per_axis(shape, rank, data_format, "orig_input_shape")
    window = pooling.pooling_window(shape, ksize, strides, padding, data_format)
    if math.prod(shape) == 0:
        return in_format(p.zeros(shape, gradient.dtype), data_format)
    shares = p.widen(channels_last(gradient, data_format))
    _require_pooled_shape(shape, window, grad=shares)
    shares /= pooling.cells_per_window(shape[1:-1], window, shares.dtype)
    for axis, extent in enumerate(shape[1:-1]):
        shares = p.reduce("sum", _gather_axis(shares, axis, extent, window), [2 + axis])
    return in_format(p.cast(shares, gradient.dtype), data_format)


def _max_pool_grad(x: Value, y: Value, gradient: Value, window: Window) -> Value:
    _require_pooled_shape(x.shape, window, grad=gradient)
    extents = x.shape[1:-1]
    if x.ndim == 5:
        distances = p.absolute(_beside_windows(x) - _gather(y, extents, window))
        wins = p.widen(distances) < _TIE_IN_3D
    else:
        winners = _gather(pooling.winning_cells(x, window), extents, window)
        wins = p.equal(winners, _beside_windows(pooling.cell_numbers(extents)))
    shares = p.select(wins, _gather(gradient, extents, window), 0)
    return p.reduce("sum", shares, range(2, shares.ndim - 1, 2))


def _max_pool_grad_grad(x: Value, y: Value, gradient: Value, window: Window) -> Value:
    require(
        gradient.shape == x.shape,
        f"Expected grad shape to be {list(x.shape)}, but got {list(gradient.shape)}",
    )
    extents = x.shape[1:-1]
    for axis in window_axes(window):
        y = p.expand_dims(y, axis)
    cells = pooling.first_cell_where(p.equal(p.windows(x, window), y), extents, window)
    return p.select(cells < math.prod(extents), pooling.take_cells(gradient, cells), 0)


@op("MaxPoolGrad", "MaxPool3DGrad", "MaxPoolGradGrad", "MaxPool3DGradGrad")
def max_pool_grad(
    *inputs: Value,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Value:
    for tensor, name in zip(inputs, ("orig_input", "orig_output", "grad"), strict=True):
        require_rank(tensor, input_rank(node), name)
    x, y, gradient = (channels_last(tensor, data_format) for tensor in inputs)
    window = pooling.pooling_window(
        x.shape, ksize, strides, padding, data_format, explicit_paddings
    )
    _require_pooled_shape(x.shape, window, orig_output=y)
    rule = _max_pool_grad_grad if "GradGrad" in node.type else _max_pool_grad
    return in_format(rule(x, y, gradient, window), data_format)


@op("MaxPoolGradV2", "MaxPoolGradGradV2")
def max_pool_grad_v2(*inputs: Value, node: NodeContext, padding: str, data_format: str) -> Value:
    return max_pool_grad(
        *inputs[:3],
        node=node,
        ksize=static_ints(inputs[3], "ksize"),
        strides=static_ints(inputs[4], "strides"),
        padding=padding,
        data_format=data_format,
    )


@op("MaxPoolGradWithArgmax", "MaxPoolGradGradWithArgmax")
def max_pool_grad_with_argmax(
    x: Value,
    gradient: Value,
    argmax: Value,
    *,
    node: NodeContext,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    include_batch_in_index: bool,
) -> Value:
    """The positions are data, and need not lie in their windows."""
    require_rank(x, 4, "input")
    window = pooling.pooling_window(x.shape, ksize, strides, padding)
    _require_pooled_shape(x.shape, window, argmax=argmax)
    positions = p.cast(argmax, np.int64)
    if not include_batch_in_index:
        positions += pooling.batch_starts(x.shape)
    effects.check((positions >= 0) & (positions < x.size), "argmax lies outside the input")
    if node.type == "MaxPoolGradGradWithArgmax":
        return p.take(p.reshape(gradient, (x.size,)), positions)
    _require_pooled_shape(x.shape, window, grad=gradient)
    return pooling.add_at(x.shape, positions, gradient)
