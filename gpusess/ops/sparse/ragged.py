"""Ragged tensors: flat values, and for each ragged axis the offsets at which its rows split."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, require_supported
from gpusess.ops.array.partitioning import require_indices
from gpusess.ops.registry import host_op
from gpusess.ops.sparse import coordinates
from gpusess.ops.sparse.coordinates import Sparse, places_in_runs
from gpusess.ops.sparse.structure import fill_empty_rows
from gpusess.primitives import Array, Dtype


def row_lengths(splits: Array, item_count: int) -> Array:
    """The lengths of the rows into which valid splits cut that many items."""
    require(splits.ndim == 1 and splits.size, "ragged splits must be a vector that is not empty")
    lengths = np.diff(splits)
    require(
        splits[0] == 0 and splits[-1] == item_count and lengths.min(initial=0) >= 0,
        f"ragged splits must ascend from 0 to the number of values, {item_count}",
    )
    return lengths


def splits_of(lengths: Array, dtype: Dtype) -> Array:
    require(lengths.sum() <= np.iinfo(dtype).max, f"the row splits do not fit in {dtype}")
    return np.concatenate([[0], lengths.cumsum()]).astype(dtype)


def _nested_lengths(nested_splits: Sequence[Array], values: Array) -> list[Array]:
    require(values.ndim, "the values of a ragged tensor must not be a scalar")
    item_counts = [splits.size - 1 for splits in nested_splits[1:]] + [len(values)]
    return list(map(row_lengths, nested_splits, item_counts))


def _locate(nested_lengths: Sequence[Array]) -> tuple[Array, list[int]]:
    """The coordinates of each flat value, and the least dense shape that holds them all."""
    shape = [len(nested_lengths[0])]
    indices = np.arange(shape[0], dtype=np.int64)[:, None]
    for lengths in nested_lengths:
        indices = np.column_stack([indices.repeat(lengths, 0), places_in_runs(lengths)])
        shape.append(int(lengths.max(initial=0)))
    return indices, shape


@host_op("RaggedTensorToSparse")
def ragged_to_sparse(nested_splits: list[Array], values: Array) -> Sparse:
    nested_lengths = _nested_lengths(nested_splits, values)
    ragged_rank = len(nested_lengths)
    for axis in range(1, values.ndim):
        nested_lengths.append(np.full(math.prod(values.shape[:axis]), values.shape[axis]))
    indices, shape = _locate(nested_lengths)
    shape[ragged_rank + 1 :] = values.shape[1:]
    return indices, values.reshape(-1), np.array(shape, np.int64)


def _partition_lengths(partitions: list[Array], kinds: list[str], values: Array) -> list[Array]:
    """The row lengths of each ragged axis, from either way of writing it down."""
    require(len(kinds) == len(partitions), "each row partition tensor must have one type")
    if kinds[0] == "FIRST_DIM_SIZE":
        require(partitions[0].size == 1 and len(kinds) > 1, "invalid FIRST_DIM_SIZE partition")
        row_count, partitions, kinds = partitions[0].item(), partitions[1:], kinds[1:]
    else:
        require(kinds[0] == "ROW_SPLITS", f"Cannot handle {kinds[0]} in first dimension.")
        row_count = partitions[0].size - 1
    require(row_count >= 0, "the number of rows must not be negative")
    nested_lengths = []
    for partition, kind in zip(partitions, kinds, strict=True):
        require_supported(kind in ("ROW_SPLITS", "VALUE_ROWIDS"), f"The row partition {kind}")
        require_rank(partition, 1, "a row partition")
        if kind == "ROW_SPLITS":
            require(partition.size == row_count + 1, f"expected {row_count + 1} row splits")
            lengths = row_lengths(partition, partition[-1])
        else:
            require_indices(partition, row_count, "value_rowids")
            require((partition[:-1] <= partition[1:]).all(), "value_rowids must be sorted")
            lengths = np.bincount(partition, minlength=row_count)
        nested_lengths.append(lengths)
        row_count = int(lengths.sum())
    require(values.shape[:1] == (row_count,), f"the partitions describe {row_count} values")
    return nested_lengths


@host_op("RaggedTensorToTensor")
def ragged_to_dense(
    shape: Array,
    values: Array,
    default: Array,
    partitions: list[Array],
    *,
    row_partition_types: list[str],
) -> Array:
    indices, bounds = _locate(_partition_lengths(partitions, row_partition_types, values))
    item_shape = values.shape[1:]
    natural = [*bounds, *item_shape]
    wanted = [-1] * len(natural) if shape.ndim == 0 and shape == -1 else shape.tolist()
    require(
        np.shape(wanted) == (len(natural),) and min(wanted) >= -1,
        f"shape must have {len(natural)} extents, got {wanted}",
    )
    sizes = [own if size == -1 else size for size, own in zip(wanted, natural, strict=True)]
    require(
        tuple(sizes[len(bounds) :]) == item_shape
        and p.broadcast_shapes(default.shape, item_shape) == item_shape,
        f"shape {wanted} and a default value of shape {list(default.shape)} must agree with "
        f"values of shape {list(values.shape)}",
    )
    dense = np.full(coordinates.dense_shape(np.array(sizes)), default)
    fits = (indices < sizes[: len(bounds)]).all(1)
    dense[tuple(indices[fits].T)] = values[fits]
    return dense


@host_op("RaggedGather")
def ragged_gather(
    nested_splits: list[Array], values: Array, indices: Array, *, OUTPUT_RAGGED_RANK: int
) -> tuple[list[Array], Array]:
    ragged_rank = len(nested_splits) + indices.ndim - 1
    require(ragged_rank == OUTPUT_RAGGED_RANK, f"OUTPUT_RAGGED_RANK must be {ragged_rank}")
    nested_lengths, dtype = _nested_lengths(nested_splits, values), nested_splits[0].dtype
    require_indices(indices, len(nested_lengths[0]), "indices")
    gathered = [
        splits_of(np.full(math.prod(indices.shape[:axis]), indices.shape[axis]), dtype)
        for axis in range(1, indices.ndim)
    ]
    rows = indices.reshape(-1)
    for splits, all_lengths in zip(nested_splits, nested_lengths, strict=True):
        lengths = all_lengths[rows]
        gathered.append(splits_of(lengths, dtype))
        rows = splits[rows].repeat(lengths) + places_in_runs(lengths)
    # With a scalar index, the result has no outer axis to split.
    return gathered if indices.ndim else gathered[1:], values[rows]


@host_op("RaggedRange")
def ragged_range(
    starts: Array, limits: Array, deltas: Array, *, Tsplits: Dtype
) -> tuple[Array, Array]:
    shapes = {x.shape for x in (starts, limits, deltas) if x.ndim}
    require(
        len(shapes) <= 1 and all(len(shape) == 1 for shape in shapes),
        "starts, limits and deltas must be scalars or vectors of one length",
    )
    dtype = starts.dtype
    starts, limits, deltas = np.broadcast_arrays(*np.atleast_1d(starts, limits, deltas))
    require(deltas.all(), "Requires delta != 0")
    if dtype.kind == "i":
        counts = -((starts.astype(np.int64) - limits) // deltas)
    else:
        counts = np.ceil((limits - starts) / deltas)
    counts = np.where(np.where(deltas > 0, limits < starts, limits > starts), 0, counts)
    require(
        ((counts >= 0) & (counts < np.iinfo(Tsplits).max)).all(),
        f"the length of a range does not fit in {Tsplits}",
    )
    lengths = counts.astype(np.int64)
    splits = splits_of(lengths, Tsplits)
    values = starts.repeat(lengths) + places_in_runs(lengths) * deltas.repeat(lengths)
    return splits, values.astype(dtype)


@host_op("RaggedFillEmptyRows")
def ragged_fill_empty_rows(
    row_ids: Array, values: Array, row_count: Array, default: Array
) -> tuple[Array, ...]:
    require_rank(row_count, 0, "nrows")
    require(
        row_ids.ndim == 1 and row_ids.shape == values.shape,
        "value_rowids and values must be vectors of one length",
    )
    indices, *others = fill_empty_rows(row_ids[:, None], values, int(row_count), default)
    return indices[:, 0], *others
