"""Branches and loops, as Switch and Merge and as functions."""

import numpy as np
import pytest

from gpusess import errors
from gpusess.backend import Device
from gpusess.runtime import executor, tracer
from tests.flow_graphs import Net

either_cond = pytest.mark.parametrize("cond", [Net.switch_cond, Net.function_if])
either_while = pytest.mark.parametrize("loop", [Net.frame_while, Net.function_while])


@pytest.fixture
def programs(monkeypatch):
    """The functions that have been compiled."""
    compiled, compile_function = [], Device.compile

    def record(device, function):
        compiled.append(function)
        return compile_function(device, function)

    monkeypatch.setattr(Device, "compile", record)
    return compiled


def counted(net, loop, count, step, inputs):
    """The inputs after `step(net, i, *inputs)` for each i below the count."""

    def body(net, i, count, *values):
        return [net.op("AddV2", i, 1), count, *step(net, i, *values)]

    def condition(net, i, count, *values):
        return net.op("Less", i, count)

    return loop(net, condition, body, [0, count, *inputs])[2:]


def double(net, x):
    return [net.op("AddV2", x, x)]


def negate(net, x):
    return [net.op("Neg", x)]


def add_counter(net, i, total):
    return [net.op("AddV2", total, i)]


@either_cond
def test_a_branch_follows_a_computed_predicate(backend, cond):
    net = Net()
    x = net.placeholder("float32")
    (y,) = cond(net, net.op("Greater", x, 0.0), double, negate, [x])
    run = net.runner(backend)
    assert [run(y, {x: value}) for value in (3, -5, 4)] == [6, 5, 8]


@either_cond
def test_a_branch_not_taken_may_fail_or_be_unsupported(backend, cond):
    def broken(net, x):
        return [net.op("PyFunc", [net.op("Reshape", x, (7,))], token="f", Tout=["float32"])]

    net = Net()
    x, predicate = net.placeholder("float32"), net.placeholder("bool")
    (y,) = cond(net, predicate, double, broken, [x])
    run = net.runner(backend)
    assert run(y, {x: 2, predicate: True}) == 4
    with pytest.raises(errors.InvalidArgumentError, match="Reshape"):
        run(y, {x: 2, predicate: False})
    with pytest.raises(errors.UnimplementedError, match="PyFunc"):
        run(y, {x: np.zeros(7), predicate: False})


def test_dead_tensors(backend):
    net = Net()
    predicate = net.placeholder("bool")
    no, yes = net.op("Switch", 1.5, predicate)
    negated = net.op("Neg", yes)
    merged = net.op("Merge", [negated, no])
    run = net.runner(backend)
    assert run(merged, {predicate: True}) == [-1.5, 0]
    assert run([*merged, negated.op], {predicate: False}) == [1.5, 1, None]
    with pytest.raises(errors.InvalidArgumentError, match="does not have value"):
        run(negated, {predicate: False})
    with pytest.raises(errors.InvalidArgumentError, match="scalar"):
        run(merged, {predicate: [True, False]})


def test_an_index_outside_a_case_takes_its_last_branch(backend):
    net = Net()
    index = net.placeholder("int32")
    (y,) = net.case(index, [double, negate, lambda net, x: x], [3.0])
    run = net.runner(backend)
    assert [run(y, {index: i}) for i in (0, 1, 2, 3, -1)] == [6, -3, 3, 3, 3]


@either_while
def test_a_known_trip_count_gives_one_program(backend, loop, programs):
    net = Net()
    x = net.placeholder("float32")
    (y,) = counted(net, loop, 5, lambda net, i, x: double(net, x), [x])
    assert net.runner(backend)(y, {x: [1, 2]}).tolist() == [32, 64]
    assert len(programs) == 1


