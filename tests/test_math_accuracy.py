"""Properties that the op table, with its few points and one scale per tensor, cannot show."""

import math
import statistics

import numpy as np
import pytest

import gpusess
from tests.op_cases import table
from tests.op_cases.table import floats, op


@pytest.fixture
def run(backend):
    def outputs(spec):
        built = table.build(table.Case(spec))
        with gpusess.Session(graph=gpusess.Graph(), config=backend) as session:
            gpusess.import_graph_def(built.graph_def, name="")
            return session.run(built.fetches, built.feeds)

    return outputs


@pytest.mark.parametrize(
    ("op_type", "exact", "points", "tolerance"),
    [
        ("Erf", math.erf, np.linspace(-6, 6, 4001, dtype="float32"), 6e-7),
        ("Erf", math.erf, np.geomspace(1e-30, 1, 200, dtype="float32"), 6e-7),
        ("Erf", math.erf, np.linspace(-7, 7, 4001), 1e-14),
        ("Erfc", math.erfc, np.linspace(-6, 9, 4001, dtype="float32"), 6e-6),
        ("Erfc", math.erfc, np.linspace(-6, 26, 4001), 2e-13),
        ("Lgamma", math.lgamma, np.geomspace(2.5, 1e300, 500), 1e-13),
        ("Ndtri", statistics.NormalDist().inv_cdf, np.geomspace(1e-300, 0.49, 500), 1e-13),
    ],
)
def test_relative_error_over_the_whole_range(run, op_type, exact, points, tolerance):
    (got,) = run(op(op_type, points))
    np.testing.assert_allclose(got, [exact(x) for x in points.tolist()], rtol=tolerance)


def test_erf_reaches_one_exactly(run):
    """GELU multiplies `1 + erf` by its input, which would magnify any remainder."""
    (got,) = run(op("Erf", np.array([-1e30, -50, -4, 4, 50, 1e30], "float32")))
    assert got.tolist() == [-1, -1, -1, 1, 1, 1]


def test_singular_vectors_rebuild_the_matrix(run):
    matrix = floats(2, 3, 5, dtype="complex128")
    s, u, v = run(op("Svd", matrix))
    np.testing.assert_allclose(u * s[:, None] @ v.conj().swapaxes(1, 2), matrix, atol=1e-12)


@pytest.mark.parametrize(
    ("op_type", "attrs"), [("SelfAdjointEigV2", {}), ("Eig", {"Tout": "complex128"})]
)
def test_eigenvectors_belong_to_their_values(run, op_type, attrs):
    matrix = floats(2, 4, 4, dtype="complex128")
    matrix += matrix.conj().swapaxes(1, 2)
    values, vectors = run(op(op_type, matrix, **attrs))
    np.testing.assert_allclose(matrix @ vectors, vectors * values[:, None], atol=1e-12)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1)
