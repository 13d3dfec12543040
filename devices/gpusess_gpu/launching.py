"""Launches generated kernels through the driver, since CuPy cannot make launches overlap."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from cupy.cuda import driver, runtime

from gpusess_gpu.codegen.threads import THREADS
from gpusess_gpu.factory import DRIVER

_PROGRAMMATIC_STREAM_SERIALIZATION = 6
_HOPPER = 90
_CAPTURES_OVERLAP = 12030  # The first version of the driver that keeps it in a graph.


class _Attribute(ctypes.Structure):
    """CUlaunchAttribute"""

    _fields_ = (("id", ctypes.c_int), ("padding", ctypes.c_int), ("value", ctypes.c_int * 16))


class _Config(ctypes.Structure):
    """CUlaunchConfig"""

    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("block", ctypes.c_uint * 3),
        ("shared_bytes", ctypes.c_uint),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.POINTER(_Attribute)),
        ("attribute_count", ctypes.c_uint),
    )


_OVERLAPPING = ctypes.pointer(_Attribute(_PROGRAMMATIC_STREAM_SERIALIZATION, 0, (1,)))


def can_overlap(architecture: str) -> bool:
    """Whether `await_earlier_kernels` in loops.cuh does its work in code for an architecture."""
    is_recent = int(architecture.partition("_")[2]) >= _HOPPER
    return is_recent and runtime.driverGetVersion() >= _CAPTURES_OVERLAP


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL(DRIVER)


def launch(
    kernel: Any, blocks: int, arguments: Sequence[np.generic], stream: Any, overlaps: bool
) -> None:
    """A kernel that `overlaps` starts while the one before it in the stream is still running."""
    config = _Config((blocks, 1, 1), (THREADS, 1, 1), 0, stream.ptr, _OVERLAPPING, overlaps)
    values = (ctypes.c_char_p * len(arguments))(*(argument.tobytes() for argument in arguments))
    function = ctypes.c_void_p(kernel.ptr)
    if status := _driver().cuLaunchKernelEx(ctypes.byref(config), function, values, None):
        raise driver.CUDADriverError(status)
