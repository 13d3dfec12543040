"""A few bytes cannot claim unbounded memory or time: they are refused before the work is done."""

import sys
import tracemalloc

import numpy as np
import pytest

import gpusess
from gpusess import errors, limits
from gpusess.formats import files
from gpusess.formats.checkpoint import table
from gpusess.formats.varints import varint
from tests.flow_graphs import Net

CONFIG = gpusess.ConfigProto(device_count={"GPU": 0})


def repeated_constant(net, shape, elements=(1.0, 2.0)):
    dims = [{"size": size} for size in shape]
    proto = gpusess.formats.schema.TensorProto(
        dtype="DT_FLOAT", tensor_shape={"dim": dims}, float_val=elements
    )
    return net.op("Const", value=proto, dtype="float32")


def large_constant(net):
    return repeated_constant(net, [1 << 31])


def empty_constant_with_huge_extents(net):
    return repeated_constant(net, [0, 1 << 62, 1 << 62])


def constant_with_many_axes(net):
    return repeated_constant(net, [1] * 65)


def folded_fill(net):
    return net.op("Sum", net.op("Fill", (10**8, 10**8), 1.0), (0, 1))


def folded_broadcast(net):
    row, column = (repeated_constant(net, shape, [1.0]) for shape in ([1 << 25], [1 << 25, 1]))
    return net.op("Sum", net.op("AddV2", row, column), (0, 1))


def call(net, name, x):
    return net.op("PartitionedCall", [x], f=name, Tout=["float32"])


def calls_that_double(net):
    name, _ = net.function(lambda inner, x: x, ["float32"])
    for _ in range(60):
        name, _ = net.function(lambda n, x, f=name: call(n, f, call(n, f, x)), ["float32"])
    return call(net, name, 1.0)


def recursion(net):
    net.function(lambda n, x: call(n, "itself", call(n, "itself", x)), ["float32"])
    net.library[-1].signature.name = "itself"
    return call(net, "itself", 1.0)


def wide_splits_in_a_function(net):
    name, _ = net.function(
        lambda n, x: n.op("AddN", [n.op("Split", 0, x, num_split=1) for _ in range(500)]),
        ["float32"],
    )
    for node in net.library[-1].node_def:
        if node.op == "Split":
            node.attr["num_split"].i = limits.MAX_LIST_LENGTH
    return call(net, name, ())


def nested_loops(net):
    x = net.tensor(1.0)
    for level in range(sys.getrecursionlimit()):
        x = net.op("Enter", x, frame_name=f"level_{level}")
    for _ in range(sys.getrecursionlimit()):
        x = net.op("Exit", x)
    return x


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (large_constant, "limit of 4 GiB"),
        (empty_constant_with_huge_extents, "limit of 4 GiB"),
        (constant_with_many_axes, "65 axes"),
        (folded_fill, "limit of 64 GiB"),
        (folded_broadcast, "limit of 64 GiB"),
        (calls_that_double, "over 500,000 nodes"),
        (wide_splits_in_a_function, "over 1,000,000 tensors"),
        (recursion, "recursive"),
        (nested_loops, "over 100 deep"),
    ],
)
def test_a_run_over_a_limit_is_refused_in_little_memory(build, message):
    net = Net()
    result, harmless = build(net), net.op("Neg", 1.0)
    run = net.runner(CONFIG)
    assert run(harmless) == -1
    tracemalloc.start()
    try:
        with pytest.raises(errors.OpError, match=message):
            run(result)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 50 << 20


def splits(count, num_split):
    net = Net()
    axis, value = net.tensor(0), net.tensor(np.zeros(0, np.float32))
    for _ in range(count):
        net.op("Split", axis, value, num_split=1)
    graph_def = net.graph_def()
    for node in graph_def.node[2:]:
        node.attr["num_split"].i = num_split
    return graph_def


@pytest.mark.parametrize(
    ("count", "num_split", "message"),
    [
        (1, 1 << 40, "the limit is 65,536"),
        (1, -1, "at least 1"),
        (1000, limits.MAX_LIST_LENGTH, "over 250,000 extra outputs"),
    ],
)
def test_an_import_over_a_limit_is_refused(count, num_split, message):
    with gpusess.Graph().as_default() as graph, pytest.raises(ValueError, match=message):
        gpusess.import_graph_def(splits(count, num_split))
    assert not graph.get_operations()


def test_unknown_ops_cannot_be_given_outputs_without_end():
    nodes = [{"name": f"n{i}", "op": "Unknown", "input": [f"n{i + 1}:60000"]} for i in range(1000)]
    with gpusess.Graph().as_default(), pytest.raises(ValueError, match="extra outputs"):
        gpusess.import_graph_def(gpusess.GraphDef(node=nodes))


def test_the_keys_of_a_checkpoint_cannot_grow_without_end():
    """Each entry takes a few bytes, and says that its key is the one before and a byte more."""
    entries = b"".join(varint(length) + b"\1\0k" for length in range(200_000))
    with pytest.raises(ValueError, match="impossible size"):
        table._parse_block(entries + bytes(4))


@pytest.mark.parametrize("depth", [40, 5000])
@pytest.mark.parametrize("level", ['attr { key: "f" value { func { ', "a { b { c { "])
def test_text_may_not_nest_without_end(tmp_path, depth, level):
    depth = 5000 if level.startswith("a {") else depth  # Unknown fields are dropped as they end.
    text = 'node { name: "n" op: "NoOp" ' + level * depth + "}}}" * depth + "}"
    (tmp_path / "deep.pbtxt").write_text(text)
    with pytest.raises(errors.DataLossError, match=r"deep\.pbtxt"):
        files.read_graph_def(tmp_path / "deep.pbtxt")


def test_names_and_strings_cannot_steer_a_terminal(capsys):
    clear = "\x1b[2J"
    net = Net()
    printed = [net.op("Print", 1.0, [clear], message=clear), net.op("PrintV2", clear, end=clear)]
    unset = net.read(net.variable(clear))
    run = net.runner(CONFIG)
    run(printed)
    with pytest.raises(errors.OpError) as caught:
        run(unset)
    bad_op = gpusess.GraphDef(node=[{"name": "n", "op": clear, "input": ["nowhere"]}])
    with gpusess.Graph().as_default(), pytest.raises(ValueError) as refused:
        gpusess.import_graph_def(bad_op)
    for shown in (capsys.readouterr().err, str(caught.value), str(refused.value)):
        assert "[2J" in shown
        assert "\x1b" not in shown
