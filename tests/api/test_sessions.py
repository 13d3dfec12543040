"""A session's life, its factory, and the options of a run."""

import gc
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusess as tf
from gpusess.session.direct import DirectSession


def endless_loop(counter=None):
    def body(x):
        with tf.control_dependencies([counter.assign_add(1.0)] if counter else []):
            return tf.sin(x)

    start = tf.placeholder_with_default(0.5, [])
    return start, tf.while_loop(lambda x: x < 2, body, [start])


def test_a_closed_session(sess):
    c, x = tf.constant(1), tf.placeholder(tf.float32)
    unfed, fed = sess.make_callable(c), sess.make_callable(-x, [x])
    given = np.ones(1, np.float32)
    assert (sess.run(c), unfed(), fed(given), fed(given)) == (1, 1, -1, -1)
    sess.close()
    sess.close()
    for use in (lambda: sess.run(c), lambda: fed(given)):
        with pytest.raises(RuntimeError, match="Attempted to use a closed Session"):
            use()
    with pytest.raises(tf.errors.CancelledError):
        unfed()


def test_closing_cancels_a_run(sess):
    counter = tf.Variable(0.0)
    start, loop = endless_loop(counter)
    sess.run(counter.initializer)
    with ThreadPoolExecutor(1) as pool:
        run = pool.submit(sess.run, loop, {start: 0.5})
        while not sess.run(counter) and not run.done():
            pass
        sess.close()
        with pytest.raises(tf.errors.CancelledError):
            run.result()


def test_a_time_out_interrupts_a_loop(sess):
    start, loop = endless_loop()
    with pytest.raises(tf.errors.DeadlineExceededError):
        sess.run(loop, {start: 0.5}, options=tf.RunOptions(timeout_in_ms=50))
    assert sess.run(loop, {start: 3}) == 3
    with (
        tf.Session(config=tf.ConfigProto(operation_timeout_in_ms=50)) as limited,
        pytest.raises(tf.errors.DeadlineExceededError),
    ):
        limited.run(loop, {start: 0.5})


def test_reset_closes_the_sessions_of_one_factory(sess):
    with tf.container("experiment"):
        v = tf.Variable(1)
    assert v.op.get_attr("container") == b"experiment"
    other = tf.Session("no_threads")
    for session in (sess, other):
        session.run(v.initializer)
        assert session.run(v) == 1
    tf.Session.reset("no_threads", ["experiment"])
    with pytest.raises(tf.errors.CancelledError):
        other.run(v)
    assert sess.run(v) == 1


class Factory(tf.SessionFactory):
    def accepts_options(self, options):
        return options.target == "mine"

    def new_session(self, options, graph):
        return DirectSession(options, graph)


@pytest.fixture
def register():
    names = []

    def register(name):
        names.append(name)
        tf.SessionFactory.register(name, factory := Factory())
        return factory

    yield register
    for name in set(names):
        tf.SessionFactory.unregister(name)


def test_exactly_one_factory_must_accept(register, caplog):
    with pytest.raises(tf.errors.NotFoundError, match="DIRECT_SESSION"):
        tf.Session("mine")
    first = register("FIRST")
    register("FIRST")
    assert "FIRST" in caplog.text
    assert tf.SessionFactory.get_factory(tf.SessionOptions("mine")) is first
    register("SECOND")
    with pytest.raises(tf.errors.InternalError, match="FIRST, SECOND"):
        tf.Session("mine")


def test_a_factory_tracks_its_live_sessions(register):
    factory = register("MINE")
    closed, dropped = tf.Session("mine"), tf.Session("mine")
    assert dropped.run(tf.constant(1)) == 1
    assert len(factory.live_sessions()) == 2
    closed.close()
    assert len(factory.live_sessions()) == 1
    del dropped
    gc.collect()
    assert factory.live_sessions() == []


def test_default_sessions_nest_and_belong_to_a_thread():
    c, outer = tf.constant(1), tf.Session()
    with pytest.raises(ValueError, match="no default session"):
        c.eval()
    with outer.as_default():
        inner = tf.InteractiveSession()
        assert tf.get_default_session() is inner
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(tf.get_default_session).result() is None
        inner.close()
        assert tf.get_default_session() is outer
    assert c.eval(session=outer) == 1


def test_a_session_sees_nodes_added_later(sess):
    c = tf.constant(2, name="c")
    assert (sess.run(c), sess.run(c * c)) == (2, 4)
    more = tf.GraphDef(
        node=[{"name": "d", "op": "Neg", "input": ["c"], "attr": {"T": {"type": 3}}}]
    )
    sess.extend(more)
    assert sess.run("d:0") == -2
    with pytest.raises(ValueError, match="'d' already"):
        sess.extend(more)


def test_sessions_on_one_graph_share_its_weights(graph):
    x = tf.placeholder(tf.float32)
    weights = tf.constant(np.arange(1000, dtype=np.float32))
    y, decoded = x * weights, []
    for _ in range(2):
        with tf.Session() as session:
            assert session.run(y, {x: 2})[-1] == 1998
            decoded.append(graph.constants[weights.op])
    assert decoded[0] is decoded[1]


def test_partial_run_runs_each_node_once(sess):
    a, b, calls = tf.placeholder(tf.int32), tf.placeholder(tf.int32), tf.Variable(0)
    counted = a + calls.assign_add(1)
    looped = tf.while_loop(lambda n: n < b, lambda n: n * 2, [counted])
    sess.run(calls.initializer)
    handle = sess.partial_run_setup([counted, looped, counted.op], [a, b])
    assert sess.partial_run(handle, {"first": counted}, {a: 2}) == {"first": 3}
    assert sess.partial_run(handle, [looped, counted.op], {b: 20}) == [24, None]
    assert sess.run(calls) == 1


