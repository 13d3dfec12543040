"""Host ops, and the ops around them whose shapes change from call to call."""

import numpy as np
import pytest

import gpusess
from gpusess import errors
from gpusess.ops.eager import FORMS
from gpusess.runtime import executor, manners, plan
from gpusess.runtime.nodes import Manner
from gpusess.runtime.tracer import Trace
from tests import test_ops
from tests.flow_graphs import Net


@pytest.fixture(params=["0", "1"], ids=["numpy", "cpu"])
def on_cpu(request, monkeypatch):
    monkeypatch.setenv("GPUSESS_JIT", request.param)
    return gpusess.ConfigProto(device_count={"GPU": 0})


@pytest.fixture
def traces(monkeypatch):
    """The position of each trace."""
    positions, trace = [], Trace.of

    def counted(plan, slots, position):
        positions.append(position)
        return trace(plan, slots, position)

    monkeypatch.setattr(Trace, "of", counted)
    return positions


@pytest.mark.parametrize(
    ("family", "case"), [row for row in test_ops.ROWS if row.values[1].op.type in FORMS]
)
@pytest.mark.parametrize("on_cpu", ["0"], indirect=True)
def test_a_form_gives_tensorflows_answer_or_declines(family, case, on_cpu, monkeypatch):
    def use_forms(order):
        for node in filter(manners.has_form, order):
            node.manner = Manner.EAGER

    monkeypatch.setattr(plan, "assign_manners", use_forms)
    test_ops.test_op(family, case, on_cpu)


def positives_with_their_places(net, x):
    """Enough ops after a Where to be worth a program."""
    places = net.op("Reshape", net.op("Where", net.op("Greater", x, 0)), (-1,))
    values = net.op("GatherV2", x, places, 0)
    pairs = net.op("Pack", [net.op("Cast", places, DstT="int32"), values], axis=1)
    return net.op("Mul", net.op("AddV2", pairs, net.op("Size", values)), 2)


def test_new_numbers_of_elements_cost_no_traces(on_cpu, traces):
    net = Net()
    x = net.placeholder("int32")
    y = positives_with_their_places(net, x)
    run = net.runner(on_cpu)
    for count in range(40):
        fed = np.where(np.arange(40) < count, 7, -1).astype(np.int32)
        expected = [[2 * (i + count), 2 * (7 + count)] for i in range(count)]
        assert run(y, {x: fed}).tolist() == expected
    assert len(traces) <= 1 + executor.FLEXIBLE_PROGRAMS_AT_ONCE


def test_shapes_that_recur_get_a_program_that_gives_the_same(on_cpu, traces, monkeypatch):
    monkeypatch.setattr(executor, "FLEXIBLE_PROGRAMS_AT_ONCE", 1)
    net = Net()
    x = net.placeholder("int32")
    y = positives_with_their_places(net, x)
    run = net.runner(on_cpu)
    run(y, {x: [1, 1, 1]})
    before = len(traces)
    for _ in range(2 * executor.MISSES_FOR_A_PROGRAM):
        assert run(y, {x: [5, -1, 9]}).tolist() == [[4, 14], [8, 22]]
    assert len(traces) == before + 1


@pytest.mark.parametrize("padding", [0, 8])  # With more ops, a program runs them.
def test_a_bad_index_after_a_host_op_names_its_node(on_cpu, padding):
    net = Net()
    x = net.placeholder("int32")
    indices = net.op("Unique", x)[0]
    for step in range(padding):
        indices = net.op("AddV2", indices, (-1) ** step)
    y = net.op("GatherV2", (10, 20, 30), indices, 0, name="lookup")
    run = net.runner(on_cpu)
    assert run(y, {x: [2, 2, 0]}).tolist() == [30, 10]
    for bad in (3, -1):
        with pytest.raises(errors.InvalidArgumentError, match=rf"lookup.*= {bad} is not in"):
            run(y, {x: [2, 2, bad]})


def test_host_ops_in_a_branch_run_only_when_it_is_taken(on_cpu):
    net = Net()
    x, is_taken = net.placeholder("int32"), net.placeholder("bool")
    (y,) = net.switch_cond(
        is_taken,
        lambda net, x: [positives_with_their_places(net, net.op("InvertPermutation", x))],
        lambda net, x: [net.op("Unique", x)[0]],
        [x],
    )
    run = net.runner(on_cpu)
    for _ in range(2):
        assert run(y, {x: [1, 0], is_taken: True}).tolist() == [[2, 4]]
        assert run(y, {x: [4, 4], is_taken: False}).tolist() == [4]


def test_a_repeated_host_op_runs_once_and_its_results_stay_apart(on_cpu):
    net = Net()
    x = net.placeholder("int32")
    fetches = [net.op("Unique", net.op("Reshape", x, (-1,)))[0] for _ in range(2)]
    fetches.append(net.op("Unique", net.op("Reshape", x, (-1,)), out_idx="int64")[1])
    with gpusess.Session(graph=net.graph, config=on_cpu) as session:
        metadata, options = gpusess.RunMetadata(), gpusess.RunOptions(trace_level="FULL_TRACE")
        first, second, numbers = session.run(fetches, {x: [[3, 1, 3]]}, options, metadata)
    assert first.tolist() == second.tolist() == [3, 1]
    assert not np.shares_memory(first, second)
    assert (numbers.tolist(), numbers.dtype) == ([0, 1, 0], np.int64)
    (device,) = metadata.step_stats.dev_stats
    assert sum("Unique(" in stats.timeline_label for stats in device.node_stats) == 2


def test_a_fetch_that_a_host_op_passed_on_is_not_the_feed(on_cpu):
    net = Net()
    x = net.placeholder("int32")
    y = net.op("Unique", x)[0]
    fed = np.array([4], np.int32)
    assert not np.shares_memory(net.runner(on_cpu)(y, {x: fed}), fed)


def test_one_program_serves_pinned_and_unused_feeds_and_odd_fetches(on_cpu):
    net = Net()
    x, shape, unused = (net.placeholder(dtype) for dtype in ("float32", "int32", "float32"))
    y = net.op("Reshape", net.op("Neg", x), shape)
    fetches = [y, net.op("Identity", y), net.op("Shape", x), net.op("Sum", x, 0)]
    fed = np.arange(4, dtype=np.float32)
    with gpusess.Session(graph=net.graph, config=on_cpu) as session:
        call = session.make_callable(fetches, [unused, shape, x])
        for sizes in ([2, 2], [2, 2], [4, 1], [4, 1], [2, 2]):
            first, second, extents, total = call(fed, np.array(sizes, np.int32), fed)
            assert first.tolist() == second.tolist() == (-fed).reshape(sizes).tolist()
            assert not np.shares_memory(first, second)
            assert (extents.tolist(), total, type(total)) == ([4], 6, np.float32)
            extents[0] = 0  # The next call must not see this.


def test_padded_strings_are_compared_by_their_contents():
    texts = np.array([b"ab", b"c"] * 200, object)
    texts[2] = bytes(bytearray(b"ab"))  # Equal, but another object.
    differs = FORMS["NotEqual"].lowering.function(texts.reshape(2, -1), texts[0, ...])
    assert differs.tolist() == [[False, True] * 100] * 2
