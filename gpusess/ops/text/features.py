"""From the features of parsed Examples to dense, sparse and ragged tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from gpusess.errors import InvalidArgumentError, UnimplementedError
from gpusess.formats.schema import Message, message_class
from gpusess.ops.arguments import require
from gpusess.ops.array.partitioning import filled
from gpusess.ops.text import wire
from gpusess.ops.text.arrays import as_sparse, elements, flattened, row_splits, sparse_matrix
from gpusess.primitives import Array, Dtype
from gpusess.tensor_shape import TensorShape

_KINDS = {
    np.dtype(object): "bytes_list",
    np.dtype("f4"): "float_list",
    np.dtype("i8"): "int64_list",
}

LARGE_BATCH = 48  # Examples, from which reading a field of all at once is quicker.

type FeatureMap = Mapping[str, Message]
type Row = Sequence[Any]


class Outputs(NamedTuple):
    """The first outputs of every parsing op, in their order."""

    sparse_indices: list[Array]
    sparse_values: list[Array]
    sparse_shapes: list[Array]
    dense_values: list[Array]

    def add_sparse(self, tensor: tuple[Array, Array, Array], keeps_rows: bool = True) -> None:
        indices, values, shape = tensor
        self.sparse_indices.append(indices if keeps_rows else indices[:, 1:])
        self.sparse_values.append(values)
        self.sparse_shapes.append(shape if keeps_rows else shape[1:])


def parse(message_name: str, serialized: Array) -> list[Message]:
    require(serialized.ndim <= 1, "serialized must be a scalar or a vector")
    try:
        return list(map(message_class(message_name).FromString, elements(serialized)))
    except DecodeError:
        raise InvalidArgumentError.of(f"Could not parse the input as {message_name}") from None


def as_keys(keys: Array | Iterable[Array | bytes]) -> list[str]:
    """Feature names, from a vector, a list of scalars or an attribute."""
    listed = elements(keys) if isinstance(keys, np.ndarray) else keys
    return [(x if isinstance(x, bytes) else x.item()).decode("utf-8", "replace") for x in listed]


def paired(keys: Sequence[str], *settings: Sequence[Any]) -> list[tuple[Any, ...]]:
    for setting in settings:
        if len(setting) != len(keys):
            raise InvalidArgumentError.of(f"the keys {keys} lack a type, shape or default")
    return list(zip(keys, *settings, strict=True))


def values_of(features: Iterable[Message | None], key: str, dtype: Dtype, absent: Any) -> list[Row]:
    """Each feature's values, or `absent` if it is that, or of no kind."""
    wanted = _KINDS.get(dtype)
    if wanted is None:
        raise UnimplementedError.of(f"features of type {dtype} are not supported")
    rows: list[Row] = []
    for feature in features:
        row = absent if feature is None else getattr(feature, wanted).value[:]
        if not row and feature is not None and (kind := feature.WhichOneof("kind")) != wanted:
            if kind:
                raise InvalidArgumentError.of(
                    f"Key: {key}, Index: {len(rows)}. Data types don't match: "
                    f"expected a {wanted}, got a {kind}"
                )
            row = absent
        rows.append(row)
    return rows


def _column(examples: Sequence[FeatureMap], key: str, dtype: Dtype, absent: Any) -> list[Row]:
    return values_of([features.get(key) for features in examples], key, dtype, absent)


def require_counts(rows: Sequence[Row], key: str, count: int) -> None:
    for index, row in enumerate(rows):
        if len(row) != count:
            raise InvalidArgumentError.of(
                f"Key: {key}, Index: {index}. Number of values != expected: "
                f"got {len(row)}, but the shape has {count}"
            )


def padded(rows: Sequence[Row], width: int, fill: Any, dtype: Dtype) -> Array:
    result = np.empty((len(rows), width), dtype)
    result.fill(fill)
    for target, row in zip(result, rows, strict=True):
        target[: len(row)] = np.array(row, dtype)
    return result


