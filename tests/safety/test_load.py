"""Many threads, closing in mid-run, forks, and the end of the interpreter."""

import contextlib
import faulthandler
import itertools
import multiprocessing
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusess
from gpusess import errors, locks
from tests.safety import memory
from tests.safety.memory import Classifier

THREADS = 16


@pytest.fixture(autouse=True)
def frequent_thread_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    yield
    sys.setswitchinterval(usual)


def batch(size):
    return np.random.default_rng(size).random((size, Classifier.WIDTH), np.float32)


def test_threads_with_mixed_shapes_get_the_single_threaded_bits(backend):
    sizes = [1, 2, 3, 7, 16, 33, 64, 700]
    alone, shared = Classifier(backend), Classifier(backend)
    expected = {size: alone(batch(size)).tobytes() for size in sizes}

    def work(thread):
        order = np.random.default_rng(thread).permutation(sizes * 4).tolist()
        return [size for size in order if shared(batch(size)).tobytes() != expected[size]]

    with ThreadPoolExecutor(THREADS) as pool:
        assert not any(pool.map(work, range(THREADS)))


@pytest.mark.parametrize("use_resource", [False, True])
def test_concurrent_updates_are_neither_lost_nor_torn(backend, use_resource):
    with gpusess.Session(graph=gpusess.Graph(), config=backend) as session:
        total = gpusess.Variable(np.zeros(5000, np.float32), use_resource=use_resource)
        add, doubled = total.assign_add(np.ones(5000, np.float32)), total * 2
        session.run(total.initializer)

        def work(_):
            for _ in range(25):
                session.run(add.op)
                assert len(np.unique(session.run(doubled))) == 1

        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(work, range(THREADS)))
        assert (session.run(total) == 25 * THREADS).all()


@pytest.mark.parametrize("end", [gpusess.Session.close, lambda _: gpusess.Session.reset("")])
def test_a_run_that_races_with_the_end_is_right_or_cancelled(backend, end):
    reference = Classifier(backend)
    expected = {size: reference(batch(size)).tobytes() for size in range(1, 9)}
    for runs_before_the_end in (0, 1, 2, 5, 9, 12, 20, 60):
        model, done = Classifier(backend), threading.Semaphore(0)

        def work(size, model=model, done=done):
            with pytest.raises((errors.CancelledError, RuntimeError), match="closed"):
                while True:
                    done.release()
                    assert model(batch(size)).tobytes() == expected[size]
                    model.session.run(model.count)

        with ThreadPoolExecutor(len(expected)) as pool:
            results = pool.map(work, expected)
            for _ in range(runs_before_the_end):
                done.acquire(timeout=1)
            end(model.session)
            list(results)


@contextlib.contextmanager
def in_background(*jobs):
    """Each job is called again and again, with a count, on a thread of its own."""
    stop = threading.Event()

    def repeat(job):
        for number in itertools.takewhile(lambda _: not stop.is_set(), itertools.count(1)):
            job(number)

    with ThreadPoolExecutor(len(jobs)) as pool:
        results = pool.map(repeat, jobs)
        try:
            yield
        finally:
            stop.set()
        list(results)


def assert_works_in_a_child(job):
    def run():
        faulthandler.dump_traceback_later(60, exit=True, file=sys.__stderr__)
        job()

    child = multiprocessing.get_context("fork").Process(target=run)
    child.start()
    child.join()
    assert child.exitcode == 0


def test_a_fork_waits_for_locks_that_nest_in_any_order():
    outer, inner = locks.fork_safe_lock(), locks.fork_safe_lock()
    for first, second in (outer, inner), (inner, outer):
        holding, changes = threading.Event(), []

        def change(first=first, second=second, holding=holding, changes=changes):
            with first:
                holding.set()
                threading.Event().wait(0.1)
                with second:
                    changes.append(locks.fork_safe_lock())

        def check(changes=changes):
            with ThreadPoolExecutor() as pool:
                assert all(pool.map(lambda x: x.acquire(blocking=False), [outer, inner, *changes]))
            assert changes

        threading.Thread(target=change).start()
        holding.wait()
        assert_works_in_a_child(check)


def test_a_child_may_be_forked_while_others_run_plan_and_compile():
    model, other = Classifier(), Classifier()
    expected = {size: other(batch(size)) for size in (700, 701)}

    def compile_something_new(number):
        with model.session.graph.as_default():
            new = gpusess.reduce_sum(
                gpusess.tanh(gpusess.tile(model.scores, [1, number % 50 + 1])), 1
            )
        model.session.run(new, {model.x: batch(2)})

    def child():
        for size, scores in expected.items():
            np.testing.assert_array_equal(model(batch(size)), scores)
        assert model.session.run(model.count) + 1 == model.session.run(model.count)
        compile_something_new(50)
        np.testing.assert_array_equal(Classifier()(batch(700)), expected[700])

    with in_background(
        lambda _: model(batch(700)),
        lambda number: model(batch(number % 600 + 1)),
        lambda _: model.session.run(model.count),
        compile_something_new,
    ):
        for _ in range(4):
            assert_works_in_a_child(child)


EXIT_IN_MID_RUN = """
import threading, numpy as np
from tests.safety.memory import Classifier
idle, busy, running = Classifier(), Classifier(), threading.Barrier(4)
def serve(size):
    x = np.ones((size, Classifier.WIDTH), np.float32)
    busy(x)
    running.wait()
    while True:
        busy(x)
for size in (1, 700, 20000):
    threading.Thread(target=serve, args=(size,), daemon=True).start()
running.wait()
"""


def test_the_interpreter_exits_quietly_with_sessions_open_and_running():
    root = memory.__file__.removesuffix("tests/safety/memory.py")
    done = subprocess.run([sys.executable, "-c", EXIT_IN_MID_RUN], capture_output=True, cwd=root)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize(("workload", "count"), [("runs", 5000), ("shapes", 40), ("sessions", 20)])
def test_nothing_accumulates(monkeypatch, workload, count):
    monkeypatch.setattr("gpusess.runtime.variants.MAX_PROGRAMS_PER_SEGMENT", 8)
    assert memory.objects_gained(memory.WORKLOADS[workload][0](), count) < count / 2
