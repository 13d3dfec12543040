"""What NVIDIA's real compiler and cuDNN can confirm on a machine that has no GPU."""

import functools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpusess
from benchmarks.gpu import models
from benchmarks.gpu.with_gpusess import graph_of
from gpusess import primitives as p
from gpusess.compiler.simplify import simplify
from gpusess_cpu.device import CpuDevice
from gpusess_gpu import native
from gpusess_gpu.codegen import libraries, rewrites
from gpusess_gpu.codegen.lowering import is_moving, lower
from gpusess_gpu.codegen.nests import LibraryCall
from gpusess_gpu.codegen.render import render
from gpusess_gpu.codegen.schedule import schedule
from gpusess_gpu.cudnn import Cudnn
from tests.gpu.harness import function_of
from tests.gpu.spills import assert_no_spills


class Recorder:
    """Stands for the libraries: takes all that it is offered, and remembers the convolutions."""

    def __init__(self):
        self.convolutions = set()

    def gemm(self, problem):
        return libraries.Prepared(None, 0)

    def convolution(self, problem):
        self.convolutions.add(problem)
        return libraries.Prepared(None, 0)


class Traced(Exception):
    pass


def traced(name, batch, monkeypatch):
    """The function that a session hands to its device for a benchmark model."""

    def intercept(device, function):
        raise Traced(function)

    monkeypatch.setattr(CpuDevice, "compile", intercept)
    weights, shape = models.Weights(), models.MODELS[name].input_shape(batch)
    graph = graph_of(models.MODELS[name].build(weights), weights.arrays, shape)
    config = gpusess.ConfigProto(device_count={"GPU": 0})
    with gpusess.Session(graph=graph, config=config) as session, pytest.raises(Traced) as caught:
        session.run("y:0", {"x:0": np.zeros(shape, np.float32)})
    return caught.value.args[0]


def sources_of(function, recorder):
    function = simplify(function, lambda value: rewrites.rewrite(value, recorder))
    assert all(map(rewrites.generates, function.computed()))
    units = [unit for wave in schedule(lower(function, recorder)) for unit in wave]
    moving = functools.partial(is_moving, function)
    return [render(unit, moving) for unit in units if not isinstance(unit, LibraryCall)]


@pytest.fixture
def module_text():
    pytest.importorskip("cupy")
    from gpusess_gpu import modules

    return modules.module_text


@pytest.mark.parametrize(
    ("name", "batch"), [*((name, 1) for name in models.MODELS), ("transformer", 256), ("lstm", 256)]
)
def test_the_models_compile_without_spills(name, batch, module_text, monkeypatch):
    assert_no_spills(module_text(sources_of(traced(name, batch, monkeypatch), Recorder())))


def test_every_dtype_and_loop_compiles_without_spills(module_text):
    dtypes = [np.int8, np.uint64, np.float16, ml_dtypes.bfloat16, np.float64, np.complex64]

    def body(rows, *arrays):
        results = [p.scatter("sum", x, rows, p.scan("prod", x, 1)) for x in arrays]
        return [*results, p.argsort(arrays[2]), *(p.reduce("sum", x * x) for x in arrays)]

    arrays = [np.zeros(4, np.int32), *(np.zeros((4, 12), dtype) for dtype in dtypes)]
    assert_no_spills(module_text(sources_of(function_of(body, arrays, on_host=False), Recorder())))


@pytest.mark.no_standin
@pytest.mark.parametrize("batch", [1, 32, 256])
@pytest.mark.parametrize("name", ["resnet", "mobilenet"])
def test_cudnn_has_a_plan_for_every_convolution(name, batch, monkeypatch):
    pytest.importorskip("cuda.pathfinder")
    description = Path(__file__).with_name("h100.json").read_bytes()
    planners = [
        native.start("cudnn", functools.partial(Cudnn, allows_tf32=x, description=description))
        for x in (False, True)
    ]
    if None in planners:
        pytest.skip("needs cuDNN")
    monkeypatch.setattr(libraries, "MOST_GENERATED_PRODUCTS", 0)
    monkeypatch.setattr("gpusess_gpu.codegen.lowering._FEW_TERMS", 0)
    recorder = Recorder()
    sources_of(traced(name, batch, monkeypatch), recorder)
    problems = recorder.convolutions
    assert len(problems) >= 20
    exact, tf32 = planners
    assert [x for x in problems if tf32.prepare(x) is None] == []
    # Without tensor cores cuDNN has tuned engines for some shapes only; cuBLAS gets the others.
    assert any(exact.prepare(x) for x in problems)
