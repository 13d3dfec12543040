"""Primitives that move elements by indices that are data.

No index can reach outside its array. An op that must reject bad indices adds a check of its own.
"""

from __future__ import annotations

from typing import Any, Literal

import numpy as np

from gpusess.errors import InvalidArgumentError
from gpusess.primitives import elementwise as ew
from gpusess.primitives import movement
from gpusess.primitives.layout import Shape
from gpusess.primitives.reduction import COMBINING_PRIMITIVE, Combiner
from gpusess.primitives.value import Dtype, Primitive, Value


def _infer_take(x: Value, indices: Value, *, axis: int) -> tuple[Shape, Dtype]:
    return (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]), x.dtype


def _infer_scatter(x: Value, indices: Value, updates: Value, **_: Any) -> tuple[Shape, Dtype]:
    if indices.ndim != 1 or x.ndim == 0 or updates.shape != (indices.size, *x.shape[1:]):
        raise InvalidArgumentError.of(
            f"updates of shape {list(updates.shape)} do not fit indices of shape "
            f"{list(indices.shape)} into shape {list(x.shape)}"
        )
    return x.shape, ew.common_dtype(x, updates)


def _evaluate_scatter(xp: Any, x: Any, indices: Any, updates: Any, *, combiner: str) -> Any:
    result = x.copy()
    inside = (indices >= 0) & (indices < len(x))
    if not inside.all():
        indices, updates = indices[inside], updates[inside]
    if combiner == "replace":
        result[indices] = updates
    else:
        getattr(xp, COMBINING_PRIMITIVE[combiner]).at(result, indices, updates)
    return result


TAKE = Primitive("take", _infer_take, lambda xp, x, indices, *, axis: x.take(indices, axis))
# CuPy leaves the order of repeated indices open, and lacks some of the combiners.
SCATTER = Primitive("scatter", _infer_scatter, _evaluate_scatter, host_only=True)


def _as_indices(indices: Value, size: int) -> Value:
    fits = indices.dtype == np.int32 and size < 2**31
    return indices if fits else ew.cast(indices, np.int64)


def take(x: Value, indices: Value, axis: int = 0) -> Value:
    """`np.take`, with each index clamped into `[0, size)`. An empty axis gives zeros."""
    axis = movement.normalize_axis(axis, x.ndim)
    size = x.shape[axis]
    if size == 0:
        return movement.zeros(*_infer_take(x, indices, axis=axis))
    indices = ew.clip(_as_indices(indices, size), 0, size - 1)
    if indices.is_constant and indices.ndim == 0:
        return movement.index_axis(x, axis, int(indices.array))
    return TAKE(x, indices, axis=axis)


def scatter(
    combiner: Combiner | Literal["replace"], x: Value, indices: Value, updates: Value
) -> Value:
    """`x` with row `indices[i]` combined with `updates[i]`, for each `i` in order.

    Indices outside `[0, len(x))` are dropped.
    """
    _infer_scatter(x, indices, updates)
    if combiner not in ("replace", "sum"):
        ew.require_kind(combiner, x.dtype)
    if indices.size == 0:
        return x
    return SCATTER(x, _as_indices(indices, x.shape[0]), updates, combiner=combiner)
