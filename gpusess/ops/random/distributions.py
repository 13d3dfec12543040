"""Distributions that turn each block of a stream into a fixed number of samples."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import is_float, limits
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, require_supported, static_int, static_shape
from gpusess.ops.random import streams
from gpusess.ops.random.philox import Block, Stream, join_words
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Dtype, Shape, Value

type Distribution = Callable[[Block, Dtype], list[Value]]

FLOAT64 = np.dtype(np.float64)
_LEAST_RADIUS_SAMPLE = 1e-7  # Keeps the logarithm in the Box-Muller transform finite.


def samples_per_block(dtype: Dtype) -> int:
    return 2 if dtype.itemsize == 8 else 4


def _working_dtype(dtype: Dtype) -> Dtype:
    require_supported(is_float(dtype), f"Drawing real numbers as {dtype}")
    return FLOAT64 if dtype == FLOAT64 else np.dtype(np.float32)


def bits(block: Block, dtype: Dtype) -> list[Value]:
    """Integers of the dtype, all equally likely."""
    a, b, c, d = block
    words = [join_words(a, b), join_words(c, d)] if dtype.itemsize == 8 else block
    return [p.bitcast(p.cast(word, f"u{dtype.itemsize}"), dtype) for word in words]


def uniform(block: Block, dtype: Dtype) -> list[Value]:
    """Floats in [0, 1): as many random bits as the mantissa holds."""
    working = _working_dtype(dtype)
    a, b, c, d = block
    words = [join_words(b, a), join_words(d, c)] if dtype == FLOAT64 else block
    steps = 1 << limits(dtype).nmant
    # Processors convert signed integers faster than unsigned ones.
    counts = [p.cast(word & (steps - 1), f"i{working.itemsize}") for word in words]
    return [p.cast(count, working) * (1 / steps) for count in counts]


def normal(block: Block, dtype: Dtype) -> list[Value]:
    """The Box-Muller transform of each pair of uniform samples."""
    uniforms = uniform(block, _working_dtype(dtype))
    samples = []
    for first, second in zip(uniforms[::2], uniforms[1::2], strict=True):
        radius = p.sqrt(-2 * p.log(p.maximum(first, _LEAST_RADIUS_SAMPLE)))
        angle = second * (2 * math.pi)
        samples += [p.sin(angle) * radius, p.cos(angle) * radius]
    return samples


def draw(distribution: Distribution, stream: Stream, shape: Shape, dtype: Dtype) -> Value:
    size = math.prod(shape)
    offsets = p.iota(-(-size // samples_per_block(dtype)), np.uint64)
    samples = p.stack(distribution(stream.blocks_at(offsets), dtype), axis=-1)
    used = p.index(p.reshape(samples, [samples.size]), slice(size))
    return p.cast(p.reshape(used, shape), dtype)


def _draw_between(stream: Stream, shape: Shape, low: Value, high: Value) -> Value:
    require_rank(low, 0, "minval")
    require_rank(high, 0, "maxval")
    if math.prod(shape):
        effects.check(low < high, lambda: f"Need minval < maxval, got {low.array} >= {high.array}")
    unsigned = np.dtype(f"u{low.dtype.itemsize}")
    start, end = p.bitcast(low, unsigned), p.bitcast(high, unsigned)
    return p.bitcast(start + p.fmod(draw(bits, stream, shape, unsigned), end - start), low.dtype)


_DISTRIBUTIONS: dict[str, Distribution] = {
    "RandomUniform": uniform,
    "RandomStandardNormal": normal,
}
_STATELESS_DISTRIBUTIONS: dict[str, Distribution] = {
    "StatelessRandomUniform": uniform,
    "StatelessRandomUniformV2": uniform,
    "StatelessRandomNormal": normal,
    "StatelessRandomNormalV2": normal,
    "StatelessRandomUniformFullInt": bits,
    "StatelessRandomUniformFullIntV2": bits,
}


@op(*_DISTRIBUTIONS)
def random(shape: Value, *, node: NodeContext, seed: int, seed2: int, dtype: Dtype) -> Value:
    sizes = static_shape(shape, "shape")
    stream = streams.reserve(node, seed, seed2, math.prod(sizes) * streams.BLOCKS_PER_SAMPLE)
    return draw(_DISTRIBUTIONS[node.type], stream, sizes, dtype)


@op(*_STATELESS_DISTRIBUTIONS)
def stateless_random(shape: Value, *source: Value, node: NodeContext, dtype: Dtype) -> Value:
    sizes = static_shape(shape, "shape")
    return draw(_STATELESS_DISTRIBUTIONS[node.type], streams.stateless(*source), sizes, dtype)


@op("RandomUniformInt")
def random_integers(
    shape: Value, low: Value, high: Value, *, node: NodeContext, seed: int, seed2: int
) -> Value:
    sizes = static_shape(shape, "shape")
    stream = streams.reserve(node, seed, seed2, math.prod(sizes) * streams.BLOCKS_PER_SAMPLE)
    return _draw_between(stream, sizes, low, high)


@op("StatelessRandomUniformInt", "StatelessRandomUniformIntV2")
def stateless_integers(shape: Value, *inputs: Value) -> Value:
    *source, low, high = inputs
    return _draw_between(streams.stateless(*source), static_shape(shape, "shape"), low, high)


def _multinomial_shape(logits: Value, num_samples: Value) -> tuple[int, int]:
    require_rank(logits, 2, "logits")
    require_rank(num_samples, 0, "num_samples")
    count = static_int(num_samples, "num_samples")
    require(count >= 0, f"num_samples should be non-negative, got {count}")
    require(logits.shape[1] > 0, "num_classes should be positive, got 0")
    return logits.shape[0], count


def _draw_classes(stream: Stream, logits: Value, shape: Shape) -> Value:
    """Inverts each row's cumulative distribution. A logit that is not finite is never drawn."""
    rows, classes = logits.shape
    logits = p.cast(logits, FLOAT64)
    is_finite = p.absolute(logits) < np.inf
    peak = p.reduce("max", p.select(is_finite, logits, -np.inf), [1], keepdims=True)
    cumulative = p.scan("sum", p.select(is_finite, p.exp(logits - peak), 0), 1)
    targets = draw(uniform, stream, shape, FLOAT64) * p.index_axis(cumulative, 1, slice(-1, None))

    # A binary search for the number of classes whose cumulative weight does not pass the target.
    flat = p.reshape(cumulative, [cumulative.size])
    row_starts = p.reshape(p.iota(rows, np.int64) * classes, (rows, 1))
    found = p.zeros(shape, np.int64)
    for bit in reversed(range(classes.bit_length())):
        further = p.minimum(found + (1 << bit), classes)
        found = p.select(p.take(flat, row_starts + further - 1) <= targets, further, found)
    return found


@op("Multinomial")
def multinomial(
    logits: Value,
    num_samples: Value,
    *,
    node: NodeContext,
    seed: int,
    seed2: int,
    output_dtype: Dtype,
) -> Value:
    rows, count = _multinomial_shape(logits, num_samples)
    words_per_row = 2 * 4 * -(-count // 4)  # Two for a double, for whole groups of four samples.
    stream = streams.reserve(node, seed, seed2, rows * words_per_row * streams.BLOCKS_PER_SAMPLE)
    return p.cast(_draw_classes(stream, logits, (rows, count)), output_dtype)


@op("StatelessMultinomial")
def stateless_multinomial(
    logits: Value, num_samples: Value, seed: Value, *, output_dtype: Dtype
) -> Value:
    shape = _multinomial_shape(logits, num_samples)
    return p.cast(_draw_classes(streams.stateless(seed), logits, shape), output_dtype)
