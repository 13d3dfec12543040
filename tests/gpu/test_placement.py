"""Placement prefers the GPU, except where the copies would cost more than the work."""

import numpy as np
import pytest

import gpusess
from gpusess.graph.building import op
from tests.gpu.harness import assert_close, normal

pytestmark = pytest.mark.gpu


@pytest.fixture
def session():
    config = gpusess.ConfigProto(log_device_placement=True)
    with gpusess.Session(graph=gpusess.Graph(), config=config) as session:
        yield session


def device_of(name, capsys):
    (line,) = [x for x in capsys.readouterr().err.splitlines() if x.startswith(f"{name}:")]
    return line[-5:-2]


def pinned(x):
    with gpusess.device("/gpu:0"):
        return -x


def negated_many_times(x):
    for _ in range(21):
        x = -x
    return x


@pytest.mark.parametrize(
    ("middle", "device"),
    [
        (lambda x: -x, "CPU"),
        (pinned, "GPU"),
        (negated_many_times, "GPU"),
        (lambda x: op("MatMul", x, -np.eye(2, dtype=np.float32)), "GPU"),
    ],
    ids=["cheap", "requested", "many", "costly"],
)
def test_ops_between_host_ops(session, capsys, middle, device):
    texts = op("Placeholder", dtype=gpusess.string)
    numbers = middle(op("StringToNumber", texts))
    got = session.run(op("AsString", numbers, precision=1), {texts: [["1.5", "-2"]]})
    assert got.tolist() == [[b"-1.5", b"2.0"]]
    assert device_of(numbers.op.name, capsys) == device


def test_a_result_that_is_to_stay_on_the_device_is_computed_there(session, capsys):
    texts = op("Placeholder", dtype=gpusess.string)
    negated = op("Neg", op("StringToNumber", texts), name="negated")
    assert session.run(negated, {texts: ["3"]}, keep_on_device=True).get().tolist() == [-3]
    assert device_of("negated", capsys) == "GPU"


def test_sizes_that_depend_on_data_stay_on_the_host(session, capsys):
    ids, table = op("Placeholder", dtype=np.int32), normal(500, 4)
    rows = op("Gather", table, op("Unique", ids), name="rows")
    assert_close(
        session.run(op("MatMul", rows, table.T), {ids: [7, 7, 2]}), table[[7, 2]] @ table.T
    )
    assert device_of("rows", capsys) == "CPU"
