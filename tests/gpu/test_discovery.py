"""Without a usable GPU the CPU serves silently, and asking for a GPU says what to do."""

import ctypes
import importlib.util
import sys

import numpy as np
import pytest

import gpusess
from gpusess import errors
from gpusess.graph.building import op


def assert_falls_back(reason, remedy):
    with gpusess.Session(graph=gpusess.Graph()) as session:
        assert [device.device_type for device in session.list_devices()] == ["CPU"]
        x = op("Placeholder", dtype=np.float32)
        assert session.run(-x, {x: 2}) == -2
        with gpusess.device("/gpu:0"):
            y = x + x
        with pytest.raises(errors.InvalidArgumentError, match=f"{reason}.*{remedy}"):
            session.run(y, {x: 2})


def pretend_cupy_is(monkeypatch, spec):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util,
        "find_spec",
        lambda name, *rest: spec if name == "cupy" else find(name, *rest),
    )


def test_no_cupy(monkeypatch):
    pretend_cupy_is(monkeypatch, None)
    assert_falls_back("needs CuPy", r"pip install '\.\[cuda13\]'")


def test_no_driver_is_found_without_importing_cupy(monkeypatch):
    load = ctypes.CDLL
    pretend_cupy_is(monkeypatch, object())
    monkeypatch.setattr(
        ctypes, "CDLL", lambda x, *a, **k: load("absent" if "cuda." in str(x) else x, *a, **k)
    )
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    assert_falls_back("No NVIDIA driver", "Install one")


@pytest.mark.gpu
def test_a_broken_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy.cuda", None)
    assert_falls_back("CuPy does not load", "pip install")


@pytest.mark.gpu
def test_an_old_driver(monkeypatch):
    from cupy.cuda import runtime

    def refuse():
        raise runtime.CUDARuntimeError(35)

    monkeypatch.setattr(runtime, "getDeviceCount", refuse)
    assert_falls_back("driver is too old", "Update the driver")


@pytest.mark.gpu
def test_a_gpu_too_old_for_the_compiler(monkeypatch):
    from gpusess_gpu import device

    monkeypatch.setattr(device, "_properties", lambda ordinal: ("old", 2, 0, 1 << 30))
    assert_falls_back("compute capability 2.0", "cuda12")


@pytest.mark.gpu
@pytest.mark.standin
def test_no_gpu(standin, monkeypatch):
    monkeypatch.setattr(standin.settings, "device_count", 0)
    assert_falls_back("finds no GPU", "CUDA_VISIBLE_DEVICES")


def gpus(visible="", **config):
    config = gpusess.ConfigProto(gpu_options={"visible_device_list": visible}, **config)
    with gpusess.Session(graph=gpusess.Graph(), config=config) as session:
        found = [device for device in session.list_devices() if device.device_type == "GPU"]
    return [(device.name[-5:], device.physical_device_desc[:9]) for device in found]


@pytest.mark.gpu(count=2)
def test_the_config_chooses_and_renumbers_gpus():
    assert gpus()[:2] == [("GPU:0", "device: 0"), ("GPU:1", "device: 1")]
    assert gpus("1, 0") == [("GPU:0", "device: 1"), ("GPU:1", "device: 0")]
    assert gpus("1,0", device_count={"GPU": 1}) == [("GPU:0", "device: 1")]
    assert gpus(device_count={"GPU": 0}) == []


@pytest.mark.gpu
@pytest.mark.parametrize("visible", ["99", "0,0", "-1", "first"])
def test_a_bad_visible_device_list(visible):
    with pytest.raises(errors.InvalidArgumentError, match=f"visible_device_list.*'{visible}'"):
        gpus(visible)
