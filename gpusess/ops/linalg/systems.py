"""Linear systems, inverses and determinants."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.linalg.shapes import require_matrices, require_square, require_system
from gpusess.ops.math.products import adjoint_of
from gpusess.ops.registry import op
from gpusess.primitives import Dtype, Value, linalg


def _identity(size: int, dtype: Dtype) -> Value:
    positions = p.iota(size, np.int32)
    return p.cast(p.equal(p.expand_dims(positions, 1), positions), dtype)


@op("Cholesky", "BatchCholesky")
def cholesky(x: Value) -> Value:
    """A matrix that is not positive definite gives NaN."""
    require_square(x)
    return linalg.cholesky(x)


@op("MatrixSolve", "BatchMatrixSolve")
def matrix_solve(matrix: Value, rhs: Value, *, adjoint: bool) -> Value:
    require_square(matrix)
    require_system(matrix, rhs)
    if adjoint:
        matrix = adjoint_of(matrix)
    if rhs.size:
        sign, _ = linalg.log_determinant(matrix)
        effects.check(p.not_equal(sign, 0), "Input matrix is not invertible.")
    return linalg.solve(matrix, rhs)


@op("MatrixInverse", "BatchMatrixInverse")
def matrix_inverse(x: Value, *, adjoint: bool) -> Value:
    require_square(x)
    identities = p.broadcast_to(_identity(x.shape[-1], x.dtype), x.shape)
    return matrix_solve(x, identities, adjoint=adjoint)


@op("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def matrix_triangular_solve(matrix: Value, rhs: Value, *, lower: bool, adjoint: bool) -> Value:
    require_square(matrix)
    require_matrices(rhs)
    require(
        matrix.shape[-1] == rhs.shape[-2],
        f"the matrix and the right-hand side must have equally many rows, "
        f"got shapes {list(matrix.shape)} and {list(rhs.shape)}",
    )
    stack = p.broadcast_shapes(matrix.shape[:-2], rhs.shape[:-2])
    rhs = p.broadcast_to(rhs, (*stack, *rhs.shape[-2:]))
    return linalg.solve_triangular(adjoint_of(matrix) if adjoint else matrix, rhs, lower != adjoint)


def _solve_regularized(gram: Value, rhs: Value, regularizer: Value) -> Value:
    factor = linalg.cholesky(gram + regularizer * _identity(gram.shape[-1], gram.dtype))
    effects.check(~p.is_nan(factor), "Input matrix was rank deficient or ill-conditioned.")
    halfway = linalg.solve_triangular(factor, rhs, is_lower=True)
    return linalg.solve_triangular(adjoint_of(factor), halfway, is_lower=False)


@op("MatrixSolveLs", "BatchMatrixSolveLs")
def matrix_solve_ls(matrix: Value, rhs: Value, l2_regularizer: Value, *, fast: bool) -> Value:
    require_system(matrix, rhs)
    require_rank(l2_regularizer, 0, "l2_regularizer")
    effects.check(l2_regularizer >= 0, "l2_regularizer must be >= 0.")
    *stack, rows, columns = matrix.shape
    if matrix.size == 0 or rhs.size == 0:
        return p.zeros((*stack, columns, rhs.shape[-1]), rhs.dtype)
    a, b = p.widen(matrix), p.widen(rhs)
    regularizer = p.cast(l2_regularizer, a.dtype)
    if not fast:  # The solution of least norm, for which TensorFlow ignores the regularizer.
        solution = p.matmul(linalg.pseudo_inverse(a), b)
    elif rows >= columns:
        gram, projected = p.matmul(adjoint_of(a), a), p.matmul(adjoint_of(a), b)
        solution = _solve_regularized(gram, projected, regularizer)
    else:
        gram = p.matmul(a, adjoint_of(a))
        solution = p.matmul(adjoint_of(a), _solve_regularized(gram, b, regularizer))
    return p.cast(solution, rhs.dtype)


@op("LogMatrixDeterminant")
def log_matrix_determinant(x: Value) -> tuple[Value, Value]:
    require_square(x)
    return linalg.log_determinant(x)


@op("MatrixDeterminant", "BatchMatrixDeterminant")
def matrix_determinant(x: Value) -> Value:
    # In double precision, because the exponential magnifies the rounding of the logarithm.
    sign, logarithm = log_matrix_determinant(p.cast(x, complex if x.dtype.kind == "c" else float))
    return p.cast(sign * p.cast(p.exp(p.real(logarithm)), sign.dtype), x.dtype)
