"""Checks on the shapes of stacks of matrices."""

from __future__ import annotations

from gpusess.ops.arguments import require
from gpusess.primitives import Array, Value


def require_matrices(x: Value | Array) -> None:
    require(x.ndim >= 2, f"Input must have rank >= 2, got shape {list(x.shape)}")


def require_square(x: Value | Array) -> None:
    require_matrices(x)
    require(x.shape[-2] == x.shape[-1], f"Input matrices must be square, got {list(x.shape)}")


def require_system(matrix: Value | Array, rhs: Value | Array) -> None:
    """One right-hand side for each matrix, with as many rows."""
    require_matrices(matrix)
    require(
        matrix.shape[:-1] == rhs.shape[:-1],
        f"the matrix and the right-hand side may differ only in their last axis, "
        f"got shapes {list(matrix.shape)} and {list(rhs.shape)}",
    )