def _fixed_length(
    rows: Sequence[Row | None], key: str, shape: Sequence[Any], default: Array
) -> Array:
    if default.size and default.shape != tuple(shape):
        raise InvalidArgumentError.of(
            f"the default of {key} has shape {list(default.shape)}, not {list(shape)}"
        )
    if not default.size and None in rows:
        raise InvalidArgumentError.of(f"Feature: {key} is required but could not be found.")
    complete = [elements(default) if row is None else row for row in rows]
    require_counts(complete, key, math.prod(shape))
    return flattened(complete, default.dtype).reshape((len(rows), *shape))


def _variable_length(rows: list[Row], key: str, step_shape: Sequence[Any], fill: Array) -> Array:
    require(fill.size == 1, f"the padding of {key} must be one element, got {fill.size}")
    step = math.prod(step_shape)
    require(
        step and not any(len(row) % step for row in rows),
        f"Key: {key}. The number of values is not a multiple of {step}",
    )
    width = max(map(len, rows), default=0)
    matrix = padded(rows, width, fill.item(), fill.dtype)
    return matrix.reshape(len(rows), width // step, *step_shape)


def sparse_and_dense(
    examples: Sequence[FeatureMap],
    is_batch: bool,
    sparse: Iterable[tuple[str, Dtype]],
    dense: Iterable[tuple[str, TensorShape, Array]],
) -> Outputs:
    outputs = Outputs([], [], [], [])
    for key, dtype in sparse:
        outputs.add_sparse(as_sparse(_column(examples, key, dtype, ()), dtype), is_batch)
    for key, shape, default in dense:
        dims = shape.dims
        if dims is None or None in dims[1:]:
            raise InvalidArgumentError.of(f"the shape of {key} is {shape}, which is not known")
        rows = _column(examples, key, default.dtype, () if None in dims else None)
        if None in dims:
            values = _variable_length(rows, key, dims[1:], default)
        else:
            values = _fixed_length(rows, key, dims, default)
        outputs.dense_values.append(values if is_batch else values[0, ...])
    return outputs


def _dense_column(column: wire.Column, shape: TensorShape, default: Array) -> Array:
    values, lengths, present = column
    count, dims = len(lengths), shape.dims
    if dims is None or None in dims[1:]:
        raise wire.Unusual
    sizes = [size for size in dims if size is not None]
    step = math.prod(sizes)
    if None in dims:
        wire.expect(default.size == 1 and step and not np.count_nonzero(lengths % step))
        indices, _, (_, width) = sparse_matrix(values, lengths)
        matrix = filled((count, width), default.reshape(()))
        matrix[indices[:, 0], indices[:, 1]] = values
        return matrix.reshape(count, width // step, *sizes)
    wire.expect(step and (default.shape == dims if default.size else len(present) == count))
    wire.expect_all(lengths[present] == step)
    if len(present) == count:
        return values.reshape(count, *sizes)
    dense = filled((count, *sizes), default)
    dense[present] = values.reshape(len(present), *sizes)
    return dense


def of_large_batch(
    serialized: Array,
    sparse: Iterable[tuple[str, Dtype]],
    dense: Iterable[tuple[str, TensorShape, Array]],
) -> Outputs | None:
    """What `sparse_and_dense` gives for these Examples, if that can be had without protobuf."""
    if serialized.ndim != 1 or serialized.size < LARGE_BATCH:
        return None
    outputs = Outputs([], [], [], [])
    try:
        batch = wire.Batch(serialized.tolist())
        for key, dtype in sparse:
            values, lengths, _ = batch.column(key, dtype)
            outputs.add_sparse(sparse_matrix(values, lengths))
        for key, shape, default in dense:
            column = batch.column(key, default.dtype)
            outputs.dense_values.append(_dense_column(column, shape, default))
    except wire.Unusual:
        return None
    return outputs


def ragged(
    examples: Sequence[FeatureMap], wanted: Iterable[tuple[str, Dtype, Dtype]]
) -> tuple[list[Array], list[Array]]:
    """The values and the row splits of each feature."""
    values, splits = [], []
    for key, dtype, splits_dtype in wanted:
        rows = _column(examples, key, dtype, ())
        values.append(flattened(rows, dtype))
        splits.append(row_splits(rows, splits_dtype))
    return values, splits
