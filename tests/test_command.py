"""The gpusess command. tests/test_docs.py runs each subcommand as an installed program too."""

import json

import numpy as np
import pytest
from click.testing import CliRunner

import gpusess as tf
from gpusess.cli import engines, main
from tests.test_model import DIGITS, EXAMPLES, LABELS, RIGHT_IN_TENSORFLOW, save_scale


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def gpusess(*words, status=0):
    result = CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in words else result.output


def test_run_in_batches():
    gpusess(
        "run", DIGITS, "-d", "cpu", "-i", EXAMPLES / "digit_images.npy", "-b", 100, "-o", "o.npy"
    )
    assert (np.load("o.npy").argmax(1) == LABELS).sum() == RIGHT_IN_TENSORFLOW


@pytest.mark.parametrize(
    ("array", "message"), [(np.array([{}]), "never loads"), (np.zeros((2, 3)), "shape (2, 3)")]
)
def test_bad_input_leaves_the_output_alone(tmp_path, array, message):
    np.save("in.npy", array)
    (tmp_path / "o.npz").write_text("old")
    assert message in gpusess("run", DIGITS, "-i", "in.npy", "-o", "o.npz", status=1)
    assert (tmp_path / "o.npz").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def test_inspect_lists_all_that_is_missing(tmp_path):
    graph_def = tf.GraphDef.FromString(DIGITS.read_bytes())
    for node in graph_def.node:
        node.op = {"Relu": "OwnRelu", "MaxPool": "OwnPool"}.get(node.op, node.op)
    (tmp_path / "own.pb").write_bytes(graph_def.SerializeToString())
    report = gpusess("inspect", "own.pb", "--json", status=3)
    assert {x["op"]: len(x["nodes"]) for x in report["missing_ops"]} == {"OwnPool": 2, "OwnRelu": 3}


def test_names_are_escaped(tmp_path):
    graph_def = tf.GraphDef.FromString(DIGITS.read_bytes())
    odd = 'x\x1b[2J"]\n'
    for node in graph_def.node:
        node.name = node.name.replace("hidden", odd)
        node.input[:] = [name.replace("hidden", odd) for name in node.input]
    (tmp_path / "odd.pb").write_bytes(graph_def.SerializeToString())
    printed = gpusess("plan", "odd.pb", "-d", "cpu", "--all", "--picture", "p.dot")
    assert "\x1b" not in printed
    assert r'x\x1b[2J"]\n' in printed
    assert r"x\\x1b[2J\"]\\n" in (tmp_path / "p.dot").read_text()


@pytest.mark.gpu
def test_plan_shows_copies():
    report = gpusess("plan", DIGITS, "-d", "gpu", "--json")
    assert [(x["from"], x["to"]) for x in report["copies"]] == [
        ("cpu:0", "gpu:0"),
        ("gpu:0", "cpu:0"),
    ]


def test_bench_names_nodes():
    report = gpusess("bench", DIGITS, "-d", "cpu", "--runs", 3, "--json")
    assert report["runs"] == 3
    assert any(x["node"].startswith("conv2/") for x in report["kernels"])


def test_freeze_keeps_names_and_weights(tmp_path):
    save_scale(tmp_path / "saved", as_saved_model=True)
    gpusess("freeze", "saved", "-o", "frozen.pb")
    (output,) = gpusess("run", "frozen.pb", "-i", "value=[2]", "--json")["outputs"].values()
    assert output["values"] == [6]


def test_verify_names_the_first_node_that_differs(monkeypatch):
    """The compiled CPU run is given a model in which one activation is another."""
    graph_def = tf.GraphDef.FromString(DIGITS.read_bytes())
    next(node for node in graph_def.node if node.name == "conv2/Relu").op = "Tanh"
    tf.train.write_graph(graph_def, ".", "wrong.pb", as_text=False)

    class Wrong(engines.Gpusess):
        def run_model(self, inputs):
            return list(tf.load("wrong.pb", device="cpu")(**inputs).values())

        def open_graph(self, _):
            return super().open_graph(graph_def)

    def engine(request, device, compiles):
        return (Wrong if compiles else engines.Gpusess)(request, device, compiles)

    monkeypatch.setattr("gpusess.cli.verify.Gpusess", engine)
    report = gpusess("verify", DIGITS, "--no-tensorflow", "--json", status=3)
    assert report["runs"]["compiled"]["first_node"]["tensor"] == "conv2/Relu:0"
