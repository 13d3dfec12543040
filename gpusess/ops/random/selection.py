"""Shuffling, and the candidates of sampled losses."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpusess.ops.arguments import require, require_rank
from gpusess.ops.random import distributions, streams
from gpusess.ops.random.philox import Stream
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array

_BLOCKS_PER_CANDIDATE = 512


def _swaps_needed(x: Array) -> int:
    return len(x) - 1 if x.size > 1 else 0


def _shuffled(stream: Stream, x: Array) -> Array:
    """The Fisher-Yates shuffle of the rows."""
    swaps = _swaps_needed(x)
    if not swaps:
        return x
    words = distributions.draw(distributions.bits, stream, (swaps,), np.dtype(np.uint32)).array
    positions = np.arange(swaps)
    order = list(range(len(x)))
    for here, there in enumerate((positions + words % (len(x) - positions)).tolist()):
        order[here], order[there] = order[there], order[here]
    return x[order]


@host_op("RandomShuffle")
def shuffle(x: Array, *, node: NodeContext, seed: int, seed2: int) -> Array:
    return _shuffled(streams.reserve_on_host(node, seed, seed2, -(-_swaps_needed(x) // 4)), x)


@host_op("StatelessShuffle")
def stateless_shuffle(x: Array, *source: Array) -> Array:
    return _shuffled(streams.stateless(*source), x)


class _Sampler(NamedTuple):
    draw: Callable[[Stream, int, int], Array]  # Takes the counts of samples and of classes.
    probability: Callable[[Array, int], Array]  # Takes class numbers and the count of classes.


def _draw_uniform(stream: Stream, count: int, classes: int) -> Array:
    words = distributions.draw(distributions.bits, stream, (count,), np.dtype(np.uint64)).array
    return (words % classes).astype(np.int64)


def _draw_log_uniform(stream: Stream, count: int, classes: int) -> Array:
    unit = distributions.draw(distributions.uniform, stream, (count,), distributions.FLOAT64).array
    drawn: Array = (np.exp(unit * np.log1p(classes)).astype(np.int64) - 1) % classes
    return drawn


_SAMPLERS = {
    "UniformCandidateSampler": _Sampler(_draw_uniform, lambda x, n: np.full(x.shape, 1 / n)),
    "LogUniformCandidateSampler": _Sampler(
        _draw_log_uniform, lambda x, n: np.log1p(1 / (x + 1)) / np.log1p(n)
    ),
}


def _draw_distinct(
    sampler: _Sampler, stream: Stream, count: int, classes: int
) -> tuple[Array, int]:
    """The first distinct classes in the stream, and the number of draws that they took."""
    require(count <= classes, f"cannot sample {count} distinct classes out of {classes}")
    draws = 2 * count
    while True:
        drawn = sampler.draw(stream, draws, classes)
        firsts = np.sort(np.unique(drawn, return_index=True)[1])[:count]
        if firsts.size == count:
            return drawn[firsts], int(firsts[-1]) + 1
        draws *= 2


def _require_true_classes(true_classes: Array, num_true: int) -> None:
    require(
        true_classes.shape[1:] == (num_true,),
        f"true_classes must have shape [batch, {num_true}], got {list(true_classes.shape)}",
    )


@host_op(*_SAMPLERS)
def sample_candidates(
    true_classes: Array,
    *,
    node: NodeContext,
    num_true: int,
    num_sampled: int,
    unique: bool,
    range_max: int,
    seed: int,
    seed2: int,
) -> tuple[Array, Array, Array]:
    """The candidates, and how often each true class and each candidate is expected among them."""
    _require_true_classes(true_classes, num_true)
    require(min(num_sampled, range_max) > 0, "num_sampled and range_max must be positive")
    is_valid = (true_classes >= 0) & (true_classes < range_max)
    require(is_valid.all(), f"true_classes must be in [0, {range_max})")
    sampler = _SAMPLERS[node.type]
    stream = streams.reserve_on_host(node, seed, seed2, num_sampled * _BLOCKS_PER_CANDIDATE)
    if unique:
        candidates, draws = _draw_distinct(sampler, stream, num_sampled, range_max)
    else:
        candidates, draws = sampler.draw(stream, num_sampled, range_max), num_sampled

    def expected_count(classes: Array) -> Array:
        chance = sampler.probability(classes, range_max)
        count = chance * draws if draws == num_sampled else -np.expm1(draws * np.log1p(-chance))
        return np.asarray(count, np.float32)

    return candidates, expected_count(true_classes), expected_count(candidates)


@host_op("ComputeAccidentalHits")
def accidental_hits(
    true_classes: Array, candidates: Array, *, num_true: int
) -> tuple[Array, Array, Array]:
    """For each true class that was also sampled: its row, and its last place among the samples."""
    _require_true_classes(true_classes, num_true)
    require_rank(candidates, 1, "sampled_candidates")
    rows, columns = np.nonzero(np.isin(true_classes, candidates))
    order = np.argsort(candidates, kind="stable")
    places = order[np.searchsorted(candidates[order], true_classes[rows, columns], "right") - 1]
    weights = np.full(rows.size, np.finfo(np.float32).min, np.float32)
    return rows.astype(np.int32), places.astype(np.int64), weights
