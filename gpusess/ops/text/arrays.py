"""From arrays to Python's lists and back, which is the quickest way through strings."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusess.ops.arguments import require, require_rank
from gpusess.ops.sparse.coordinates import places_in_runs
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
    lengths = np.fromiter(map(len, rows), np.int64, len(rows))
    return sparse_matrix(flattened(rows, dtype), lengths)


def sparse_matrix(values: Array, lengths: Array) -> tuple[Array, Array, Array]:
    """The same, from the rows' values in one vector, and their lengths."""
    width = lengths.item(lengths.argmax()) if lengths.size else 0
    indices = np.zeros((len(values), 2), np.int64)
    if width > 1:
        indices[:, 0] = np.arange(len(lengths)).repeat(lengths)
        indices[:, 1] = places_in_runs(lengths)
    else:
        indices[:, 0] = lengths.nonzero()[0]
    return indices, values, np.array((len(lengths), width), np.int64)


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
