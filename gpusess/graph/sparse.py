"""Sparse tensors, which are three dense ones that are fed and fetched together."""

from __future__ import annotations

from typing import Any, NamedTuple

from gpusess import dtypes
from gpusess.graph import defaults
from gpusess.graph.building import convert_to_tensor, name_scope


class SparseTensorValue(NamedTuple):
    indices: Any
    values: Any
    dense_shape: Any


class SparseTensor:
    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        with name_scope(None, "SparseTensor", [indices, values, dense_shape]):
            self.indices = convert_to_tensor(indices, dtypes.int64, "indices")
            self.values = convert_to_tensor(values, name="values")
            self.dense_shape = convert_to_tensor(dense_shape, dtypes.int64, "dense_shape")
        self.dtype, self.graph, self.name = self.values.dtype, self.values.graph, self.values.name

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return defaults.run_in(session, self, feed_dict)


def components(candidate: Any) -> Any:
    """A sparse tensor, ours or TensorFlow's, as a tuple of its parts; anything else as it is."""
    if all(hasattr(candidate, field) for field in SparseTensorValue._fields):
        return SparseTensorValue(candidate.indices, candidate.values, candidate.dense_shape)
    return candidate
