"""Sums and means of chosen rows, as embedding look-ups combine them, and their gradients."""

from __future__ import annotations

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.array.partitioning import counts_up, require_indices
from gpusess.ops.registry import NodeContext, host_op
from gpusess.ops.sparse import coordinates
from gpusess.primitives import Array


def _spellings(*suffixes: str) -> list[str]:
    return [f"SparseSegment{kind}{end}" for kind in ("Sum", "Mean", "SqrtN") for end in suffixes]


def _require_arguments(data: Array, indices: Array, segment_ids: Array) -> None:
    if data.ndim == 0 or indices.ndim != 1 or indices.shape != segment_ids.shape:
        raise InvalidArgumentError.of(
            "the data must have rows, and indices and segment_ids be vectors of one length, got "
            f"shapes {list(data.shape)}, {list(indices.shape)} and {list(segment_ids.shape)}"
        )


def _row_count(count: Array, name: str) -> int:
    require_rank(count, 0, name)
    require(count >= 0, f"{name} must not be negative")
    return int(count)


def _normalize(rows: Array, counts: Array, op_type: str) -> Array:
    """Divide each row by the size of its segment, or the root of it, as the op's name says."""
    divisors = counts.astype(rows.dtype).reshape(-1, *[1] * (rows.ndim - 1))
    normalized: Array = rows / (divisors if "Mean" in op_type else np.sqrt(divisors))
    return normalized


@host_op(*_spellings("", "WithNumSegments"))
def sparse_segment_reduce(
    data: Array,
    indices: Array,
    segment_ids: Array,
    num_segments: Array | None = None,
    *,
    node: NodeContext,
) -> Array:
    _require_arguments(data, indices, segment_ids)
    needed = segment_ids.item(-1) + 1 if segment_ids.size else 0
    count = needed if num_segments is None else _row_count(num_segments, "num_segments")
    if not segment_ids.size:
        return np.zeros((count, *data.shape[1:]), data.dtype)
    require(needed <= count, "segment ids must be < num_segments")
    require(segment_ids.item(0) >= 0, "segment ids must be >= 0")
    require_indices(indices, len(data), "indices")
    rows = data.take(indices, 0)
    if len(rows) == count and counts_up(segment_ids):
        return rows
    steps = segment_ids[1:] - segment_ids[:-1]
    smallest_step = steps.item(steps.argmin()) if steps.size else 1
    require(smallest_step >= 0, "segment ids are not increasing")
    if smallest_step == 0:  # Otherwise no segment has more than one row.
        starts = coordinates.run_starts(segment_ids)
        rows = np.add.reduceat(coordinates.widen(rows), starts)
        if "Sum" not in node.type:
            rows = _normalize(rows, coordinates.run_lengths(starts, len(indices)), node.type)
        segment_ids = segment_ids[starts]
    if len(rows) == count:
        return rows.astype(data.dtype, copy=False)
    result = np.zeros((count, *data.shape[1:]), data.dtype)
    result[segment_ids] = rows
    return result


def _shares(
    gradient: Array, indices: Array, segment_ids: Array, row_count: int, op_type: str
) -> Array:
    """What each look-up adds to the gradient of its row."""
    _require_arguments(gradient, indices, segment_ids)
    require_indices(indices, row_count, "indices")
    require_indices(segment_ids, len(gradient), "segment_ids")
    shares = coordinates.widen(gradient.take(segment_ids, 0))
    if "Sum" in op_type:
        return shares
    return _normalize(shares, np.bincount(segment_ids)[segment_ids], op_type)


@host_op(*_spellings("Grad"))
def sparse_segment_grad(
    gradient: Array, indices: Array, segment_ids: Array, output_dim0: Array, *, node: NodeContext
) -> Array:
    count = _row_count(output_dim0, "output_dim0")
    shares = _shares(gradient, indices, segment_ids, count, node.type)
    totals = coordinates.combine_by_key(np.add, indices, shares, count)
    return totals.astype(gradient.dtype, copy=False)


@host_op(*_spellings("GradV2"))
def sparse_segment_grad_of_used_rows(
    gradient: Array, indices: Array, segment_ids: Array, output_dim0: Array, *, node: NodeContext
) -> tuple[Array, Array]:
    count = _row_count(output_dim0, "dense_output_dim0")
    shares = _shares(gradient, indices, segment_ids, count, node.type)
    used, numbers = np.unique(indices, return_inverse=True)
    totals = coordinates.combine_by_key(np.add, numbers, shares, len(used))
    return totals.astype(gradient.dtype, copy=False), used
