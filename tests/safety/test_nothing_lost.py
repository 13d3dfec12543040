"""Killed saves, full disks, failed restores and interrupted loops lose nothing."""

import _thread
import contextlib
import itertools
import os
import resource
import shutil
import signal
import threading
import types

import llvmlite.binding as llvm
import numpy as np
import pytest

import gpusess
from gpusess import errors, train
from tests.data.state.make import HERE, MATRIX
from tests.flow_graphs import Net
from tests.safety import killed_saves
from tests.test_saver import TRAINED, before_each_change, initialized

CONFIG = gpusess.ConfigProto(device_count={"GPU": 0})


@pytest.fixture
def session():
    with gpusess.Session(graph=gpusess.Graph(), config=CONFIG) as opened:
        yield opened


@pytest.mark.parametrize(("kind", "is_numbered"), killed_saves.SAVERS)
def test_a_killed_save_leaves_a_whole_checkpoint(tmp_path, kind, is_numbered):
    killed_saves.kill_saves(kind, is_numbered, tmp_path, count=2)


@pytest.mark.parametrize("kind", ["sharded_v1", "sharded_v2"])
def test_old_and_new_shards_are_never_mixed(session, tmp_path, monkeypatch, kind):
    monkeypatch.chdir(tmp_path)
    saver = train.import_meta_graph(HERE / kind / "model.meta")
    saver.restore(session, train.latest_checkpoint(HERE / kind))
    saver.save(session, "live/model")
    session.run([x.assign(x + 1) for x in gpusess.global_variables()])
    copies = []
    with monkeypatch.context() as patch:
        before_each_change(patch, lambda: copies.append(shutil.copytree("live", f"{len(copies)}")))
        saver.save(session, "live/model")
    gains = [np.unique(train.load_variable(x, "matrix") - MATRIX).tolist() for x in copies]
    assert gains == sorted(gains)
    assert set(map(tuple, gains)) == {(0,), (1,)}


@pytest.mark.parametrize("version", [train.SaverDef.V1, train.SaverDef.V2])
def test_a_write_that_the_system_cuts_short(session, tmp_path, version):
    """A limit on the size of files fails a write part of the way through, as a full disk does."""
    (weights,) = initialized(session, weights=np.zeros(1 << 20, np.float32))
    saver = train.Saver(write_version=version)
    saver.save(session, tmp_path / "model", write_meta_graph=False)
    before = sorted(os.listdir(tmp_path))
    session.run(weights.assign(weights + 1))
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (3 << 20, usual[1]))
    try:
        with pytest.raises(errors.ResourceExhaustedError, match="model"):
            saver.save(session, tmp_path / "model", write_meta_graph=False)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    assert sorted(os.listdir(tmp_path)) == before
    assert not train.load_variable(tmp_path, "weights").any()


@pytest.mark.parametrize("sizes", [{"a": 2, "b": 4}, {"b": 4, "a": 2}, {"a": 1, "b": 3}])
def test_a_restore_op_that_fails_changes_nothing(session, sizes):
    variables = initialized(session, **{key: [0.0] * size for key, size in sizes.items()})
    train.Saver()
    with pytest.raises(errors.InvalidArgumentError):
        session.run("save/restore_all", {"save/Const:0": str(TRAINED)})
    assert not any(x.any() for x in session.run(variables))


@pytest.fixture(params=["frame_while", "function_while"])
def count_to(request):
    net = Net()
    limit = net.placeholder("int64")
    total, _ = getattr(net, request.param)(
        lambda net, n, limit: net.op("Less", n, limit),
        lambda net, n, limit: [net.op("AddV2", n, np.int64(1)), limit],
        [net.tensor(np.int64(0)), limit],
    )
    run = net.runner(CONFIG)
    return lambda number, **options: run(total, {limit: np.int64(number)}, **options)


def test_a_time_out_ends_a_loop(count_to):
    assert count_to(3) == 3
    with pytest.raises(errors.DeadlineExceededError):
        count_to(1 << 62, options=gpusess.RunOptions(timeout_in_ms=20))
    assert count_to(5) == 5


@contextlib.contextmanager
def pressing_ctrl_c():
    """Again and again, as Python drops an interrupt that lands in a weak reference's callback."""
    stopped = threading.Event()

    def press():
        while not stopped.wait(0.05):
            _thread.interrupt_main()

    def interrupt(number, frame):
        if not stopped.is_set():
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGINT, interrupt)  # A background job starts out ignoring it.
    presser = threading.Thread(target=press)
    try:
        presser.start()
        yield
    finally:
        stopped.set()
        presser.join()
        signal.signal(signal.SIGINT, previous)


@pytest.mark.parametrize("is_warm", [False, True])
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_ctrl_c_ends_a_loop(count_to, is_warm):
    if is_warm:
        count_to(3)
    with pytest.raises(KeyboardInterrupt), pressing_ctrl_c():
        count_to(1 << 62, options=gpusess.RunOptions(timeout_in_ms=60_000))
    assert count_to(5) == 5


def test_a_long_loop_of_a_known_length_is_not_one_program(monkeypatch):
    """A run looks at the clock between programs. This clock gains a second at each look."""
    monkeypatch.setattr("gpusess.runtime.tracer.MAX_UNROLLED_WORK", 10 * 64**3)
    net = Net()
    x = net.placeholder("float32")
    _, power = net.frame_while(
        lambda net, n, x: net.op("Less", n, 100),
        lambda net, n, x: [net.op("AddV2", n, 1), net.op("MatMul", x, x)],
        [net.tensor(0), x],
    )
    run, identity = net.runner(CONFIG), np.eye(64, dtype=np.float32)
    np.testing.assert_array_equal(run(power, {x: identity}), identity)
    clock = types.SimpleNamespace(monotonic=itertools.count().__next__)
    monkeypatch.setattr("gpusess.session.direct.time", clock)
    with pytest.raises(errors.DeadlineExceededError):
        run(power, {x: identity}, options=gpusess.RunOptions(timeout_in_ms=20_000))


def test_ctrl_c_in_a_compile_leaves_the_compiler_usable(monkeypatch):
    """A signal that comes during a native call is raised as that returns."""
    link = llvm.JITLibraryBuilder.link

    def interrupted_link(*arguments):
        link(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setenv("GPUSESS_JIT", "1")
    with gpusess.Session(graph=gpusess.Graph(), config=CONFIG) as session:
        x = gpusess.placeholder("float32")
        y, feeds = gpusess.abs(-gpusess.floor(-gpusess.abs(x) * x) * x) - x, {x: [2.0] * 37}
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(llvm.JITLibraryBuilder, "link", interrupted_link)
            session.run(y, feeds)
        assert session.run(y, feeds).tolist() == [6] * 37