@either_while
def test_a_fed_trip_count_gives_a_few_programs(backend, loop, programs):
    def add_row(net, i, rows, total):
        row = net.op("Slice", rows, net.op("Pack", [i, 0]), (1, 2))
        return [rows, net.op("AddV2", total, row)]

    net = Net()
    count, rows = net.placeholder("int32"), net.placeholder("float32")
    _, total = counted(net, loop, count, add_row, [rows, np.zeros((1, 2), "float32")])
    run, data = net.runner(backend), np.arange(400).reshape(200, 2)
    for n in (200, 0, 1, 37):
        assert run(total, {count: n, rows: data})[0].tolist() == data[:n].sum(0).tolist()
    assert len(programs) < 12


@either_while
@either_cond
def test_collatz_steps(backend, loop, cond):
    def halve(net, n):
        return [net.op("FloorDiv", n, 2)]

    def triple(net, n):
        return [net.op("AddV2", net.op("Mul", n, 3), 1)]

    def step(net, n, steps):
        is_even = net.op("Equal", net.op("FloorMod", n, 2), 0)
        return [*cond(net, is_even, halve, triple, [n]), net.op("AddV2", steps, 1)]

    net = Net()
    start = net.placeholder("int32")
    _, steps = loop(net, lambda net, n, steps: net.op("Greater", n, 1), step, [start, 0])
    run = net.runner(backend)
    assert [run(steps, {start: n}) for n in (27, 1, 6)] == [111, 0, 8]


@either_while
@pytest.mark.parametrize("is_fed", [False, True])
def test_nested_loops(backend, loop, is_fed):
    def inner(net, i, total):
        return counted(net, loop, i, add_counter, [total])

    net = Net()
    count, start = net.op("PlaceholderWithDefault", 7, shape=[]), net.placeholder("int32")
    (total,) = counted(net, loop, count, inner, [start])
    feeds = {start: 100, count: 7} if is_fed else {start: 100}
    assert net.runner(backend)(total, feeds) == 100 + sum(sum(range(i)) for i in range(7))


@either_while
@either_cond
def test_a_loop_in_a_branch_not_taken(backend, loop, cond):
    def looping(net, x):
        with_pivot = net.op("Cast", x, DstT="int32")
        return [net.op("Cast", counted(net, loop, 4, add_counter, [with_pivot])[0], DstT="float32")]

    net = Net()
    predicate = net.placeholder("bool")
    (y,) = cond(net, predicate, looping, negate, [10.0])
    run = net.runner(backend)
    assert [run(y, {predicate: value}) for value in (False, True, False)] == [-10, 16, -10]


@either_while
def test_a_loop_with_host_ops(backend, loop):
    def append(net, i, text):
        return [net.op("StringJoin", [text, net.op("AsString", i)], separator=",")]

    net = Net()
    prefix = net.placeholder("string")
    (text,) = counted(net, loop, 4, append, [prefix])
    run = net.runner(backend)
    assert [run(text, {prefix: x}) for x in "ab"] == [b"a,0,1,2,3", b"b,0,1,2,3"]


@either_while
def test_a_loop_whose_shapes_grow_stops_compiling(backend, loop, programs, monkeypatch):
    def append(net, i, numbers):
        return [net.op("ConcatV2", [numbers, net.op("Pack", [i])], 0)]

    monkeypatch.setattr(executor, "MAX_PROGRAMS_PER_LOOP_SEGMENT", 3)
    net = Net()
    count = net.placeholder("int32")
    (numbers,) = counted(net, loop, count, append, [(-1,)])
    run = net.runner(backend)
    for _ in range(2):
        assert run(numbers, {count: 60}).tolist() == list(range(-1, 60))
    assert len(programs) < 15


def collect_in_list(net, loop, count, x):
    def step(net, i, source, squares):
        row = net.op("TensorListGetItem", source, i, -1, element_dtype="float32")
        return [source, net.op("TensorListPushBack", squares, net.op("Square", row))]

    source = net.op("TensorListFromTensor", x, -1)
    empty = net.op("EmptyTensorList", -1, -1, element_dtype="float32")
    _, squares = counted(net, loop, count, step, [source, empty])
    return net.op("TensorListStack", squares, -1, element_dtype="float32")


