"""A short run of the fuzzer, and a case for each kind of fault that a long run has found."""

import logging

import numpy as np
import pytest

import gpusess
from gpusess import errors, train
from gpusess.formats.checkpoint import table
from gpusess.formats.schema import message_class
from tests.data.state.make import HERE
from tests.flow_graphs import Net
from tests.safety import fuzz
from tests.safety.fuzz.targets import TARGETS


@pytest.mark.parametrize("first", range(len(TARGETS)), ids=[x.__name__ for x in TARGETS])
def test_a_damaged_file_runs_or_is_refused(first, caplog):
    caplog.set_level(logging.ERROR)
    seeds = range(first, 150 * len(TARGETS), len(TARGETS))
    assert set(map(fuzz.try_case, seeds)) >= {"ran", "refused"}


def rewritten(source, target, kind, change):
    """Copy a table, with `change` applied to the message of each key."""
    items = {key: message_class(kind).FromString(x) for key, x in table.Table(str(source)).items()}
    for key, message in items.items():
        change(key, message)
    with target.open("wb") as file:
        table.write(file, [(key, x.SerializeToString()) for key, x in items.items()])


def test_half_a_complex_number(tmp_path):
    def change(key, saved):
        del saved.data.data.scomplex_val[:1]

    rewritten(HERE / "dtypes/v1", tmp_path / "odd", "SavedTensorSlices", change)
    with pytest.raises(errors.DataLossError, match="odd' is damaged"):
        train.load_variable(tmp_path / "odd", "complex64")


def test_a_shard_that_the_header_does_not_count(tmp_path):
    def change(key, entry):
        if key == b"float32":
            entry.shard_id = -1

    (tmp_path / "m.index").write_bytes((HERE / "dtypes/v2.index").read_bytes())
    rewritten(tmp_path / "m.index", tmp_path / "m.index", "BundleEntryProto", change)
    with pytest.raises(errors.DataLossError, match=r"m\.index.*shards"):
        train.load_checkpoint(tmp_path / "m")


def test_an_output_that_a_call_does_not_have():
    net = Net()
    (result,) = net.call(lambda inner, x: inner.call(lambda _, y: y, [x]), [1.0])
    net.library[-1].node_def[-1].input[0] += "9"
    with pytest.raises(errors.InvalidArgumentError, match="has no output 9"):
        net.runner(None)(result)


def test_a_call_with_an_unknown_dtype():
    net = Net()
    (result,) = net.call(lambda inner, x: inner.call(lambda _, y: y, [x]), [1.0])
    net.library[-1].node_def[0].attr["Tin"].list.type[0] = 77
    with pytest.raises(errors.UnimplementedError, match="77 is not a dtype"):
        net.runner(None)(result)


def test_a_string_attribute_outside_its_choices():
    net = Net()
    result = net.op("MatrixDiagV3", np.ones(2), 0, -1, -1, np.float64(0))
    result.op.node_def.attr["align"].s = b"LEFT_RIGHT_LEFT"
    with pytest.raises(errors.InvalidArgumentError, match=r"'align'.*not one of LEFT_RIGHT"):
        net.runner(None)(result)


def test_an_old_placeholder_of_an_unknown_dtype():
    node = {"name": "x", "op": "Placeholder", "attr": {"dtype": {"type": 77}, "shape": {}}}
    reader = {"name": "y", "op": "Neg", "input": ["x"], "attr": {"T": {"type": "DT_FLOAT"}}}
    with gpusess.Session(graph=gpusess.Graph()) as session:
        gpusess.import_graph_def(gpusess.GraphDef(node=[node, reader]), name="")
        assert session.run("y:0", {"x:0": 2.0}) == -2


def test_an_attribute_of_another_kind():
    net = Net()
    result = net.op("Sum", np.ones(2), 0, keep_dims=True)
    result.op.node_def.attr["keep_dims"].s = b"yes"
    with pytest.raises(errors.InvalidArgumentError, match="'keep_dims' is no bool"):
        net.runner(None)(result)


def test_a_colocation_group_that_is_not_text():
    net = Net()
    result = net.op("Neg", 1.0)
    result.op.node_def.attr["_class"].list.s.append(b"loc:@\xff")
    assert net.runner(None)(result) == -1


def test_a_bad_attribute_of_a_host_op_names_the_node():
    net = Net()
    record = net.placeholder("string")
    result = net.op("DecodeWav", record, desired_channels=1)[0]
    result.op.node_def.attr["desired_channels"].s = b"one"
    with pytest.raises(errors.InvalidArgumentError, match=r"Node 'DecodeWav'.*desired_channels"):
        net.runner(None)(result, {record: b""})
