"""Chooses how to compute a convolution, where the direct way leaves speed unused.

The other ways mix neighbouring pixels, and so would spread an infinity or a NaN further than the
convolution does. Each therefore comes with a condition on its input; see `Device.fast_form`.
"""

from __future__ import annotations

import math

import numpy as np

from gpusess import primitives as p
from gpusess.compiler import winograd
from gpusess.primitives import Value, Window
from gpusess.primitives.convolution import CONV, CONV_TRANSPOSE
from gpusess_cpu import matmul
from gpusess_cpu.target import Target
from gpusess_cpu.winograd import tile_side

_LEAST_PRODUCTS = 200_000  # For an image; a smaller convolution is not worth the check.


def _is_finite(x: Value) -> Value:
    """Or too large to add up. Rows are summed first, which threads can share."""
    return p.absolute(p.reduce("sum", p.reduce("sum", x, range(2, x.ndim)))) < math.inf


def fast_form(value: Value, target: Target) -> tuple[Value, Value] | None:
    if value.primitive is CONV_TRANSPOSE and value.shape[-1] < target.lanes(4):
        return _all_phases_at_once(value)
    if value.primitive is not CONV or value.dtype != np.float32:
        return None
    (x, filters), window = value.inputs, value.params["window"]
    products = math.prod(value.shape[1:-1]) * filters.size
    if products < _LEAST_PRODUCTS or x.is_constant or filters.shape[-2] != x.shape[-1]:
        return None
    if winograd.applies_to(value) and (side := tile_side(x, filters, window, target)):
        return winograd.convolve(x, filters, window, side)
    run = _pixels_at_once(value, target)
    return _convolve_runs(x, filters, window, run) if run > 1 else None


def _all_phases_at_once(value: Value) -> tuple[Value, Value] | None:
    """Filters padded to whole strides take one convolution, with enough channels for a vector."""
    (y, filters), window = value.inputs, value.params["window"]
    extra = [-size % stride for size, stride in zip(window.sizes, window.strides, strict=True)]
    products = math.prod(y.shape[1:-1]) * filters.size
    if not any(extra) or max(window.dilations) > 1 or products < _LEAST_PRODUCTS or y.is_constant:
        return None
    filters = p.pad(filters, [(0, n) for n in extra])
    padding = tuple((a, b + n) for (a, b), n in zip(window.padding, extra, strict=True))
    wider = window._replace(sizes=filters.shape[:-2], padding=padding)
    return p.conv_transpose(y, filters, wider, value.shape), _is_finite(y)


def _pixels_at_once(value: Value, target: Target) -> int:
    """With few output channels, a vector is better filled with those of neighbouring pixels."""
    filters, window = value.inputs[1], value.params["window"]
    outputs, width, size, stride = (
        value.shape[-1],
        value.shape[-2],
        window.sizes[-1],
        window.strides[-1],
    )
    if outputs >= target.lanes(4) or window.dilations[-1] > 1 or not filters.is_constant:
        return 1

    def cost(run: int) -> float:
        taps: int = size + (run - 1) * stride
        runs: int = math.ceil(width / run)
        return runs * taps * matmul.panel_cost(run * outputs, value.dtype, target)

    best = min((1, 2, 4, 8, 16, 32), key=cost)
    return best if 1.3 * cost(best) < cost(1) else 1


def _convolve_runs(x: Value, filters: Value, window: Window, run: int) -> tuple[Value, Value]:
    """A wider filter holds a shifted copy of the real one for each pixel of a run."""
    *others, width = window.positions(x.shape[1:-1])
    stride, (before, after) = window.strides[-1], window.padding[-1]
    padding = [*window.padding[:-1], (before, after + -width % run * stride)]
    padded = p.pad(x, [(0, 0), *padding])
    untouched = [(0, 0)] * len(others)
    shifted = [
        p.pad(filters, [*untouched, (i * stride, (run - 1 - i) * stride)]) for i in range(run)
    ]
    wide = p.concat(shifted, -1)
    strides = (*window.strides[:-1], stride * run)
    runs = p.conv(
        padded, wide, Window(wide.shape[:-2], strides, window.dilations, (*untouched, (0, 0)))
    )
    pixels = p.reshape(runs, (x.shape[0], *others, -1, filters.shape[-1]))
    return p.index_axis(pixels, -2, slice(width)), _is_finite(padded)