def collect_in_array(net, loop, count, x, version="V3"):
    def step(net, i, source, squares, flow):
        row = net.op(f"TensorArrayRead{version}", source, i, flow, dtype="float32")
        flow = net.op(f"TensorArrayWrite{version}", squares, i, net.op("Square", row), flow)
        return [source, squares, flow]

    source, squares = (
        net.node(f"TensorArray{version}", count, dtype="float32").outputs[0] for _ in range(2)
    )
    indices = net.op("Range", 0, count, 1)
    flow = net.op(f"TensorArrayScatter{version}", source, indices, x, 0.0)
    *_, flow = counted(net, loop, count, step, [source, squares, flow])
    return net.op(f"TensorArrayGather{version}", squares, indices, flow, dtype="float32")


def collect_in_old_array(net, loop, count, x):
    return collect_in_array(net, loop, count, x, "V2")


@pytest.mark.parametrize(
    ("loop", "collect"),
    [
        (Net.function_while, collect_in_list),
        (Net.frame_while, collect_in_array),
        (Net.frame_while, collect_in_old_array),
    ],
)
@pytest.mark.parametrize("unrolling_limit", [10, 1000])
def test_containers_in_loops(backend, loop, collect, unrolling_limit, programs, monkeypatch):
    monkeypatch.setattr(tracer, "MAX_UNROLLED_OPS", unrolling_limit)
    net = Net()
    x = net.placeholder("float32")
    squares = collect(net, loop, 40, x)
    run = net.runner(backend)
    for offset in (0, 5):
        data = np.arange(80).reshape(40, 2) + offset
        np.testing.assert_array_equal(run(squares, {x: data}), data**2)
    assert len(programs) < 10
    if unrolling_limit == 1000 and collect is not collect_in_old_array:
        assert len(programs) == 1


def test_the_oldest_tensor_array_is_a_reference(backend):
    net = Net()
    x = net.placeholder("float32")
    handle = net.op("TensorArray", 2, dtype="float32")
    flow = net.op("TensorArrayUnpack", handle, x, 0.0)
    packed = net.op("TensorArrayPack", handle, flow, dtype="float32")
    assert net.runner(backend)(packed, {x: [3, 4]}).tolist() == [3, 4]


def test_for(backend):
    net = Net()
    bounds = [net.placeholder("int32") for _ in range(3)]
    (total,) = net.function_for(*bounds, add_counter, [0])
    run = net.runner(backend)
    for values in [(2, 9, 3), (5, -2, -2), (4, 4, 0)]:
        expected = sum(range(*values)) if values[2] else 0
        assert run(total, dict(zip(bounds, values, strict=True))) == expected
    with pytest.raises(errors.InvalidArgumentError, match="delta"):
        run(total, dict(zip(bounds, (0, 5, -1), strict=True)))


def test_a_tensor_in_a_loop_cannot_be_fetched(backend):
    inside = []

    def step(net, i, total):
        inside.extend(add_counter(net, i, total))
        return inside

    net = Net()
    counted(net, Net.frame_while, 3, step, [0])
    with pytest.raises(errors.InvalidArgumentError, match="in a loop"):
        net.runner(backend)(inside)


@either_while
def test_an_endless_loop_times_out(backend, loop, monkeypatch):
    monkeypatch.setattr(tracer, "MAX_UNROLLED_OPS", 10)
    net = Net()
    (y,) = loop(net, lambda net, x: net.tensor(True), lambda net, x: [x], [1.0])
    backend.operation_timeout_in_ms = 20
    with pytest.raises(errors.DeadlineExceededError):
        net.runner(backend)(y)


def test_a_lowered_loop_needs_only_the_inputs_that_it_uses(backend):
    net = Net()
    inputs = [0, net.placeholder("float32")]
    count, _ = net.function_while(
        lambda net, i, x: net.op("Less", i, 3),
        lambda net, i, x: [net.op("AddV2", i, 1), *double(net, x)],
        inputs,
        lowered=True,
    )
    assert net.runner(backend)(count) == 3
