"""Sparse tensors as strings: a serialized TensorProto for each of the three parts."""

from __future__ import annotations

import numpy as np

from gpusess import dtypes
from gpusess.dtypes import DType
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.array.partitioning import unravel
from gpusess.ops.registry import host_op
from gpusess.ops.sparse import coordinates
from gpusess.ops.sparse.coordinates import Sparse, require_sparse
from gpusess.ops.text.decoding import parse_tensor, serialize_tensor
from gpusess.primitives import Array


def _part_dtypes(values: DType) -> tuple[DType, DType, DType]:
    return dtypes.int64, values, dtypes.int64


@host_op("SerializeSparse")
def serialize(indices: Array, values: Array, shape: Array, *, T: DType, out_type: DType) -> Array:
    require_supported(out_type is dtypes.string, "A sparse tensor held in variants")
    require_sparse(indices, values, shape)
    parts = zip((indices, values, shape), _part_dtypes(T), strict=True)
    return np.array([serialize_tensor(part, T=dtype) for part, dtype in parts], object)


@host_op("SerializeManySparse")
def serialize_each_example(
    indices: Array, values: Array, shape: Array, *, T: DType, out_type: DType
) -> Array:
    require_sparse(indices, values, shape)
    sizes = coordinates.dense_shape(shape)
    require(len(sizes) > 1, f"the sparse tensor must have rank 2 or more, got shape {sizes}")
    coordinates.require_inside(indices, shape)
    coordinates.require_ordered(indices, coordinates.flat_positions(indices, sizes))
    bounds = indices[:, 0].searchsorted(np.arange(sizes[0] + 1))
    examples = [
        serialize(indices[key, 1:], values[key], shape[1:], T=T, out_type=out_type)
        for key in map(slice, bounds[:-1], bounds[1:])
    ]
    return np.array(examples, object).reshape(-1, 3)


def _parse(strings: Array, dtype: DType) -> Sparse:
    indices, values, shape = (
        parse_tensor(strings[i, ...], out_type=part) for i, part in enumerate(_part_dtypes(dtype))
    )
    require_sparse(indices, values, shape)
    return indices, values, shape


@host_op("DeserializeSparse", "DeserializeManySparse")
def deserialize(serialized: Array, *, dtype: DType) -> Sparse:
    """The axes before the last become leading axes, and the others fit the largest example."""
    require(
        serialized.shape[-1:] == (3,) and serialized.size,
        f"expected one or more triples of strings, got shape {list(serialized.shape)}",
    )
    examples = [_parse(strings, dtype) for strings in serialized.reshape(-1, 3)]
    indices, values, shapes = zip(*examples, strict=True)
    require(len(set(map(len, shapes))) == 1, "the sparse tensors must have one rank")
    batch = list(serialized.shape[:-1])
    owners = unravel(np.arange(len(examples)).repeat(list(map(len, values))), batch)
    shape = np.array([*batch, *np.max(shapes, 0)], np.int64)
    return np.hstack([owners, np.concatenate(indices)]), np.concatenate(values), shape
