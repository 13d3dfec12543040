"""Finds the GPUs, or the reason why there are none. CuPy is imported only if there is a driver."""

from __future__ import annotations

import ctypes
import importlib.util
import sys

from gpusess.backend import Device, DeviceFactory, SessionOptions
from gpusess.errors import InvalidArgumentError, UnavailableError
from gpusess_gpu import forking

DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_INSTALL = (
    "Install gpusess with its cuda13 extra (pip install '.[cuda13]' in a checkout), or with cuda12 "
    "if nvidia-smi shows a CUDA version below 13."
)
_INSUFFICIENT_DRIVER = 35  # cudaErrorInsufficientDriver


class Factory(DeviceFactory):
    def create_devices(self, options: SessionOptions, limit: int | None) -> list[Device]:
        ordinals = _visible(options.config.gpu_options.visible_device_list, _count_gpus())

        from gpusess_gpu.device import GpuDevice

        devices: list[Device] = []
        refusals = []
        for ordinal in ordinals:
            try:
                if limit is None or len(devices) < limit:
                    devices.append(GpuDevice(len(devices), ordinal, options))
            except UnavailableError as refusal:
                refusals.append(refusal)
        if not devices:
            raise refusals[0]
        return devices


def _count_gpus() -> int:
    if forking.is_forked:
        raise UnavailableError.of(forking.EXPLANATION)
    if importlib.util.find_spec("cupy") is None:
        raise UnavailableError.of(f"The GPU needs CuPy, which is not installed. {_INSTALL}")
    try:
        ctypes.CDLL(DRIVER)
    except OSError:
        raise UnavailableError.of(
            f"No NVIDIA driver was found ({DRIVER} does not load). Install one; in a container, "
            "also pass the GPU in, as docker run --gpus all does."
        ) from None
    try:
        from cupy.cuda import runtime
    except ImportError as error:
        raise UnavailableError.of(f"CuPy does not load ({error}). {_INSTALL}") from None
    try:
        count: int = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status == _INSUFFICIENT_DRIVER:
            raise UnavailableError.of(
                f"The NVIDIA driver is too old for this CuPy ({error}). Update the driver, or "
                "replace CuPy: uninstall it, and install gpusess with its cuda12 extra."
            ) from None
        raise _no_gpu(str(error)) from None
    if count == 0:
        raise _no_gpu("it lists none")
    forking.note_cuda_start()
    return count


def _no_gpu(detail: str) -> UnavailableError:
    return UnavailableError.of(
        f"CUDA finds no GPU ({detail}). Check that nvidia-smi lists one, and that "
        "CUDA_VISIBLE_DEVICES does not hide it."
    )


def _visible(listed: str, count: int) -> list[int]:
    """CUDA's numbers of the devices GPU:0, GPU:1 and so on."""
    if not listed:
        return list(range(count))
    entries = [entry.strip() for entry in listed.split(",")]
    ordinals = [int(entry) for entry in entries if entry.isdecimal() and int(entry) < count]
    if len(set(ordinals)) != len(entries):
        raise InvalidArgumentError.of(
            f"visible_device_list must hold distinct numbers from 0 to {count - 1}, "
            f"separated by commas, but is {listed!r}"
        )
    return ordinals
