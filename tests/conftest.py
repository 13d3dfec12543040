import functools
import os
import tempfile

import pytest

import gpusess


@functools.cache
def gpu_count():
    with gpusess.Session(graph=gpusess.Graph()) as session:
        return sum(device.device_type == "GPU" for device in session.list_devices())


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu(count=1): needs that many GPUs, real or emulated")
    if "GPUSESS_CACHE_DIR" not in os.environ:  # Keep the tests' kernels out of the user's cache.
        cache = tempfile.TemporaryDirectory()
        config.add_cleanup(cache.cleanup)
        os.environ["GPUSESS_CACHE_DIR"] = cache.name


def pytest_runtest_setup(item):
    for mark in item.iter_markers("gpu"):
        if gpu_count() < mark.kwargs.get("count", 1):
            (pytest.fail if os.environ.get("GPUSESS_TEST_REQUIRE_GPU") else pytest.skip)(
                "needs a GPU"
            )


@pytest.fixture(params=["numpy", "cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def backend(request, monkeypatch):
    """Runs a test uncompiled, compiled for the CPU, and on the GPU. Gives a session's config."""
    monkeypatch.setenv("GPUSESS_JIT", "0" if request.param == "numpy" else "1")
    gpus = int(request.param == "gpu")
    return gpusess.ConfigProto(allow_soft_placement=True, device_count={"GPU": gpus})
