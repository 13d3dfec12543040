"""Every row of the op table gives TensorFlow's recorded answer, on every back end."""

import base64
import functools
import json

import ml_dtypes
import numpy as np
import pytest

import gpusess
from gpusess.formats import schema, tensor_proto
from tests.op_cases import table

TOLERANCES = {"float16": 2e-3, "bfloat16": 2e-2, "float32": 1e-5, "complex64": 1e-5}
ROWS = [
    pytest.param(family, case, id=f"{family}/{number}-{case.op.type}")
    for family in table.families()
    for number, case in enumerate(table.cases(family))
]


@functools.cache
def recorded(family):
    lines = (table.RECORDED / f"{family}.jsonl").read_text().splitlines()
    return {entry["digest"]: entry for entry in map(json.loads, lines)}


def assert_agrees(got, want, tolerance):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind in "biuO":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = max(tolerance, TOLERANCES.get(want.dtype.name, 1e-10))
    tiny = float(ml_dtypes.finfo(want.dtype).tiny)  # TensorFlow flushes denormals to zero.
    got, want = (
        x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) for x in (got, want)
    )
    scale = np.max(np.abs(want), where=np.isfinite(want), initial=0)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * scale + tiny)


@pytest.mark.parametrize(("family", "case"), ROWS)
def test_op(family, case, backend):
    built = table.build(case)
    expected = recorded(family).get(table.digest(case))
    assert expected, f"not recorded: run python -m tests.op_cases.record {family}"
    with gpusess.Session(graph=gpusess.Graph(), config=backend) as session:
        gpusess.import_graph_def(built.graph_def, name="")
        result = built.run(gpusess, session, case.runs)
    if "error" in expected:
        assert type(result).__name__ == expected["error"], result
        assert result.op.name in result.message
        return
    if isinstance(result, Exception):
        raise result
    for got, encoded in zip(result, expected["outputs"], strict=True):
        want = tensor_proto.make_ndarray(schema.TensorProto.FromString(base64.b64decode(encoded)))
        assert_agrees(got, want, case.tolerance)
