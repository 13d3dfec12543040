"""Loops whose length is fed, which run as one program for each iteration where they can."""

import threading

import numpy as np
import pytest

import gpusess
from gpusess import errors
from gpusess.runtime import iteration
from gpusess.runtime.segment import Segment
from tests.flow_graphs import Net
from tests.test_control_flow import collect_in_array, collect_in_list, counted, either_while


@pytest.fixture
def segment_runs(monkeypatch):
    runs, run = [], Segment.run
    monkeypatch.setattr(Segment, "run", lambda *arguments: runs.append(1) or run(*arguments))
    return runs


@pytest.mark.parametrize(
    ("loop", "collect"),
    [(Net.function_while, collect_in_list), (Net.frame_while, collect_in_array)],
)
def test_most_iterations_bypass_the_executor(loop, collect, segment_runs, monkeypatch):
    monkeypatch.setattr(iteration, "MOST_ITERATIONS_AT_A_TIME", 70)
    net = Net()
    x, limit = net.placeholder("float32"), net.placeholder("int32")
    squares = collect(net, loop, net.op("Abs", limit), x)
    run = net.runner(gpusess.ConfigProto(device_count={"GPU": 0}))
    for shape in (200, 2), (200, 3), (3, 2), (200, 2):
        data = np.arange(np.prod(shape)).reshape(shape)
        segment_runs.clear()
        np.testing.assert_array_equal(run(squares, {x: data, limit: -len(data)}), data**2)
        assert len(segment_runs) < 25


@either_while
def test_values_that_change_places(backend, loop):
    net = Net()
    count, *given = (net.placeholder("int32") for _ in range(4))
    rotated = counted(net, loop, count, lambda net, i, a, b, c: [b, c, net.op("Neg", a)], given)
    run = net.runner(backend)
    for start in ([1], [2], [3]), ([1], [2], [3, 4]):
        for n in range(14):
            a, b, c = start
            for _ in range(n):
                a, b, c = b, c, [-x for x in a]
            results = run(rotated, {count: n, **dict(zip(given, start, strict=True))})
            assert [x.tolist() for x in results] == [a, b, c]


@either_while
def test_items_of_other_shapes_and_unset_ones(backend, loop):
    def add_item(net, i, items, total):
        item = net.op("TensorListGetItem", items, i, (2,), element_dtype="float32")
        return [items, net.op("AddV2", total, net.op("Sum", item, 0))]

    net = Net()
    count, x = net.placeholder("int32"), net.placeholder("float32")
    items = net.op("TensorListReserve", -1, 20, element_dtype="float32")
    for index in range(17):
        items = net.op("TensorListSetItem", items, index, net.op("Tile", x, (1 + (index == 9),)))
    _, total = counted(net, loop, count, add_item, [items, 0.0])
    assert net.runner(backend)(total, {count: 17, x: [1, 2]}) == 18 * 3
    with pytest.raises(errors.InvalidArgumentError, match="TensorListGetItem"):
        net.runner(backend)(total, {count: 21, x: [1, 2]})


@either_while
def test_a_list_is_read_where_the_last_iteration_wrote(backend, loop):
    def double_last(net, i, powers):
        last = net.op("TensorListGetItem", powers, i, -1, element_dtype="int32")
        return [net.op("TensorListPushBack", powers, net.op("Mul", last, 2))]

    net = Net()
    count = net.placeholder("int32")
    (powers,) = counted(net, loop, count, double_last, [net.op("TensorListFromTensor", (1,), -1)])
    stacked = net.op("TensorListStack", powers, -1, element_dtype="int32")
    assert net.runner(backend)(stacked, {count: 20}).tolist() == [2**i for i in range(21)]


@either_while
def test_a_bad_index_in_a_late_iteration_is_named(backend, loop):
    def add_element(net, i, x, total):
        return [x, net.op("AddV2", total, net.op("GatherV2", x, i, 0))]

    net = Net()
    count, x = net.placeholder("int32"), net.placeholder("int32")
    _, total = counted(net, loop, count, add_element, [x, 0])
    run = net.runner(backend)
    assert run(total, {count: 30, x: range(30)}) == sum(range(30))
    with pytest.raises(errors.InvalidArgumentError, match=r"30 is not in \[0, 30\)"):
        run(total, {count: 40, x: range(30)})


@pytest.mark.parametrize(("verb", "complaint"), [("Read", "twice"), ("Write", "already been")])
def test_an_array_still_refuses_a_second_use(backend, verb, complaint):
    def step(net, i, array, at, flow):
        if verb == "Read":
            flow = net.op("TensorArrayReadV3", array, at, flow, dtype="float32")
        else:
            flow = net.op("TensorArrayWriteV3", array, at, flow, flow)
        return [array, net.op("FloorMod", net.op("AddV2", at, 1), 10), flow]

    net = Net()
    count = net.placeholder("int32")
    array, flow = net.op("TensorArrayV3", 10, dtype="float32")
    if verb == "Read":
        flow = net.op("TensorArrayScatterV3", array, tuple(range(10)), np.zeros(10, "f"), flow)
    *_, flow = counted(net, Net.frame_while, count, step, [array, 0, flow])
    run = net.runner(backend)
    assert run(flow, {count: 10}) == 0
    with pytest.raises(errors.InvalidArgumentError, match=f"TensorArray{verb}.*{complaint}"):
        run(flow, {count: 11})


def test_a_loop_sees_what_another_thread_assigns():
    with gpusess.Graph().as_default(), gpusess.Session() as session:
        flag, start = gpusess.Variable(0), gpusess.placeholder("int32", [])
        waiting = gpusess.while_loop(
            lambda seen: seen < 1, lambda seen: [seen + flag.read_value()], [start]
        )
        raising = flag.assign(1)
        session.run(flag.initializer)
        assigner = threading.Timer(0.2, session.run, [raising])
        assigner.start()
        options = gpusess.RunOptions(timeout_in_ms=60_000)
        assert np.ravel(session.run(waiting, {start: 0}, options)).tolist() == [1]
        assigner.join()
