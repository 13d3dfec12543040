"""Feature crosses: for each example, every way to pick one feature from each column."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gpusess.ops.arguments import require, require_rank, require_supported
from gpusess.ops.array.partitioning import require_indices
from gpusess.ops.registry import host_op
from gpusess.ops.sparse.coordinates import Sparse, places_in_runs, require_sparse
from gpusess.ops.sparse.ragged import row_lengths, splits_of
from gpusess.ops.text.arrays import each
from gpusess.ops.text.hashing import MASK_64, fingerprint_function, sip_hash
from gpusess.primitives import Array, Dtype

_SEPARATOR = b"_X_"
_MULTIPLIER = np.uint64(0xC6A4A7935BD1E995)


class _Column(NamedTuple):
    """The features, strings or integers, of all examples, and how many each example has."""

    features: Array
    counts: Array
    is_dense: bool = False


def _sparse_columns(
    all_indices: list[Array], all_values: list[Array], shapes: list[Array]
) -> list[_Column]:
    require(len(all_indices) == len(all_values), "each sparse input needs indices and values")
    columns = []
    for indices, values, shape in zip(all_indices, all_values, shapes, strict=True):
        require_sparse(indices, values, shape)
        require(shape.size == 2 and shape[0] >= 0, f"invalid shape of a matrix: {shape.tolist()}")
        rows = indices[:, 0]
        require_indices(rows, shape[0], "rows")
        counts = np.bincount(rows, minlength=shape[0])
        columns.append(_Column(values[rows.argsort(kind="stable")], counts))
    return columns


def _dense_column(matrix: Array) -> _Column:
    require_rank(matrix, 2, "a dense input")
    return _Column(matrix.reshape(-1), np.full(len(matrix), matrix.shape[1]), is_dense=True)


def _pick(
    columns: Sequence[_Column], encode: Callable[[_Column], Array]
) -> tuple[list[Array], Array]:
    """Each column's encoded feature in each cross, and each example's number of crosses."""
    require(columns, "a cross needs at least one input")
    batch_sizes = sorted({len(column.counts) for column in columns})
    require(len(batch_sizes) == 1, f"the inputs must have one batch size, got {batch_sizes}")
    totals = np.prod([column.counts for column in columns], 0, np.float64)  # Cannot overflow.
    require(totals.sum() < 2**53, "there are too many crosses")
    totals = totals.astype(np.int64)
    numbers, picked = places_in_runs(totals), []
    for column in reversed(columns):  # The last column varies fastest.
        numbers, places = np.divmod(numbers, column.counts.repeat(totals))
        starts = column.counts.cumsum() - column.counts
        picked.append(encode(column)[starts.repeat(totals) + places])
    return picked[::-1], totals


def _as_text(column: _Column) -> Array:
    if column.features.dtype == object:
        return column.features
    return each(lambda number: b"%d" % number, column.features, object)


def _as_fingerprints(column: _Column) -> Array:
    if column.features.dtype == object:
        return each(fingerprint_function(), column.features, np.uint64)
    return column.features.astype(np.uint64)


def _join(columns: Sequence[_Column], separator: bytes) -> tuple[Array, Array]:
    picked, totals = _pick(columns, _as_text)
    return np.array(list(map(separator.join, zip(*picked, strict=True))), object), totals


def _chain_fingerprints(first: Array, second: Array) -> Array:
    """TensorFlow's FingerprintCat64."""

    def fold(x: Array) -> Array:
        folded: Array = x ^ (x >> np.uint64(47))
        return folded

    mixed = first ^ _MULTIPLIER ^ fold(second * _MULTIPLIER) * _MULTIPLIER
    return fold(fold(mixed * _MULTIPLIER) * _MULTIPLIER)


def _buckets(fingerprints: Sequence[Array], count: int) -> Array:
    hashes = functools.reduce(_chain_fingerprints, fingerprints)
    return (hashes % np.uint64(count if count > 0 else 2**63 - 1)).astype(np.int64)


