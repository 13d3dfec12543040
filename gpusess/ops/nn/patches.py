"""Patch extraction and morphological dilation."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.dtypes import limits
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.nn import pooling
from gpusess.ops.nn.geometry import sliding_window, spatial, window_axes
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value, Window


@op("ExtractImagePatches", "ExtractVolumePatches")
def extract_patches(
    x: Value,
    *,
    node: NodeContext,
    ksizes: Sequence[int],
    strides: Sequence[int],
    padding: str,
    rates: Sequence[int] | None = None,
) -> Value:
    require_rank(x, 4 if node.type == "ExtractImagePatches" else 5, "input")
    sizes = spatial(ksizes, x.ndim, "NHWC", "ksizes")
    patches = p.windows(x, sliding_window(x.shape, sizes, strides, padding, dilations=rates))
    return p.reshape(patches, (*patches.shape[: x.ndim - 1], math.prod(sizes) * x.shape[-1]))


def _dilation_window(
    x: Value, filters: Value, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Window:
    require_rank(x, 4, "input")
    require_rank(filters, 3, "filter")
    require(
        x.shape[3] == filters.shape[2],
        f"input and filter must have the same depth: {x.shape[3]} vs {filters.shape[2]}",
    )
    return sliding_window(x.shape, filters.shape[:2], strides, padding, dilations=rates)


def _raised_windows(x: Value, filters: Value, window: Window) -> Value:
    """Each window plus the filter. Padding and NaN count as the least finite number."""
    least = limits(x.dtype).min
    is_inside = p.windows(p.full((1, *x.shape[1:3], 1), True, bool), window, False)
    raised = p.windows(x, window) + filters
    return p.select(is_inside & (raised > least), raised, least)


@op("Dilation2D")
def dilate(
    x: Value, filters: Value, *, strides: Sequence[int], rates: Sequence[int], padding: str
) -> Value:
    window = _dilation_window(x, filters, strides, rates, padding)
    return p.reduce("max", _raised_windows(x, filters, window), window_axes(window))


@op("Dilation2DBackpropInput", "Dilation2DBackpropFilter")
def dilate_backprop(
    x: Value,
    filters: Value,
    gradient: Value,
    *,
    node: NodeContext,
    strides: Sequence[int],
    rates: Sequence[int],
    padding: str,
) -> Value:
    window = _dilation_window(x, filters, strides, rates, padding)
    raised, axes = _raised_windows(x, filters, window), window_axes(window)
    require(
        gradient.shape == (*raised.shape[:3], x.shape[3]),
        f"out_backprop has the incompatible shape {list(gradient.shape)}",
    )
    is_maximum = p.equal(raised, p.reduce("max", raised, axes, keepdims=True))
    if node.type == "Dilation2DBackpropInput":
        cells = pooling.first_cell_where(is_maximum, x.shape[1:3], window)
        gradient = p.select(cells < math.prod(x.shape[1:3]), gradient, 0)
        return pooling.add_at(x.shape, pooling.flat_positions(x.shape, cells), gradient)
    taps = pooling.cell_numbers(window.sizes)
    winners = p.reduce("min", p.select(is_maximum, taps, taps.size), axes, keepdims=True)
    shares = p.select(p.equal(winners, taps), p.reshape(gradient, winners.shape), 0)
    return p.reduce("sum", shares, (0, 1, 2))
