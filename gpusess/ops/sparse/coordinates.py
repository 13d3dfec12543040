"""Checking, ordering and grouping the indices of sparse tensors: matrices with a row per entry."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpusess.dtypes import is_float
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require
from gpusess.primitives import Array, Value

Sparse = tuple[Array, Array, Array]  # Indices, values and dense shape.

_MOST_ELEMENTS = 2**63 - 1


def require_sparse(indices: Array | Value, values: Array | Value, shape: Array | Value) -> None:
    """The three parts of a sparse tensor fit together."""
    if values.ndim != 1 or shape.ndim != 1 or indices.shape != (values.size, shape.size):
        raise InvalidArgumentError.of(
            "a sparse tensor's indices, values and shape must have shapes [N, R], [N] and [R], "
            f"got {list(indices.shape)}, {list(values.shape)} and {list(shape.shape)}"
        )


def dense_shape(shape: Array) -> list[int]:
    sizes: list[int] = shape.tolist()
    if shape.ndim != 1 or (sizes and min(sizes) < 0) or math.prod(sizes) > _MOST_ELEMENTS:
        raise InvalidArgumentError.of(f"{sizes} is not a valid dense shape")
    return sizes


def _reject_first(indices: Array, is_bad: Array, problem: str) -> None:
    if is_bad.any():
        entry = is_bad.argmax()
        raise InvalidArgumentError.of(f"indices[{entry}] = {indices[entry].tolist()} {problem}")


def require_inside(indices: Array, shape: Array) -> None:
    is_outside = (indices < 0) | (indices >= shape)
    if is_outside.any():
        is_bad = np.logical_or.reduce(is_outside, 1)
        _reject_first(indices, is_bad, f"is out of bounds for shape {shape.tolist()}")


def require_ordered(indices: Array, positions: Array) -> None:
    """The entries, whose row-major positions are given, ascend strictly."""
    if len(positions) > 1 and np.count_nonzero(positions[1:] <= positions[:-1]):
        steps = np.diff(positions, prepend=-1)
        _reject_first(indices, steps < 0, "is out of order. Use `tf.sparse.reorder`")
        _reject_first(indices, steps == 0, "is repeated")


def flat_positions(indices: Array, shape: Sequence[int]) -> Array:
    """The row-major position of each entry."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    positions: Array = indices.dot(np.array(strides, np.int64))
    return positions


def checked_positions(indices: Array, shape: Array) -> Array:
    """The same, for entries that have to be inside a valid shape."""
    try:
        return np.asarray(np.ravel_multi_index(indices.T, shape.tolist()))
    except (ValueError, TypeError):  # NumPy also refuses some shapes without axes or elements.
        require_inside(indices, shape)
        return flat_positions(indices, shape.tolist())


def row_major_order(indices: Array) -> Array:
    """The stable order of the entries. It holds for shapes too large for flat positions too."""
    return np.lexsort(indices.T[::-1]) if indices.size else np.arange(len(indices))


def run_starts(keys: Array) -> Array:
    """Where each run of equal keys (numbers, or rows of them) begins."""
    is_start = np.empty(len(keys), bool)
    is_start[:1] = True
    differs = keys[1:] != keys[:-1]
    is_start[1:] = differs.any(1) if keys.ndim > 1 else differs
    return is_start.nonzero()[0]


def run_lengths(starts: Array, total: int) -> Array:
    lengths = np.empty_like(starts)
    lengths[:-1], lengths[-1:] = starts[1:], total
    lengths -= starts
    return lengths


def places_in_runs(lengths: Array) -> Array:
    """`0, 1, ..., n - 1` for each length `n`, joined."""
    firsts = (lengths.cumsum() - lengths).repeat(lengths)
    places: Array = np.arange(len(firsts)) - firsts
    return places


def group(indices: Array) -> tuple[Array, Array]:
    """The distinct rows in row-major order, and which of them each row is."""
    order = row_major_order(indices)
    starts = run_starts(indices[order])
    numbers = np.empty(len(indices), np.int64)
    numbers[order] = np.repeat(np.arange(len(starts)), run_lengths(starts, len(indices)))
    return indices[order[starts]], numbers


def widen(values: Array) -> Array:
    """16-bit floats as float32, for sums; others as they are."""
    return values.astype(np.float32) if values.itemsize == 2 and is_float(values.dtype) else values


def combine_by_key(combiner: np.ufunc, keys: Array, rows: Array, count: int) -> Array:
    """For each key in `[0, count)`, its rows combined, or zeros if it has none."""
    order = keys.argsort(kind="stable")
    starts = run_starts(keys[order])
    result = np.zeros((count, *rows.shape[1:]), rows.dtype)
    result[keys[order[starts]]] = combiner.reduceat(widen(rows[order]), starts)
    return result


def look_up(indices: Array, values: Array, wanted: Array) -> Array:
    """The value at each wanted index, or zero where there is no entry."""
    require(
        values.ndim == 1 and wanted.ndim == 2 and indices.shape == (len(values), wanted.shape[1]),
        f"values of shape {list(values.shape)} and indices of shapes {list(indices.shape)} and "
        f"{list(wanted.shape)} do not fit together",
    )
    distinct, numbers = group(np.concatenate([indices, wanted]))
    table = np.zeros(len(distinct), values.dtype)
    table[numbers[: len(indices)]] = values
    return table[numbers[len(indices) :]]
