"""Reductions along axes, and running sums and products."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import is_float
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.registry import op
from gpusess.primitives import Combiner, Dtype, Value


def _reduced_axes(x: Value, axes: Value) -> list[int]:
    listed = [p.normalize_axis(axis, x.ndim) for axis in axes.array.reshape(-1).tolist()]
    require(len(set(listed)) == len(listed), f"the axes {listed} contain a duplicate")
    return listed


def _scalar_axis(axis: Value) -> int:
    require_rank(axis, 0, "axis")
    return static_int(axis, "axis")


def _reduction(combiner: Combiner) -> Callable[..., Value]:
    def apply(x: Value, axes: Value, *, keep_dims: bool) -> Value:
        return p.reduce(combiner, x, _reduced_axes(x, axes), keep_dims)

    return apply


op("Sum")(_reduction("sum"))
op("Prod")(_reduction("prod"))
op("Max", "Any")(_reduction("max"))
op("Min", "All")(_reduction("min"))


def widen_for_mean(x: Value) -> Value:
    """Integers in 64 bits and floats in 32 or more, so that the sum does not overflow."""
    return p.cast(x, f"{x.dtype.kind}8") if x.dtype.kind in "iu" else p.widen(x)


@op("Mean")
def mean(x: Value, axes: Value, *, keep_dims: bool) -> Value:
    listed = _reduced_axes(x, axes)
    count = math.prod(x.shape[axis] for axis in listed)
    return p.cast(p.reduce("sum", widen_for_mean(x), listed, keep_dims) / count, x.dtype)


@op("EuclideanNorm")
def euclidean_norm(x: Value, axes: Value, *, keep_dims: bool) -> Value:
    wide = p.widen(x)
    total = p.reduce("sum", wide * p.conj(wide), _reduced_axes(x, axes), keep_dims)
    if x.dtype.kind in "iu":
        total = p.cast(total, np.float64)
    return p.cast(p.sqrt(total), x.dtype)


def position_of_extreme(combiner: Combiner, x: Value, axis: int) -> Value:
    """Where the first maximum or minimum lies along an axis, not counting NaN."""
    axis = p.normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    require(size, f"Reduction axis {axis} is empty in shape {list(x.shape)}")
    if is_float(x.dtype):
        x = p.select(p.is_nan(x), p.identity_of(combiner, x.dtype), x)
    is_extreme = p.equal(x, p.reduce(combiner, x, [axis], keepdims=True))
    positions = p.iota(size, np.int32 if size < 2**31 else np.int64)
    positions = p.reshape(positions, (size, *[1] * (x.ndim - axis - 1)))
    return p.reduce("min", p.select(is_extreme, positions, size), [axis])


@op("ArgMax")
def arg_max(x: Value, axis: Value, *, output_type: Dtype) -> Value:
    return p.cast(position_of_extreme("max", x, _scalar_axis(axis)), output_type)


@op("ArgMin")
def arg_min(x: Value, axis: Value, *, output_type: Dtype) -> Value:
    return p.cast(position_of_extreme("min", x, _scalar_axis(axis)), output_type)


def _shifted(x: Value, axis: int, distance: int, fill: float) -> Value:
    """`x` moved toward the end of an axis, with `fill` moving in."""
    widths = [(distance, -distance) if i == axis else (0, 0) for i in range(x.ndim)]
    return p.pad(x, widths, fill)


def _cumulative(scan: Callable[[Value, int], Value], identity: float) -> Callable[..., Value]:
    def apply(x: Value, axis: Value, *, exclusive: bool, reverse: bool) -> Value:
        along = p.normalize_axis(_scalar_axis(axis), x.ndim)
        flipped = [along] if reverse else []
        result = scan(p.flip(x, flipped), along)
        return p.flip(_shifted(result, along, 1, identity) if exclusive else result, flipped)

    return apply


def _running_logsumexp(x: Value, axis: int) -> Value:
    """No one offset keeps every prefix in range, so join runs of doubling length pairwise."""
    total = p.widen(x)
    for step in range((x.shape[axis] - 1).bit_length()):
        earlier = _shifted(total, axis, 1 << step, -np.inf)
        larger, smaller = p.maximum(total, earlier), p.minimum(total, earlier)
        gap = p.select(p.equal(larger, smaller), 0, smaller - larger)  # inf - inf would be NaN.
        total = larger + p.log1p(p.exp(gap))
    return p.cast(total, x.dtype)


op("Cumsum")(_cumulative(lambda x, axis: p.scan("sum", x, axis), 0))
op("Cumprod")(_cumulative(lambda x, axis: p.scan("prod", x, axis), 1))
op("CumulativeLogsumexp")(_cumulative(_running_logsumexp, -np.inf))
