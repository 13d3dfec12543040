"""Reductions, scans, sorting and the contraction behind every matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.primitives import elementwise as ew
from gpusess.primitives import movement
from gpusess.primitives.layout import Shape
from gpusess.primitives.value import Dtype, Primitive, Value

type Combiner = Literal["sum", "prod", "max", "min"]

# The elementwise primitive that joins two partial results. On bool, max is any and min is all.
COMBINING_PRIMITIVE = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}

_MOST_COPIED = 1 << 24  # Elements of a strided operand that one matrix product may copy.


def identity_of(combiner: Combiner, dtype: Dtype) -> Any:
    """The result of reducing nothing."""
    if combiner in ("sum", "prod"):
        return dtype.type(combiner == "prod")
    if dtype.kind == "b":
        return np.bool_(combiner == "min")
    if dtype.kind in "iu":
        return dtype.type(np.iinfo(dtype).min if combiner == "max" else np.iinfo(dtype).max)
    return dtype.type(-np.inf if combiner == "max" else np.inf)


def _evaluate_reduce(xp: Any, x: Any, *, combiner: Combiner, depth: int) -> Any:
    axes = tuple(range(x.ndim - depth, x.ndim))
    if combiner == "sum" and x.dtype == np.float32:
        # NumPy adds pairwise only along contiguous axes; along others the error grows with size.
        return x.sum(axes, dtype=np.float64)
    return getattr(x, combiner)(axes)


def _infer_contract(a: Value, b: Value, *, batch: int, depth: int) -> tuple[Shape, Dtype]:
    if (*a.shape[:batch], *a.shape[a.ndim - depth :]) != b.shape[:-1]:
        raise InvalidArgumentError.of(f"cannot multiply shapes {list(a.shape)} and {list(b.shape)}")
    return (*a.shape[: a.ndim - depth], b.shape[-1]), ew.require_kind(
        "contract", ew.common_dtype(a, b)
    )


def _evaluate_contract(xp: Any, a: Any, b: Any, *, batch: int, depth: int) -> Any:
    kept = a.shape[: a.ndim - depth]
    axis = next((i for i in range(batch, len(kept)) if kept[i] > 1), None)
    if a.size > _MOST_COPIED and not a.flags.c_contiguous and axis is not None:
        halves = xp.array_split(a, 2, axis)  # Overlapping windows would be copied many times over.
        products = [_evaluate_contract(xp, half, b, batch=batch, depth=depth) for half in halves]
        return xp.concatenate(products, axis)
    inner = math.prod(b.shape[batch:-1])
    left = a.reshape(*kept[:batch], -1, inner)
    return xp.matmul(left, b.reshape(*kept[:batch], inner, -1)).reshape(*kept, -1)


# Both reduce over trailing axes; the public functions bring the axes there with a view.
REDUCE = Primitive(
    "reduce", lambda x, *, combiner, depth: (x.shape[: x.ndim - depth], x.dtype), _evaluate_reduce
)
CONTRACT = Primitive("contract", _infer_contract, _evaluate_contract)
SCAN = Primitive(
    "scan",
    lambda x, *, combiner, axis: (x.shape, x.dtype),
    lambda xp, x, *, combiner, axis: getattr(xp, f"cum{combiner}")(x, axis),
)
ARGSORT = Primitive(
    "argsort",
    lambda x: (x.shape, np.dtype(np.int32)),
    lambda xp, x: xp.argsort(x, axis=-1, kind="stable"),
    host_only=True,
)


def reduce(
    combiner: Combiner, x: Value, axes: Sequence[int] | None = None, keepdims: bool = False
) -> Value:
    """Reduce over the axes, or over all. The dtype stays; max and min propagate NaN."""
    ew.require_kind(combiner, x.dtype)
    every = range(x.ndim)
    reduced = sorted(
        {movement.normalize_axis(a, x.ndim) for a in (every if axes is None else axes)}
    )
    kept = [axis for axis in every if axis not in reduced]
    shape = [1 if i in reduced else x.shape[i] for i in (every if keepdims else kept)]
    if x.size == 0:
        return movement.full(shape, identity_of(combiner, x.dtype), x.dtype)
    if x.size != math.prod(shape):
        moved = movement.transpose(ew.widen(x), kept + reduced)
        x = ew.cast(REDUCE(moved, combiner=combiner, depth=len(reduced)), x.dtype)
    return movement.reshape(x, shape)


def scan(combiner: Literal["sum", "prod"], x: Value, axis: int) -> Value:
    """The inclusive running sum or product."""
    ew.require_kind(combiner, x.dtype)
    axis = movement.normalize_axis(axis, x.ndim)
    return ew.cast(SCAN(ew.widen(x), combiner=combiner, axis=axis), x.dtype)


def argsort(x: Value) -> Value:
    """The int32 positions that sort the last axis: ascending, stable, NaN last."""
    return ARGSORT(ew.widen(x))


def contract(a: Value, b: Value, batch: int = 0, depth: int = 1) -> Value:
    """`a[B..., M..., K...]` times `b[B..., K..., N]`, summed over K, giving `[B..., M..., N]`.

    `batch` and `depth` count the axes in B and K.
    """
    shape, dtype = _infer_contract(a, b, batch=batch, depth=depth)
    if a.size == 0:
        return movement.zeros(shape, dtype)
    return ew.cast(CONTRACT(ew.widen(a), ew.widen(b), batch=batch, depth=depth), dtype)


def matmul(a: Value, b: Value) -> Value:
    """The product of matrices, or of stacks of them that broadcast."""
    if a.ndim < 2 or b.ndim < 2 or a.shape[-1] != b.shape[-2]:
        raise InvalidArgumentError.of(
            f"Matrix size-incompatible: In[0]: {list(a.shape)}, In[1]: {list(b.shape)}"
        )
    stack = ew.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a = movement.broadcast_to(a, (*stack, *a.shape[-2:]))
    if math.prod(b.shape[:-2]) == 1:
        return contract(a, movement.reshape(b, b.shape[-2:]))
    return contract(a, movement.broadcast_to(b, (*stack, *b.shape[-2:])), batch=len(stack))
