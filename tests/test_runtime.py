"""Effects and errors: what a run changes, in which order, and what it says when it fails."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusess
from gpusess import errors
from gpusess.ops import registry
from tests.flow_graphs import Net


def increment(net, variable, amount=1.0, **attrs):
    return net.op("AssignAddVariableOp", variable, amount, **attrs)


def test_a_function_runs_its_effects_whichever_result_is_fetched(backend):
    def body(net, variable, x):
        first = increment(net, variable)
        doubled = net.op("Mul", net.read(variable, after=[first]), 2.0)
        net.effects.append(net.op("AssignVariableOp", variable, doubled))
        return net.op("Neg", x)

    net = Net()
    variable = net.variable("v")
    start = net.op("AssignVariableOp", variable, 0.0)
    (y,) = net.call(body, [variable, 5.0])
    value = net.read(variable, after=[y])
    run = net.runner(backend)
    run(start)
    assert run(y) == -5
    assert [run(value) for _ in range(3)] == [6, 14, 30]


def test_effects_in_a_loop_happen_once_in_each_iteration(backend):
    def body(net, i, variable):
        net.effects.append(increment(net, variable))
        return [net.op("Sub", i, 1), variable]

    net = Net()
    variable, count = net.variable("v"), net.placeholder("int32")
    start = net.op("AssignVariableOp", variable, 0.0)
    done, _ = net.function_while(lambda net, i, v: net.op("Greater", i, 0), body, [count, variable])
    value = net.read(variable, after=[done])
    run = net.runner(backend)
    run(start)
    assert [run(value, {count: n}) for n in (3, 0, 10)] == [3, 3, 13]


def test_a_compiled_program_sees_each_new_value_of_a_variable(backend):
    net = Net()
    variable, x = net.variable("w"), net.placeholder("float32")
    assign = net.op("AssignVariableOp", variable, x)
    y = net.op("Mul", net.read(variable), x)
    run = net.runner(backend)
    with pytest.raises(errors.FailedPreconditionError):
        run(y, {x: 2})
    for size in (300, 300, 300, 2, 300):
        weights = np.random.default_rng().random(size, np.float32)
        run(assign, {x: weights})
        expected = 2 * weights
        weights[:] = 0  # The variable has its own copy.
        for _ in range(3):
            np.testing.assert_array_equal(run(y, {x: np.full(1, 2, np.float32)}), expected)


def test_a_failed_check_keeps_the_assigns_before_it_only(backend):
    net = Net()
    variable, x = net.variable("v"), net.placeholder("float32")
    start = net.op("AssignVariableOp", variable, 0.0)
    before = increment(net, variable)
    check = net.op("Assert", net.op("Greater", x, 0.0), ["x is", x], after=[before], name="check")
    last = increment(net, variable, 100.0, after=[check])
    value = net.read(variable)
    run = net.runner(backend)
    run(start)
    run(last, {x: 1})
    with pytest.raises(errors.InvalidArgumentError, match=r"\[x is\] \[-2.5\]") as caught:
        run(last, {x: -2.5})
    assert caught.value.op.name == "check"
    assert run(value) == 102


def test_threads_lose_no_update(backend):
    net = Net()
    variable = net.variable("v")
    start, step = net.op("AssignVariableOp", variable, 0.0), increment(net, variable)
    value = net.read(variable)
    run = net.runner(backend)
    run(start)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: run(step), range(400)))
    assert run(value) == 400


def test_fetches_share_no_memory(backend):
    net = Net()
    x, constant = net.placeholder("float32"), net.tensor(np.ones(300, np.float32))
    fetches = [net.op("Identity", x), net.op("Reshape", x, (-1,)), constant]
    run, fed = net.runner(backend), np.ones(300, np.float32)
    for _ in range(3):
        for result in run(fetches, {x: fed}):
            assert result.sum() == 300
            result[:] = 0


def test_one_error_lists_every_missing_op(backend):
    net = Net()
    first = net.op("PyFunc", [1.0], token="f", Tout=["float32"], name="first")
    second = net.op("EagerPyFunc", [first], token="g", Tout=["float32"], name="second")
    unrelated = net.op("Neg", 1.0)
    run = net.runner(backend)
    with pytest.raises(errors.UnimplementedError, match=r"EagerPyFunc .*second.* PyFunc .*first"):
        run(second)
    assert run(unrelated) == -1


def test_a_pipeline_error_names_the_tensors_to_feed(backend):
    net = Net()
    spec = {"output_types": ["float32", "float32"], "output_shapes": [[], []]}
    iterator = net.op("IteratorV2", shared_name="", container="", **spec)
    a, b = net.op("IteratorGetNext", iterator, name="next", **spec)
    total = net.op("AddV2", a, b)
    run = net.runner(backend)
    with pytest.raises(errors.UnimplementedError, match="Feed these instead: 'next:0', 'next:1'"):
        run(total)
    assert run(total, {a: 1, b: 2}) == 3


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize(
    ("raised", "expected"),
    [(KeyError, errors.InternalError), (MemoryError, errors.ResourceExhaustedError)],
)
def test_any_exception_from_an_op_names_its_node(backend, monkeypatch, on_host, raised, expected):
    def faulty(x):
        raise raised("fault")

    monkeypatch.setitem(registry.lowerings(), "Neg", registry.Lowering(faulty, on_host=on_host))
    net = Net()
    x = net.placeholder("float32")
    y = net.op("Neg", x, name="culprit")
    with pytest.raises(expected, match="culprit") as caught:
        net.runner(backend)(y, {x: 1})
    assert isinstance(caught.value.__cause__, raised)


def test_a_table_is_filled_from_a_file_once(backend, tmp_path):
    path = tmp_path / "vocabulary.txt"
    path.write_bytes(b"cat\t7\r\ndog\t-2\nowl\t5")
    net = Net()
    filename = net.placeholder("string")
    feeds = {filename: str(path)}

    def looked_up(**columns):
        table = net.op("HashTableV2", key_dtype="string", value_dtype="int64")
        fill = net.op("InitializeTableFromTextFileV2", table, filename, **columns)
        return net.op(
            "LookupTableFindV2", table, ("owl", "dog", "cat\t7"), np.int64(-1), after=[fill]
        )

    fields = looked_up(key_index=0, value_index=1, vocab_size=2)
    lines = looked_up(key_index=-2, value_index=-1, offset=10)
    too_few = looked_up(key_index=0, value_index=1, vocab_size=4)
    run = net.runner(backend)
    with pytest.raises(errors.InvalidArgumentError, match="vocab_size"):
        run(too_few, feeds)
    for _ in range(2):
        found = run([fields, lines], feeds)
        assert [x.tolist() for x in found] == [[-1, -2, -1], [-1, -1, 10]]
        path.unlink(missing_ok=True)


@pytest.mark.parametrize("was_enabled", [True, False])
def test_loading_and_planning_leave_the_garbage_collector_as_it_was(was_enabled):
    broken = gpusess.GraphDef(node=[{"name": "y", "op": "Neg", "input": ["missing"]}])
    (gc.enable if was_enabled else gc.disable)()
    try:
        with gpusess.Session(graph=gpusess.Graph()) as session:
            with pytest.raises((ValueError, gpusess.errors.InvalidArgumentError), match="missing"):
                gpusess.import_graph_def(broken)
            assert session.run(-gpusess.constant(1)) == -1
        assert gc.isenabled() == was_enabled
    finally:
        gc.enable()
