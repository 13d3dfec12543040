"""A short run of the random graphs; `ci/random_graphs` is the long one."""

import signal
import subprocess
import sys

import numpy as np
import pytest

from gpusess.primitives import Value
from tests.compiler.random_graphs.check import RandomGraph
from tests.compiler.random_graphs.elementwise_steps import ADD, DIVIDE
from tests.compiler.random_graphs.enclosure import exactly, pointwise

BATCH = 25


def disagreements(seeds, *backends):
    graphs = {seed: RandomGraph.of_seed(seed) for seed in seeds}
    return [
        f"seed {seed}, {backend}: {fault}"
        for seed, graph in graphs.items()
        for backend in backends
        if (fault := graph.disagreement(backend))
    ]


@pytest.mark.parametrize("first", range(0, 16 * BATCH, BATCH))
def test_numpy_and_the_compiled_cpu(first):
    seeds = range(first, first + BATCH)
    assert not disagreements(seeds, "numpy", "cpu", "guard-after", "guard-before")


def test_each_level_of_x86(each_cpu):
    assert not disagreements(range(1000, 1050), "guard-after")


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(30))
def test_gpu(seed):
    assert not disagreements([seed], "gpu")


def test_most_elements_are_pinned_down():
    assert np.mean([RandomGraph.of_seed(seed).sharpness() for seed in range(100)]) > 0.9


def test_an_error_of_ten_parts_in_a_million_is_caught(monkeypatch):
    apply = Value.apply

    def slightly_wrong(value, xp, arrays):
        result = apply(value, xp, arrays)
        is_spoiled = (value.primitive.name, value.dtype) == ("multiply", np.float32)
        return result * np.float32(1.00001) if is_spoiled else result

    monkeypatch.setattr(Value, "apply", slightly_wrong)
    assert any(RandomGraph.of_seed(seed).disagreement("numpy") for seed in range(50))


def test_only_what_rounding_could_tip_is_left_open():
    float32 = np.dtype(np.float32)
    quotients = DIVIDE(float32, exactly(np.float32([6, 7])), exactly(np.float32(3)))
    floors = pointwise(np.floor)(float32, quotients)
    assert floors.excludes(np.float32([1, 1])).tolist() == [False, True]
    sums = ADD(float32, exactly(np.float32([1.5, np.inf, np.nan])), exactly(np.float32(0.5)))
    assert sums.excludes(np.float32([np.nextafter(np.float32(2), 3), 3e38, np.inf])).all()


@pytest.mark.parametrize(("side", "position"), [("before", -1), ("after", 5)])
def test_a_read_just_outside_a_guarded_array_faults(side, position):
    script = (
        "import ctypes, numpy, resource; from tests.compiler.guard_pages import guarded_array\n"
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))\n"
        f"array = guarded_array(5, numpy.dtype('uint8'), {side!r})\n"
        f"ctypes.c_uint8.from_address(array.ctypes.data + {position}).value"
    )
    status = subprocess.run([sys.executable, "-c", script], check=False).returncode
    assert -status in (signal.SIGSEGV, signal.SIGBUS)
