"""Distributions that are drawn by rejection, on the host.

Each sample owns a stretch of the stream, as in TensorFlow. So all samples try at once, and the
rejected ones try again together.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import is_float, limits
from gpusess.ops.arguments import require, static_shape
from gpusess.ops.random import distributions, streams
from gpusess.ops.random.distributions import FLOAT64, Distribution
from gpusess.ops.random.philox import Stream
from gpusess.ops.random.streams import BLOCKS_PER_SAMPLE
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array, Dtype, Shape

_TRUNCATION = 2.0
_LEAST_RATE_FOR_HORMANN = 10


def _shape_of(shape: Array) -> Shape:
    return static_shape(p.constant(shape), "shape")


def _samples_at(distribution: Distribution, stream: Stream, offsets: Array, dtype: Dtype) -> Array:
    """One row of samples for each block."""
    return p.stack(distribution(stream.blocks_at(offsets), dtype), axis=-1).array


def _truncated_normal(stream: Stream, shape: Shape, dtype: Dtype) -> Array:
    """Here a stretch belongs to as many samples as one block can give."""
    size, width = math.prod(shape), distributions.samples_per_block(dtype)
    groups = -(-size // width)
    stretch = width * BLOCKS_PER_SAMPLE // 4
    result = np.empty((groups, width), dtype)
    filled = np.zeros(groups, np.intp)
    pending, attempt = np.arange(groups), 0
    while pending.size:
        candidates = _samples_at(distributions.normal, stream, pending * stretch + attempt, dtype)
        for column in candidates.T:
            is_taken = (np.abs(column) < _TRUNCATION) & (filled[pending] < width)
            takers = pending[is_taken]
            result[takers, filled[takers]] = column[is_taken]
            filled[takers] += 1
        pending, attempt = pending[filled[pending] < width], attempt + 1
    return result.reshape(-1)[:size].reshape(shape)


@host_op("TruncatedNormal")
def truncated_normal(
    shape: Array, *, node: NodeContext, seed: int, seed2: int, dtype: Dtype
) -> Array:
    sizes = _shape_of(shape)
    stream = streams.reserve_on_host(node, seed, seed2, math.prod(sizes) * BLOCKS_PER_SAMPLE)
    return _truncated_normal(stream, sizes, dtype)


@host_op("StatelessTruncatedNormal", "StatelessTruncatedNormalV2")
def stateless_truncated_normal(shape: Array, *source: Array, dtype: Dtype) -> Array:
    return _truncated_normal(streams.stateless(*source), _shape_of(shape), dtype)


class _Stretches:
    """The stretches of many samples. Each method draws one double for each sample that it is given.

    A block gives two doubles. The second is used first, and the first waits for the next draw from
    the same distribution.
    """

    def __init__(self, stream: Stream, count: int) -> None:
        self._stream = stream
        self._next_block = np.arange(count) * BLOCKS_PER_SAMPLE
        self._waiting: dict[Distribution, Array] = {
            distribution: np.full(count, np.nan)
            for distribution in (distributions.uniform, distributions.normal)
        }

    def uniform(self, samples: Array) -> Array:
        return self._draw(distributions.uniform, samples)

    def normal(self, samples: Array) -> Array:
        return self._draw(distributions.normal, samples)

    def _draw(self, distribution: Distribution, samples: Array) -> Array:
        waiting = self._waiting[distribution]
        drawn: Array = waiting[samples]
        waiting[samples] = np.nan
        is_missing = np.isnan(drawn)
        refilled = samples[is_missing]
        if refilled.size:
            pairs = _samples_at(distribution, self._stream, self._next_block[refilled], FLOAT64)
            waiting[refilled], drawn[is_missing] = pairs.T
            self._next_block[refilled] += 1
        return drawn


def _gamma(stretches: _Stretches, alpha: Array, dtype: Dtype) -> Array:
    """Marsaglia and Tsang, "A simple method for generating gamma variables" (2000)."""
    result = np.empty_like(alpha)
    exponential = np.flatnonzero(alpha == 1)
    result[exponential] = -np.log1p(-stretches.uniform(exponential))

    is_pending = alpha != 1
    shifted = alpha + np.where(alpha < 1, 2 / 3, -1 / 3)
    while (pending := np.flatnonzero(is_pending)).size:
        x = stretches.normal(pending)
        root = 1 + x / (3 * np.sqrt(shifted[pending]))
        goes_on = ~(root <= 0)  # NaN goes on, and ends as the sample of an invalid alpha.
        pending, x, cube = pending[goes_on], x[goes_on], root[goes_on] ** 3
        u = stretches.uniform(pending)
        bound = x**2 / 2 + shifted[pending] * (1 - cube + np.log(cube))
        is_accepted = (u < 1 - 0.0331 * x**4) | (np.log(u) < bound)
        result[pending] = shifted[pending] * cube
        is_pending[pending[is_accepted]] = False

    small = np.flatnonzero(alpha < 1)
    result[small] *= stretches.uniform(small) ** (1 / alpha[small])
    return result


def _poisson_by_products(stretches: _Stretches, rate: Array, pending: Array, out: Array) -> None:
    """Knuth's method: count uniform samples until their product falls to exp(-rate)."""
    product, count = np.ones(pending.size), 0
    while pending.size:
        out[pending] = count
        product *= stretches.uniform(pending)
        goes_on = product > np.exp(-rate[pending])
        pending, product, count = pending[goes_on], product[goes_on], count + 1


