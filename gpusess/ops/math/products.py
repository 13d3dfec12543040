"""Products of matrices and of vectors."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.errors import FailedPreconditionError
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value


def transposed(matrices: Value) -> Value:
    require(matrices.ndim >= 2, f"a matrix must have rank 2 or more, got {list(matrices.shape)}")
    return p.move_axis(matrices, -1, -2)


def adjoint_of(matrices: Value) -> Value:
    return p.conj(transposed(matrices))


@op("MatMul")
def mat_mul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    require_rank(a, 2, "In[0]")
    require_rank(b, 2, "In[1]")
    return p.matmul(transposed(a) if transpose_a else a, transposed(b) if transpose_b else b)


@op("SparseMatMul")
def sparse_mat_mul(a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    """The inputs are dense: the name only hints that they hold many zeros."""
    a, b = p.cast(a, np.float32), p.cast(b, np.float32)
    return mat_mul(a, b, transpose_a=transpose_a, transpose_b=transpose_b)


@op("BatchMatMul", "BatchMatMulV2", "BatchMatMulV3")
def batch_mat_mul(a: Value, b: Value, *, adj_x: bool, adj_y: bool, node: NodeContext) -> Value:
    require(
        node.type != "BatchMatMul" or a.shape[:-2] == b.shape[:-2],
        f"the batch dimensions must be the same, got shapes {list(a.shape)} and {list(b.shape)}",
    )
    dtype = node.output_dtypes[0].storage
    a, b = p.cast(a, dtype), p.cast(b, dtype)
    return p.matmul(adjoint_of(a) if adj_x else a, adjoint_of(b) if adj_y else b)


@op("Cross")
def cross(a: Value, b: Value) -> Value:
    require(
        a.shape == b.shape and a.ndim,
        f"the inputs must be vectors of one shape, got {list(a.shape)} and {list(b.shape)}",
    )
    if a.shape[-1] != 3:
        raise FailedPreconditionError.of("Cross-products are only defined for 3-element vectors.")
    u, v = ([p.index_axis(x, -1, i) for i in range(3)] for x in (a, b))
    return p.stack([u[i] * v[j] - u[j] * v[i] for i, j in ((1, 2), (2, 0), (0, 1))], -1)
