"""The largest elements of each row."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.array.indexing import take_per_example
from gpusess.ops.math.unary import is_finite
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value


def _pick(rows: Value, columns: Value) -> Value:
    return take_per_example(rows, columns, axis=rows.ndim - 1, batch_dims=rows.ndim - 1)


@op("TopK")
def top_k(x: Value, *, node: NodeContext, k: int) -> tuple[Value, Value]:
    """Ties go to the lower index, and NaN comes last."""
    require(x.ndim >= 1, "input must be >= 1-D, got a scalar")
    columns = x.shape[-1]
    require(0 <= k <= columns, f"k must be between 0 and the {columns} columns, got {k}")
    index_dtype = node.output_dtypes[1].storage
    require(columns <= np.iinfo(index_dtype).max, f"{index_dtype} cannot index {columns} columns")
    keys = ~x if x.dtype.kind in "iu" else -p.widen(x)  # Negating would overflow an integer.
    if k == 1:  # Two reductions, which need no sort.
        ordered = p.select(p.is_nan(keys), p.identity_of("min", keys.dtype), keys)
        is_best = p.equal(keys, p.reduce("min", ordered, [-1], keepdims=True))
        first = p.reduce("min", p.select(is_best, p.iota(columns, np.int32), columns), [-1], True)
        indices = p.select(first < columns, first, 0)
    else:
        indices = p.index_axis(p.argsort(keys), -1, slice(k))
    return _pick(x, indices), p.cast(indices, index_dtype)


@op("TopKV2")
def top_k_v2(x: Value, k: Value, *, node: NodeContext) -> tuple[Value, Value]:
    require_rank(k, 0, "k")
    return top_k(x, node=node, k=static_int(k, "k"))


@op("NthElement")
def nth_element(x: Value, n: Value, *, reverse: bool) -> Value:
    require_rank(n, 0, "n")
    require(x.ndim >= 1, "Input must be at least rank 1 but is rank 0")
    columns = x.shape[-1]
    effects.check((n >= 0) & (n < columns), f"n must be in [0, {columns})")
    return _pick(x, p.take(p.argsort(x), columns - 1 - n if reverse else n, -1))


@op("InTopKV2")
def in_top_k_v2(predictions: Value, targets: Value, k: Value) -> Value:
    """Ties count in the target's favour. A bad target, or a row that is not finite, gives False."""
    require_rank(predictions, 2, "predictions")
    require_rank(k, 0, "k")
    batch, classes = predictions.shape
    require(targets.shape == (batch,), f"targets must have shape [{batch}]: {list(targets.shape)}")
    is_target = p.equal(p.expand_dims(targets, 1), p.iota(classes, targets.dtype))
    score = p.reduce("max", p.select(is_target, predictions, -np.inf), [1], keepdims=True)
    better = p.reduce("sum", p.cast(predictions > score, k.dtype), [1])
    is_valid = (targets >= 0) & (targets < classes) & p.reduce("min", is_finite(predictions), [1])
    return is_valid & (better < k)


@op("InTopK")
def in_top_k(predictions: Value, targets: Value, *, k: int) -> Value:
    return in_top_k_v2(predictions, targets, p.constant(k, np.int64))
