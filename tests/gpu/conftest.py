import os

import pytest

import gpusess
from gpusess_gpu import Factory
from gpusess_gpu.codegen import libraries, tiles
from tests.gpu.harness import IS_EMULATED


def pytest_configure(config):
    config.addinivalue_line("markers", "standin: needs the counters or settings of cuda_standin")
    config.addinivalue_line("markers", "no_standin: needs real libraries, which cuda_standin hides")


def pytest_collection_modifyitems(config, items):
    """Leave out what cannot apply, so that any skip that remains means a missing dependency.

    GPUSESS_TEST_OP_STRIDE=N keeps every Nth GPU row of the op table, since each is a compile.
    """
    stride = int(os.environ.get("GPUSESS_TEST_OP_STRIDE", "1"))
    op_rows = [x for x in items if "/test_ops.py::" in x.nodeid and x.get_closest_marker("gpu")]
    left_out = set(op_rows) - set(op_rows[::stride])
    inapplicable = "no_standin" if IS_EMULATED else "standin"
    left_out |= {item for item in items if item.get_closest_marker(inapplicable)}
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def make_gpu(monkeypatch):
    """Gives a function that makes a GPU device, as a session would."""
    monkeypatch.setenv("GPUSESS_JIT", "1")
    made = []

    def make(precision="float32"):
        made.extend(Factory().create_devices(gpusess.SessionOptions(precision=precision), 1))
        return made[-1]

    yield make
    for device in made:
        device.close()


@pytest.fixture
def gpu(make_gpu):
    return make_gpu()


@pytest.fixture
def libraries_for_everything(monkeypatch):
    """Sends even tiny products and convolutions to cuBLAS and cuDNN."""
    monkeypatch.setattr(libraries, "MOST_GENERATED_PRODUCTS", 0)
    monkeypatch.setattr(tiles, "tile_of", lambda nest: None)


@pytest.fixture
def standin():
    import cuda_standin

    return cuda_standin