def _poisson_by_rejection(
    stretches: _Stretches, rates: Array, pending: Array, out: Array, highest: float
) -> None:
    """Hörmann, "The transformed rejection method for generating Poisson random variables"."""
    log_gamma = np.vectorize(math.lgamma, otypes=[float])
    while pending.size:
        rate = rates[pending]
        b = 0.931 + 2.53 * np.sqrt(rate)
        a = 0.02483 * b - 0.059
        u = stretches.uniform(pending) - 0.5
        v = stretches.uniform(pending)
        margin = 0.5 - np.abs(u)
        k = np.floor((2 * a / margin + b) * u + rate + 0.43)
        is_accepted = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2))
        is_open = ~is_accepted & (k >= 0) & ((margin >= 0.013) | (v <= margin))
        height = np.log(v * (1.1239 + 1.1328 / (b - 3.4)) / (a / margin**2 + b))
        density = (k * np.log(rate) - rate)[is_open] - log_gamma(k[is_open] + 1)
        is_accepted[is_open] = height[is_open] <= density
        out[pending] = k
        pending = pending[~is_accepted | (k > highest)]


def _poisson(stretches: _Stretches, rate: Array, dtype: Dtype) -> Array:
    highest = float(limits(dtype).max)
    is_infinite = (rate == np.inf) & is_float(dtype)
    # With any other rate, no sample would ever be accepted.
    require(((rate <= highest) | is_infinite).all(), f"rates must be numbers that fit in {dtype}")
    result = np.full(rate.shape, np.inf)
    is_low = rate < _LEAST_RATE_FOR_HORMANN
    _poisson_by_products(stretches, rate, np.flatnonzero(is_low), result)
    _poisson_by_rejection(stretches, rate, np.flatnonzero(~is_low & ~is_infinite), result, highest)
    return result


_SAMPLERS: dict[str, Callable[[_Stretches, Array, Dtype], Array]] = {
    "RandomGamma": _gamma,
    "RandomPoisson": _poisson,
    "RandomPoissonV2": _poisson,
}
_STATELESS_SAMPLERS: dict[str, Callable[[_Stretches, Array, Dtype], Array]] = {
    "StatelessRandomGammaV2": _gamma,
    "StatelessRandomGammaV3": _gamma,
    "StatelessRandomPoisson": _poisson,
}


def _sample(node: NodeContext, stream: Stream, shape: Shape, parameters: Array) -> Array:
    """Samples in a shape that ends with that of the parameters."""
    size, dtype = math.prod(shape), node.output_dtypes[0].storage
    if size == 0:
        return np.empty(shape, dtype)
    require(
        shape[len(shape) - parameters.ndim :] == parameters.shape,
        f"the shape {list(shape)} must end with the parameters' shape {list(parameters.shape)}",
    )
    # In the stream, all the samples of one parameter lie together.
    repeated = np.repeat(parameters.astype(FLOAT64), size // parameters.size)
    sampler = (_SAMPLERS | _STATELESS_SAMPLERS)[node.type]
    samples = sampler(_Stretches(stream, size), repeated, dtype)
    return samples.reshape(parameters.size, -1).T.reshape(shape).astype(dtype)


@host_op(*_SAMPLERS)
def parameterized(
    shape: Array, parameters: Array, *, node: NodeContext, seed: int, seed2: int
) -> Array:
    sizes = (*_shape_of(shape), *parameters.shape)
    stream = streams.reserve_on_host(node, seed, seed2, math.prod(sizes) * BLOCKS_PER_SAMPLE)
    return _sample(node, stream, sizes, parameters)


@host_op(*_STATELESS_SAMPLERS)
def stateless_parameterized(shape: Array, *inputs: Array, node: NodeContext) -> Array:
    *source, parameters = inputs
    return _sample(node, streams.stateless(*source), _shape_of(shape), parameters)
