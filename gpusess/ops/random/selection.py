"""Shuffling, and the bookkeeping of sampled losses."""

from __future__ import annotations

import numpy as np

from gpusess.ops.arguments import require, require_rank
from gpusess.ops.random import distributions, streams
from gpusess.ops.random.philox import Stream
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array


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


@host_op("ComputeAccidentalHits")
def accidental_hits(
    true_classes: Array, candidates: Array, *, num_true: int
) -> tuple[Array, Array, Array]:
    """For each true class that was also sampled: its row, and its last place among the samples."""
    require_rank(true_classes, 2, "true_classes")
    require_rank(candidates, 1, "sampled_candidates")
    require(true_classes.shape[1] == num_true, f"true_classes must have {num_true} columns")
    rows, columns = np.nonzero(np.isin(true_classes, candidates))
    order = np.argsort(candidates, kind="stable")
    places = order[np.searchsorted(candidates[order], true_classes[rows, columns], "right") - 1]
    weights = np.full(rows.size, np.finfo(np.float32).min, np.float32)
    return rows.astype(np.int32), places.astype(np.int64), weights