def _cross(
    columns: Sequence[_Column], is_hashed: bool, num_buckets: int, hash_key: int
) -> tuple[Array, Array]:
    if not is_hashed:
        return _join(columns, _SEPARATOR)
    picked, totals = _pick(columns, _as_fingerprints)
    return _buckets([np.array([hash_key & MASK_64], np.uint64), *picked], num_buckets), totals


def _as_sparse(crosses: Array, totals: Array) -> Sparse:
    indices = np.column_stack([np.arange(len(totals)).repeat(totals), places_in_runs(totals)])
    return indices, crosses, np.array([len(totals), totals.max(initial=0)], np.int64)


@host_op("SparseCross")
def sparse_cross(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
) -> Sparse:
    columns = [*_sparse_columns(indices, values, shapes), *map(_dense_column, dense)]
    return _as_sparse(*_cross(columns, hashed_output, num_buckets, hash_key))


@host_op("SparseCrossV2")
def sparse_cross_joined(
    indices: list[Array], values: list[Array], shapes: list[Array], dense: list[Array], sep: Array
) -> Sparse:
    require_rank(sep, 0, "sep")
    columns = [*_sparse_columns(indices, values, shapes), *map(_dense_column, dense)]
    return _as_sparse(*_join(columns, sep.item()))


@host_op("SparseCrossHashed")
def sparse_cross_hashed(
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    num_buckets: Array,
    strong_hash: Array,
    salt: Array,
) -> Sparse:
    require_rank(num_buckets, 0, "num_buckets")
    require_rank(strong_hash, 0, "strong_hash")
    require(salt.size == 2, f"salt must have 2 elements, got {salt.size}")
    key = int(salt.flat[0]), int(salt.flat[1])
    hash_bytes = functools.partial(sip_hash, key) if strong_hash else fingerprint_function()

    def encode(column: _Column) -> Array:
        if column.features.dtype == object:
            return each(hash_bytes, column.features, np.uint64)
        if column.is_dense:
            # TensorFlow's kernel crashes on it, so there is no answer to match.
            require_supported(not strong_hash, "The strong hash of a dense integer input")
            return column.features.astype(np.uint64)
        # TensorFlow hashes only the low four bytes of an integer.
        low_words = column.features.astype(np.uint32)
        return each(lambda word: hash_bytes(word.to_bytes(4, "little")), low_words, np.uint64)

    columns = [*_sparse_columns(indices, values, shapes), *map(_dense_column, dense)]
    picked, totals = _pick(columns, encode)
    return _as_sparse(_buckets(picked, int(num_buckets)), totals)


@host_op("RaggedCross")
def ragged_cross(
    ragged_values: list[Array],
    ragged_splits: list[Array],
    indices: list[Array],
    values: list[Array],
    shapes: list[Array],
    dense: list[Array],
    *,
    input_order: str,
    hashed_output: bool,
    num_buckets: int,
    hash_key: int,
    out_row_splits_type: Dtype,
) -> tuple[Array, Array]:
    require(
        sorted(input_order) == ["D"] * len(dense) + ["R"] * len(ragged_values) + ["S"] * len(values)
        and len(ragged_splits) == len(ragged_values),
        f"input_order {input_order!r} does not match the inputs",
    )
    require(all(x.ndim == 1 for x in ragged_values), "ragged inputs must have rank 2")
    ragged = zip(ragged_values, ragged_splits, strict=True)
    sources = {
        "D": map(_dense_column, dense),
        "R": (_Column(features, row_lengths(splits, len(features))) for features, splits in ragged),
        "S": iter(_sparse_columns(indices, values, shapes)),
    }
    columns = [next(sources[kind]) for kind in input_order]
    crosses, totals = _cross(columns, hashed_output, num_buckets, hash_key)
    return crosses, splits_of(totals, out_row_splits_type)