def test_partial_run_refuses_misuse(sess):
    a, b = tf.placeholder(tf.int32), tf.placeholder(tf.int32, name="b")
    first, second = -a, a + b
    handle = sess.partial_run_setup([first, second], [a, b])
    sess.partial_run(handle, first, {a: 1})
    for fetch, feeds, message in [
        (first, {}, "used already"),
        (second, {a: 1, b: 1}, "used already"),
        (-b, {b: 1}, "partial_run_setup"),
        (second, {}, "b:0 must be fed"),
    ]:
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            sess.partial_run(handle, fetch, feeds)
    assert sess.partial_run(handle, second, {b: 2}) == 3
    with pytest.raises(tf.errors.InvalidArgumentError, match="are done"):
        sess.partial_run(handle, second)


@pytest.fixture
def pipeline():
    x = tf.placeholder(tf.float32, [None, 3], name="x")
    hidden = tf.matmul(x, tf.ones([3, 4]), name="hidden")
    return tf.as_string(tf.nn.relu(hidden, "relu"), name="text"), {x: np.ones((2, 3), np.float32)}


def test_run_metadata_is_filled_only_on_request(sess, pipeline):
    metadata = tf.RunMetadata()
    options = tf.RunOptions(trace_level=tf.RunOptions.FULL_TRACE, output_partition_graphs=True)
    assert sess.run(*pipeline, options, metadata)[0, 0] == b"3.000000"
    steps = {x.node_name: x for device in metadata.step_stats.dev_stats for x in device.node_stats}
    assert "hidden" in "".join(step.timeline_label for step in steps.values())
    assert steps["text"].all_end_rel_nanos > 0
    assert tf.TensorShape(steps["text"].output[0].tensor_description.shape) == [2, 4]
    nodes = {node.name: node.op for part in metadata.partition_graphs for node in part.node}
    assert nodes["hidden"] == "MatMul"
    sess.run(*pipeline, run_metadata=metadata)
    assert metadata == tf.RunMetadata()


def test_the_cost_model_has_sizes_and_edges(pipeline):
    metadata = tf.RunMetadata()
    with tf.Session(config=tf.ConfigProto(graph_options={"build_cost_model": 1})) as sess:
        sess.run(*pipeline, run_metadata=metadata)
    costs = {node.name: node for node in metadata.cost_graph.node}
    assert costs["hidden"].output_info[0].size == 2 * 4 * 4
    assert costs["relu"].input_info[0].preceding_node == costs["hidden"].id


def test_threading_is_chosen_for_each_run():
    x = tf.placeholder(tf.float32)
    y, given = tf.matmul(x, x), np.ones((400, 400), np.float32)
    config = tf.ConfigProto(device_count={"GPU": 0})
    with tf.Session("no_threads", config=config) as sess, ThreadPoolExecutor(2) as pool:
        for choice in (1, 2, "no_threads", pool):
            assert (sess.run(y, {x: given}, threading=choice) == 400).all()
        for choice in (0, "tbb", 1.5):
            with pytest.raises(ValueError, match="threading"):
                sess.run(y, {x: given}, threading=choice)


NO_THREADS_PROGRAM = """
import os, time
import numpy as np
import gpusess as tf

def others():
    "The number of other threads, and the CPU time that they have used."
    return len(os.listdir("/proc/self/task")) - 1, time.process_time() - time.thread_time()

x = tf.placeholder(tf.float32)
y = [tf.matmul(x, x), tf.matmul(tf.cast(x, tf.complex64), tf.cast(x, tf.complex64))]
given = np.ones((500, 500), np.float32)
time.sleep(0.5)  # BLAS's threads spin for a while after they start.
count, used = others()
started, cpu = time.perf_counter(), time.process_time()
with tf.Session("no_threads", config=tf.ConfigProto(device_count={"GPU": 0})) as sess:
    for _ in range(10):
        sess.run(y, {x: given})
    assert others()[0] <= count, "a thread was started"
assert others()[1] - used < 0.01, "another thread was woken"
assert time.process_time() - cpu < time.perf_counter() - started + 0.02
"""


@pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")
@pytest.mark.parametrize("jit", ["0", "1"])
def test_no_threads_neither_starts_nor_wakes_a_thread(jit, monkeypatch):
    monkeypatch.setenv("GPUSESS_JIT", jit)
    subprocess.run([sys.executable, "-c", NO_THREADS_PROGRAM], check=True)


def test_threads_plan_and_run_at_once(sess):
    x = tf.placeholder(tf.int32)
    barrier = threading.Barrier(4)

    def work(factor):
        barrier.wait()
        y = x * factor  # Each thread adds to the graph while the others run.
        return [sess.run(y, {x: [n] * n}).sum() for n in range(4)]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(4))) == [[0, k, 4 * k, 9 * k] for k in range(4)]


def test_errors_name_their_node(sess):
    x, y = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
    total = tf.add(x, y, name="total")
    with pytest.raises(tf.errors.InvalidArgumentError) as caught:
        sess.run(total, {x: [1, 2], y: [1, 2, 3]})
    error = caught.value
    assert not isinstance(error, ValueError)
    assert (error.op, error.error_code) == (total.op, tf.errors.INVALID_ARGUMENT)
    assert "total" in error.message
