"""A session shares its process and its GPU with other libraries, threads and children."""

import gc
import multiprocessing
import threading
import types
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusess
from gpusess import errors
from gpusess.graph.building import op
from tests.gpu.harness import assert_close, normal

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu

MIB = 1 << 20


def negating_session(memory_limit=None, **gpu_options):
    with gpusess.Graph().as_default() as graph:
        op("Neg", op("Placeholder", dtype=np.float32, name="x"), name="y")
    if memory_limit:
        total = cupy.cuda.runtime.getDeviceProperties(0)["totalGlobalMem"]
        gpu_options["per_process_gpu_memory_fraction"] = memory_limit / total
    return gpusess.Session(graph=graph, config=gpusess.ConfigProto(gpu_options=gpu_options))


def negate(session, x, **options):
    return session.run("y:0", {"x:0": x}, **options)


def stats(session):
    return next(iter(session.memory_stats().values()))


def as_dlpack(array, stream):
    def export(**options):
        with stream:
            return array.__dlpack__(**options)

    return types.SimpleNamespace(__dlpack__=export, __dlpack_device__=array.__dlpack_device__)


def as_interface(array, stream):
    with stream:
        return types.SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__)


@pytest.mark.parametrize("disguise", [None, as_dlpack, as_interface])
def test_a_device_feed_is_read_after_the_stream_that_fills_it(disguise):
    stream = cupy.cuda.Stream(non_blocking=True)
    with negating_session() as session:
        for step in range(3):
            with stream:
                x = cupy.zeros(MIB // 4, np.float32)
                for _ in range(20):
                    x += step
            with stream if disguise is None else cupy.cuda.Stream.null:
                got = negate(session, x if disguise is None else disguise(x, stream))
            assert (got == -20 * step).all()


@pytest.mark.standin
@pytest.mark.parametrize("disguise", [lambda x, stream: x, as_dlpack, as_interface])
def test_a_device_to_device_run_copies_no_data(disguise, standin):
    with negating_session() as session:
        feeds = [cupy.asarray(normal(5000, seed=n)) for n in range(2)]
        first = negate(session, feeds[0], keep_on_device=True)
        with standin.counters.measure() as used:
            second = negate(session, disguise(feeds[1], cupy.cuda.Stream.null), keep_on_device=True)
    assert (used.graph_launches, used.syncs, used.implicit_syncs) == (1, 1, 0)
    assert (used.h2d_bytes, used.d2h_bytes, used.d2d_bytes) == (0, 0, 0)
    for got, x in zip((first, second), feeds, strict=True):
        np.testing.assert_array_equal(got.get(), -x.get())


@pytest.mark.parametrize("size", [0, 7, MIB])
def test_feeds_with_strides(size):
    x = normal(size, 2)
    with negating_session() as session:
        np.testing.assert_array_equal(negate(session, x.T), -x.T)
        np.testing.assert_array_equal(negate(session, cupy.asarray(x)[::-1, 1]), -x[::-1, 1])


def test_a_device_feed_need_not_be_aligned():
    x = normal(100_001)
    with negating_session() as session:
        for start in (0, 1):
            part = slice(start, start + 100_000)
            np.testing.assert_array_equal(negate(session, cupy.asarray(x)[part]), -x[part])


def test_warm_runs_give_new_arrays_on_the_device_and_notice_other_feeds():
    with negating_session() as session:
        total = op("Sum", session.graph.get_tensor_by_name("y:0"), [0])
        call = session.make_callable(["y:0", total], ["x:0"], keep_on_device=True)
        feeds = [cupy.asarray(normal(9, seed=n)) for n in range(3)]
        feeds += [normal(9), feeds[0].astype(np.float64), feeds[1][:5], feeds[2]]
        results = [call(x) for x in feeds]
    for x, (negated, total) in zip(feeds, results, strict=True):
        np.testing.assert_array_equal(negated.get(), -cupy.asnumpy(x))
        assert_close(total.get(), -cupy.asnumpy(x).sum())


@pytest.mark.no_standin
def test_pytorch_tensors_go_in_and_out():
    torch = pytest.importorskip("torch")
    with negating_session() as session, torch.cuda.stream(torch.cuda.Stream()):
        ones = torch.ones(2048, 2048, device="cuda")
        got = torch.from_dlpack(negate(session, ones @ ones, keep_on_device=True))
        assert got.is_cuda
        assert bool((got == -2048).all())


@pytest.mark.no_standin
def test_jax_arrays_go_in_and_out(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    with negating_session() as session:
        ones = jnp.ones((2048, 2048))
        assert (jnp.from_dlpack(negate(session, ones @ ones, keep_on_device=True)) == -2048).all()


def test_pinned_and_device_arrays_can_be_allocated(gpu):
    pinned = gpu.allocate_pinned((3, 5), np.dtype(np.float32))
    pinned[...] = normal(3, 5)
    assert cupy.cuda.runtime.pointerGetAttributes(pinned.ctypes.data).type == 1
    np.testing.assert_array_equal(gpu.download(gpu.upload(pinned)), normal(3, 5))
    assert gpu.holds(gpu.allocate((2,), np.dtype(np.int64)))


def test_memory_grows_on_demand_and_is_reported():
    with negating_session() as session:
        assert stats(session)["bytes_reserved"] == 0
        negate(session, normal(MIB))
        now = stats(session)
        assert 8 * MIB <= now["bytes_in_use"] <= now["bytes_reserved"] < 9 * MIB
        assert now["peak_bytes_reserved"] == now["bytes_reserved"]


def test_running_out_of_memory_leaves_the_session_usable():
    with negating_session(memory_limit=16 * MIB) as session:
        with pytest.raises(errors.ResourceExhaustedError, match=r"Out of memory.*smaller batch"):
            negate(session, normal(3 * MIB))
        for size in (MIB, MIB + MIB // 2, 10):  # The second fits only without the first.
            np.testing.assert_array_equal(negate(session, normal(size)), -normal(size))
        assert 12 * MIB <= stats(session)["peak_bytes_reserved"] <= 16 * MIB


@pytest.mark.standin
def test_a_device_that_others_have_filled(standin, monkeypatch):
    with negating_session() as session:
        with monkeypatch.context() as patch:
            patch.setattr(standin.settings, "memory_bytes", 0)
            with pytest.raises(errors.ResourceExhaustedError):
                negate(session, normal(MIB))
        np.testing.assert_array_equal(negate(session, normal(MIB)), -normal(MIB))


def test_captured_graphs_are_bounded_in_bytes():
    with negating_session(memory_limit=16 * MIB) as session:
        for size in range(50_000, 50_030):
            np.testing.assert_array_equal(negate(session, normal(size)), -normal(size))
            assert 0 < stats(session)["graph_bytes"] <= 4 * MIB


@pytest.mark.standin  # Other processes move the figure of a real device.
def test_closing_returns_all_memory_but_the_results(libraries_for_everything):
    def use_and_close():
        with gpusess.Session(graph=gpusess.Graph()) as session:
            w = gpusess.Variable(normal(300, 300))
            session.run(w.initializer)
            x = op("Placeholder", dtype=np.float32)
            y = op("MatMul", op("MatMul", x, w), normal(300, 200))
            session.run(w.assign_add(w))
            result = session.run(y, {x: normal(8, 300)}, keep_on_device=True)
        assert_close(result.get(), normal(8, 300) @ (2 * normal(300, 300)) @ normal(300, 200))
        return session

    use_and_close()  # Loads the kernels, which stay.
    gc.collect()
    free = cupy.cuda.runtime.memGetInfo()[0]
    gc.disable()
    try:
        _still_referred_to = use_and_close()
        assert cupy.cuda.runtime.memGetInfo()[0] == free
    finally:
        gc.enable()


def test_a_dropped_result_is_not_overwritten_while_the_caller_reads_it():
    with negating_session() as session:
        doubled = [2 * negate(session, np.full(99, n), keep_on_device=True) for n in range(4)]
    assert [x.get().max() for x in doubled] == [0, -2, -4, -6]


def test_concurrent_runs_have_their_own_streams_and_arenas(monkeypatch):
    from gpusess_gpu.replay import Replay

    threads, seen, run = 4, set(), Replay.run
    all_are_running = threading.Barrier(threads, timeout=60)

    def run_together(replay, arrays):
        all_are_running.wait()
        results = run(replay, arrays)
        seen.add((id(replay), replay._context.stream.ptr))
        return results

    with negating_session() as session, ThreadPoolExecutor(threads) as pool:
        negate(session, normal(1000))
        monkeypatch.setattr(Replay, "run", run_together)
        feeds = [normal(1000, seed=n) for n in range(5 * threads)]
        for x, got in zip(feeds, pool.map(lambda x: negate(session, x), feeds), strict=True):
            np.testing.assert_array_equal(got, -x)
    assert [len(set(column)) for column in zip(*seen, strict=True)] == [threads, threads]


@pytest.mark.gpu(count=2)
def test_a_graph_spans_two_gpus(libraries_for_everything):
    weights = normal(30, 30)
    with gpusess.Session(graph=gpusess.Graph()) as session:
        x = y = op("Placeholder", dtype=np.float32)
        for device in ("/gpu:1", "/gpu:0", "/gpu:1"):
            with gpusess.device(device):
                y = op("Tanh", op("MatMul", y, weights))
        want = np.tanh(np.tanh(np.tanh(normal(8, 30) @ weights) @ weights) @ weights)
        for feed in (normal(8, 30), cupy.asarray(normal(8, 30))) * 2:
            assert_close(session.run(y, {x: feed}), want, 1e-3)
        assert session.run(y, {x: feed}, keep_on_device=True).device.id == 1
        assert all(figures["weight_bytes"] for figures in list(session.memory_stats().values())[:2])
    assert cupy.cuda.runtime.getDevice() == 0


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_gets_an_error_and_may_use_the_cpu():
    def child():
        with pytest.raises(errors.FailedPreconditionError, match=r"forked.*spawn"):
            negate(session, normal(3))
        session.close()
        with gpusess.Session(graph=session.graph) as fresh:
            assert [device.device_type for device in fresh.list_devices()] == ["CPU"]
            assert negate(fresh, 1.0) == -1

    with negating_session() as session:
        negate(session, normal(3))
        process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
        process.start()
        process.join(60)
        assert process.exitcode == 0
        np.testing.assert_array_equal(negate(session, normal(3)), -normal(3))


def test_a_program_that_cannot_be_captured_runs_uncaptured(monkeypatch, caplog):
    from gpusess_gpu import launching

    launch = launching.launch

    def spoil_captures(kernel, blocks, arguments, stream, overlaps):
        if stream.is_capturing():
            stream.synchronize()
        launch(kernel, blocks, arguments, stream, overlaps)

    monkeypatch.setattr(launching, "launch", spoil_captures)
    with negating_session() as session, caplog.at_level("INFO", "gpusess"):
        for seed in range(4):
            x = normal(9, seed=seed)
            np.testing.assert_array_equal(negate(session, x), -x)
    assert caplog.text.count("Running without a CUDA graph") == 2


def test_a_bad_index_raises_as_on_the_cpu():
    with gpusess.Session(graph=gpusess.Graph()) as session:
        indices = op("Placeholder", dtype=np.int32)
        rows = op("Gather", normal(500, 2), indices, name="rows")
        for _ in range(2):
            np.testing.assert_array_equal(
                session.run(rows, {indices: [7, 1]}), normal(500, 2)[[7, 1]]
            )
            with pytest.raises(errors.InvalidArgumentError, match=r"rows.*500"):
                session.run(rows, {indices: [7, 500]})


def test_uncompiled_runs_use_cupy_and_the_sessions_pool(monkeypatch):
    monkeypatch.setenv("GPUSESS_JIT", "0")
    with negating_session() as session:
        got = negate(session, normal(1000), keep_on_device=True)
        assert stats(session)["graph_bytes"] == 0
        assert stats(session)["bytes_in_use"] >= got.nbytes
    np.testing.assert_array_equal(got.get(), -normal(1000))
