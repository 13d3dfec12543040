from math import nan

import numpy as np

from tests.op_cases.table import Case, array, const, floats, ints, op


def einsum(equation, *shapes):
    inputs = [floats(*shape, seed=seed) for seed, shape in enumerate(shapes)]
    return op("Einsum", inputs, equation=equation)


def regular(*shape, dtype="float32"):
    """Well-conditioned square matrices."""
    return floats(*shape, dtype=dtype) + 6 * np.eye(shape[-1], dtype=dtype)


COMPLEX = floats(2, 3, 2, dtype="complex64")
SINGULAR = array([[1.0, 2.0], [2.0, 4.0]])
NO_REGULARIZER = array(0, "float64")

PRODUCTS = [
    op("MatMul", floats(2, 3), const(floats(3, 4))),
    op("MatMul", floats(3, 2), floats(4, 3), transpose_a=True, transpose_b=True),
    op("MatMul", ints(2, 3), ints(3, 2)),
    op("MatMul", floats(2, 3, dtype="float16"), floats(3, 2, dtype="float16")),
    op("MatMul", floats(2, 0), floats(0, 3)),
    op("MatMul", floats(2, 3), floats(2, 3)),
    op("MatMul", floats(1, 2, 3), floats(3, 2)),
    op("SparseMatMul", floats(2, 3, dtype="bfloat16"), floats(3, 2)),
    op("BatchMatMul", COMPLEX, COMPLEX, adj_x=True),
    op("BatchMatMul", floats(2, 2, 3), floats(1, 3, 2)),
    op("BatchMatMulV2", floats(2, 1, 2, 3), floats(3, 4, 3), adj_y=True),
    op("BatchMatMulV2", floats(2, 2, 3), const(floats(3, 4))),
    op("BatchMatMulV3", ints(2, 2, 3, dtype="int8") * 14, ints(3, 2, dtype="int8"), Tout="int32"),
    op("Cross", floats(2, 3), floats(2, 3, seed=1)),
    op("Cross", floats(2), floats(2)),
    op("Einsum", [floats(2, 3, 4), const(floats(4, 2, 3))], equation="abc,cde->abde"),
    op("Einsum", [const(floats(3, 4)), floats(4, 2)], equation="ij,jk->ik"),
    einsum("aecd,abcd->acbe", (2, 3, 2, 4), (2, 5, 2, 4)),
    einsum("abcd,cde->abe", (2, 3, 2, 4), (2, 4, 3)),
    einsum("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)),
    einsum("ij,ij->i", (2, 3), (2, 3)),
    einsum("ab,c->ca", (2, 3), (4,)),
    einsum("iij->ji", (3, 3, 2)),
    einsum("ij->iji", (2, 3)),
    einsum("ij,jk->ik", (2, 0), (0, 3)),
    einsum("ij,jk->ik", (2, 1), (3, 2)),
    einsum("...i->i", (2, 3)),
    einsum("ij->ik", (2, 3)),
    einsum("ij", (2, 3)),
]

SYSTEMS = [
    op("Cholesky", regular(2, 3, 3)),
    op("Cholesky", array([[[1.0, 2.0], [2.0, 1.0]], [[4.0, nan], [2.0, 5.0]]])),
    op("Cholesky", floats(2, 3)),
    op("MatrixSolve", regular(2, 3, 3, dtype="complex64"), COMPLEX, adjoint=True),
    op("MatrixSolve", SINGULAR, floats(2, 1)),
    op("MatrixSolve", regular(3, 3), floats(2, 1)),
    op("MatrixInverse", regular(2, 3, 3, dtype="float64")),
    op("MatrixInverse", floats(2, 0, 0)),
    op("MatrixInverse", SINGULAR),
    op("MatrixTriangularSolve", regular(2, 1, 5, 5), floats(3, 5, 2)),
    op("MatrixTriangularSolve", regular(3, 3), floats(3, 2), lower=False),
    op("MatrixTriangularSolve", regular(3, 3, dtype="complex64"), COMPLEX, adjoint=True),
    op("MatrixSolveLs", floats(2, 5, 2), floats(2, 5, 3), array(0.5, "float64")),
    op("MatrixSolveLs", floats(2, 4), floats(2, 1), NO_REGULARIZER),
    op("MatrixSolveLs", SINGULAR, floats(2, 1), NO_REGULARIZER, fast=False),
    op("MatrixSolveLs", array([[1.0, 0.0], [1.0, 0.0]]), floats(2, 1), NO_REGULARIZER),
    op("MatrixDeterminant", floats(2, 3, 3)),
    op("MatrixDeterminant", array([[nan, 1.0], [1.0, 1.0]])),
    op("MatrixDeterminant", floats(0, 0)),
    op("LogMatrixDeterminant", regular(2, 3, 3, dtype="complex64")),
    op("LogMatrixDeterminant", SINGULAR),
    op("TridiagonalMatMul", *(floats(2, 1, 4, seed=seed) for seed in range(3)), floats(2, 4, 3)),
    op("TridiagonalSolve", floats(2, 3, 5, dtype="float64"), floats(2, 5, 2, dtype="float64")),
    op(
        "TridiagonalSolve",
        floats(3, 4, dtype="float64"),
        floats(4, 1, dtype="float64"),
        partial_pivoting=False,
    ),
    op("TridiagonalSolve", floats(3, 1), floats(1, 2)),
    op("TridiagonalSolve", np.ones((3, 2), "float32"), floats(2, 1)),
    *(
        op(
            "BandedTriangularSolve",
            floats(3, 5, dtype="complex128"),
            floats(2, 5, 2, dtype="complex128"),
            lower=lower,
            adjoint=adjoint,
        )
        for lower in (False, True)
        for adjoint in (False, True)
    ),
]

# The signs of singular vectors and eigenvectors are arbitrary, so only magnitudes are compared.
DECOMPOSITIONS = [
    op("Lu", floats(2, 4, 4)),
    op("Lu", SINGULAR),
    op("Qr", floats(2, 4, 3)),
    op("Qr", floats(3, 2, dtype="complex64"), full_matrices=True),
    op("Identity", op("Svd", floats(2, 4, 3), compute_uv=False)),
    op("Abs", op("Svd", floats(4, 3))[1]),
    op("ComplexAbs", op("Svd", COMPLEX, full_matrices=True)[2]),
    op("Svd", floats(3)),
    op("Identity", op("SelfAdjointEigV2", floats(2, 3, 3), compute_v=False)),
    Case(op("Abs", op("SelfAdjointEigV2", floats(3, 3))[1]), tolerance=1e-4),
    op("SelfAdjointEigV2", array([[nan, 1.0], [1.0, 1.0]])),
    op("Identity", op("Eig", floats(3, 3, dtype="complex128"), Tout="complex128")),
]

CASES = PRODUCTS + SYSTEMS + DECOMPOSITIONS
