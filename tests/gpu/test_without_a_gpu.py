"""What NVIDIA's real compiler and cuDNN can confirm on a machine that has no GPU."""

import functools
import itertools
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import gpusess
from benchmarks.gpu import models
from benchmarks.gpu.with_gpusess import graph_of
from gpusess import primitives as p
from gpusess.backend import Device, Program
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

    def __init__(self, has_tensor_cores=False):
        self.convolutions = set()
        self.uses_tensor_cores = lambda dtype: has_tensor_cores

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


class Planner(Device):
    """Compiles as the GPU does, as far as the kernels' text."""

    device_type = "GPU"

    def __init__(self, recorder):
        super().__init__(0)
        self.generates_code, self.recorder, self.sources = True, recorder, []
        self.rewrite = functools.partial(rewrites.rewrite, libraries=recorder)
        self.fast_form = functools.partial(rewrites.fast_form, libraries=recorder)

    def generates(self, value):
        assert rewrites.generates(value)
        return True

    def generate(self, function):
        units = [unit for wave in schedule(lower(function, self.recorder)) for unit in wave]
        moving = functools.partial(is_moving, function)
        self.sources += [render(x, moving) for x in units if not isinstance(x, LibraryCall)]
        return Program(None)


def sources_of(function, recorder):
    planner = Planner(recorder)
    planner.compile(function)
    return planner.sources


@pytest.fixture
def module_text():
    pytest.importorskip("cupy")
    from gpusess_gpu import modules

    return modules.module_text


@pytest.mark.parametrize(("name", "batch"), list(itertools.product(models.MODELS, [1, 256])))
def test_the_models_compile_without_spills(name, batch, module_text, monkeypatch):
    assert_no_spills(module_text(sources_of(traced(name, batch, monkeypatch), Recorder())))


@pytest.mark.parametrize(("name", "most"), [("mlp", 5), ("mobilenet", 60), ("transformer", 40)])
def test_the_models_take_few_kernels_at_full_size(name, most, monkeypatch):
    moving_the_feed = 1
    assert len(sources_of(traced(name, 1, monkeypatch), Recorder())) + moving_the_feed <= most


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
    recorder = Recorder(has_tensor_cores=True)
    sources_of(traced(name, batch, monkeypatch), recorder)
    problems = recorder.convolutions
    assert len(problems) >= 20
    exact, tf32 = planners
    assert [x for x in problems if tf32.prepare(x) is None] == []
    # Without tensor cores cuDNN has tuned engines for some shapes only; cuBLAS gets the others.
    assert any(exact.prepare(x) for x in problems)
