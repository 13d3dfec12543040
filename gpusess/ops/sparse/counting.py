"""How often each value occurs in each row, as a sparse tensor."""

from __future__ import annotations

import numpy as np

from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext, host_op
from gpusess.ops.sparse import coordinates
from gpusess.ops.sparse.coordinates import Sparse
from gpusess.ops.sparse.ragged import row_lengths
from gpusess.primitives import Array


def _rows_of_values(op_type: str, parts: list[Array]) -> tuple[Array, Array, int | None]:
    """The values, the row of each, and the number of rows, which is None for a vector."""
    if op_type == "RaggedCountSparseOutput":
        splits, values = parts
        require(splits.size >= 2, "Must provide at least 2 elements for the splits argument")
        lengths = row_lengths(splits, values.size)
        return values, np.arange(len(lengths)).repeat(lengths), len(lengths)
    if op_type == "DenseCountSparseOutput":
        (values,) = parts
        rows, shape = np.arange(values.size) // max((1, *values.shape[-1:])), values.shape
    else:
        indices, values, sizes = parts
        coordinates.require_sparse(indices, values, sizes)
        coordinates.require_inside(indices, sizes)
        rows, shape = indices[:, :1].reshape(-1), tuple(sizes.tolist())
    require(len(shape) in (1, 2), f"Input must be a 1 or 2-dimensional tensor, got {list(shape)}")
    return values, rows, shape[0] if len(shape) == 2 else None


@host_op("DenseCountSparseOutput", "SparseCountSparseOutput", "RaggedCountSparseOutput")
def count_values(
    *inputs: Array, minlength: int, maxlength: int, binary_output: bool, node: NodeContext
) -> Sparse:
    *parts, weights = inputs
    values, rows, row_count = _rows_of_values(node.type, parts)
    require(
        not weights.size or weights.shape == values.shape,
        f"weights must have the values' shape {list(values.shape)}, got {list(weights.shape)}",
    )
    values = values.reshape(-1).astype(np.int64)
    require(values.min(initial=0) >= 0, "Input values must all be non-negative")
    weights = weights.reshape(-1) if weights.size else np.ones(values.size, weights.dtype)
    keys = values[:, None] if row_count is None else np.column_stack([rows, values])
    if maxlength >= 0:
        keys, weights = keys[values < maxlength], weights[values < maxlength]
    indices, numbers = coordinates.group(keys)
    counts = coordinates.combine_by_key(np.add, numbers, weights, len(indices))
    width = maxlength if maxlength >= 0 else max(values.max(initial=0) + 1, minlength)
    shape = np.array([width] if row_count is None else [row_count, width], np.int64)
    return indices, np.ones_like(counts) if binary_output else counts, shape
