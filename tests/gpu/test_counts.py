"""What a warm run asks of CUDA. Speed is held by these counts where there is no hardware."""

import functools

import numpy as np
import pytest

import gpusess
from benchmarks.gpu import models
from benchmarks.gpu.with_gpusess import graph_of
from gpusess import primitives as p
from gpusess.graph.building import op
from tests.gpu.harness import assert_close, function_of, normal, run

pytestmark = pytest.mark.gpu

LAYERS = 2
MODELS = {  # The model, its input, and the most kernels that it may take.
    "mlp": (models.mlp, (1, 64), 5),
    "mlp256": (models.mlp, (256, 64), 5),
    "lstm": (models.lstm, (10, 1, 64), 10 + 2),
    "mobilenet": (models.mobilenet, (1, 32, 32, 3), 60),
    "transformer": (functools.partial(models.transformer, depth=LAYERS), (1, 32, 256), 10 * LAYERS),
    "elementwise": (models.elementwise, (16, 4096), 1),
}


@functools.cache
def built(name):
    build, shape, _ = MODELS[name]
    weights = models.Weights()
    return graph_of(build(weights), weights.arrays, shape), models.sample_input(shape)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_gives_the_answer_of_numpy(name, monkeypatch):
    graph, x = built(name)
    with gpusess.Session(graph=graph) as session:
        got = session.run("y:0", {"x:0": x})
    monkeypatch.setenv("GPUSESS_JIT", "0")
    with gpusess.Session(
        graph=graph, config=gpusess.ConfigProto(device_count={"GPU": 0})
    ) as session:
        assert_close(got, session.run("y:0", {"x:0": x}), 1e-4)


@pytest.mark.standin
@pytest.mark.parametrize("name", MODELS)
def test_a_warm_run_is_one_graph_and_one_wait(name, standin):
    graph, x = built(name)
    with gpusess.Session(graph=graph) as session:
        session.run("y:0", {"x:0": x})
        with standin.counters.measure() as used:
            session.run("y:0", {"x:0": x})
    assert (used.graph_launches, used.kernel_launches) == (1, 0)
    assert (used.syncs, used.implicit_syncs) == (1, 0)
    assert (used.allocations, used.pinned_allocations) == (0, 0)
    assert (used.h2d_copies, used.d2h_copies) == (0, 0)
    assert used.graph_kernels + used.gemms + used.convolutions <= MODELS[name][2]


@pytest.mark.standin
def test_feeds_and_fetches_are_packed_and_siblings_share_a_launch(gpu, standin):
    arrays = [normal(5), normal(3, 7), normal(2, dtype=np.float64)]
    with standin.counters.measure() as used:
        results = run(gpu, lambda *xs: [-x for x in xs], *arrays)
    for got, x in zip(results, arrays, strict=True):
        np.testing.assert_array_equal(got, -x)
    assert (used.graph_launches, used.graph_kernels, used.h2d_copies, used.d2h_copies) == (
        2,
        2,
        0,
        0,
    )


@pytest.mark.standin
@pytest.mark.parametrize(("is_read_often", "is_read_back"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_kernels_use_the_hosts_memory_only_for_what_they_touch_once(
    gpu, standin, is_read_often, is_read_back
):
    def body(x):
        y = x * (normal(100, 1) if is_read_often else 3)
        return y, y + 1 if is_read_back else -x

    x = normal(1000)
    with standin.counters.measure() as used:
        results = run(gpu, body, x)
    for got, want in zip(results, body(x), strict=True):
        np.testing.assert_array_equal(got, want)
    assert used.graph_kernels / 2 == 1 + is_read_often + is_read_back


@pytest.mark.standin
def test_independent_products_are_parallel_branches(gpu, libraries_for_everything, monkeypatch):
    from gpusess_gpu.cublas import Cublas

    streams, workspaces, enqueue = set(), set(), Cublas._enqueue

    def note(self, problem, stream, addresses):
        streams.add(stream.ptr)
        workspaces.add(addresses[-1])
        enqueue(self, problem, stream, addresses)

    monkeypatch.setattr(Cublas, "_enqueue", note)
    x, weights = normal(8, 8), [normal(8, 8, seed=n) for n in (1, 2, 3)]
    got = run(gpu, lambda x: sum(p.matmul(x, p.constant(w)) for w in weights), x)
    assert_close(got, x @ sum(weights))
    assert len(streams) == len(workspaces) == 3


@pytest.mark.standin
def test_a_new_batch_size_uploads_and_compiles_nothing(standin):
    weights = normal(300, 200)
    with gpusess.Session(graph=gpusess.Graph()) as session:
        x = op("Placeholder", dtype=np.float32, shape=(None, 300))
        y = op("Tanh", op("MatMul", x, weights))
        session.run(y, {x: normal(16, 300)})
        with standin.counters.measure() as used:
            got = session.run(y, {x: normal(32, 300)})
    assert_close(got, np.tanh(normal(32, 300) @ weights), 1e-4)
    assert (used.h2d_bytes, used.module_loads) == (0, 0)


@pytest.mark.standin
def test_a_training_step_keeps_variables_and_random_numbers_on_the_device(standin):
    with gpusess.Session(graph=gpusess.Graph()) as session:
        w = gpusess.Variable(np.zeros(10_000, np.float32))
        noise = op("RandomUniform", [10_000], dtype=np.float32, seed=1)
        step = gpusess.raw_ops.ResourceApplyGradientDescent(var=w.handle, alpha=1.0, delta=noise)
        session.run(w.initializer)
        for _ in range(5):
            session.run(step)
        with standin.counters.measure() as used:
            session.run(step)
        mean = session.run(w).mean()
    assert mean == pytest.approx(-6 * 0.5, abs=0.05)
    assert (used.graph_launches, used.kernel_launches, used.syncs, used.allocations) == (1, 0, 1, 0)
    assert (used.h2d_bytes, used.d2h_bytes, used.d2d_bytes) == (0, 0, 0)


def test_a_profile_lists_each_launch(gpu):
    a = normal(100, 100)
    program = gpu.compile(function_of(lambda a: p.exp(p.matmul(p.matmul(a, a), a)), [a]))
    upload, first, second = program.profile(a)
    assert "feeds" in upload.kernel
    assert ("exp" in first.kernel, "exp" in second.kernel) == (False, True)
    assert "contract" in first.kernel
    assert first.seconds > 0
