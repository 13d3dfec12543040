"""From arrays to Python's lists and back, which is the quickest way through strings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusess.ops.arguments import require, require_rank
from gpusess.primitives import Array

# The indices of a matrix with one row, as a request for one example has for each feature.
_ONE_ROW = np.arange(1024, dtype=np.int64)[:, None] * np.array([0, 1], np.int64)
_ONE_ROW.flags.writeable = False


def elements(x: Array) -> list[Any]:
    return x.ravel().tolist()


def scalar(x: Array, name: str) -> Any:
    require_rank(x, 0, name)
    return x.item()


def each(function: Callable[[Any], Any], x: Array, dtype: DTypeLike = object) -> Array:
    return np.fromiter(map(function, elements(x)), dtype, x.size).reshape(x.shape)


def flattened(rows: Iterable[Iterable[Any]], dtype: DTypeLike) -> Array:
    items: list[Any] = []
    for row in rows:
        items += row
    return np.fromiter(items, dtype, len(items))


def row_splits(rows: Iterable[Sequence[Any]], dtype: DTypeLike) -> Array:
    return np.array([0, *itertools.accumulate(map(len, rows))], dtype)


def as_sparse(rows: Sequence[Sequence[Any]], dtype: DTypeLike) -> tuple[Array, Array, Array]:
    """The indices, values and shape of a sparse matrix whose rows are filled from the left."""
    if len(rows) == 1 and (length := len(rows[0])) <= len(_ONE_ROW):
        return (
            _ONE_ROW[:length],
            np.fromiter(rows[0], dtype, length),
            np.array((1, length), np.int64),
        )
    listed, values = list(map(len, rows)), flattened(rows, dtype)
    lengths = np.array(listed, np.int64)
    indices = np.empty((len(values), 2), np.int64)
    indices[:, 0] = np.arange(len(rows)).repeat(lengths)
    indices[:, 1] = np.arange(len(values)) - (lengths.cumsum() - lengths).repeat(lengths)
    return indices, values, np.array((len(rows), max(listed, default=0)), np.int64)


def between_splits(values: Array, splits: Array) -> list[list[Any]]:
    """The opposite of `flattened` and `row_splits`."""
    require_rank(values, 1, "the values")
    require_rank(splits, 1, "the splits")
    items, bounds = values.tolist(), splits.tolist()
    require(
        bounds[:1] == [0] and bounds[-1] == len(items) and bounds == sorted(bounds),
        "the splits must rise from 0 to the number of values",
    )
    return [items[start:end] for start, end in itertools.pairwise(bounds)]
