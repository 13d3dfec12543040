"""Takes over other libraries' GPU arrays, with no copy and without blocking the host."""

from __future__ import annotations

import types
from typing import Any

import cupy
from cupy.cuda import runtime

from gpusess_gpu.context import Context

_DLPACK_DEVICE_MEMORY = (2, 13)  # kDLCUDA and kDLCUDAManaged.


def adopt(foreign: Any, context: Context) -> Any | None:
    """A CuPy array that the calling thread's stream can use, if the object is on that GPU."""
    if hasattr(foreign, "__dlpack_device__"):
        return _from_dlpack(foreign, context)
    if hasattr(foreign, "__cuda_array_interface__"):
        return _from_interface(foreign, context)
    return None


def _from_dlpack(foreign: Any, context: Context) -> Any | None:
    kind, ordinal = foreign.__dlpack_device__()
    if kind not in _DLPACK_DEVICE_MEMORY or ordinal != context.ordinal:
        return None
    with context.current():  # CuPy asks the producer to make the current stream wait.
        return cupy.from_dlpack(foreign)


def _from_interface(foreign: Any, context: Context) -> Any | None:
    interface = foreign.__cuda_array_interface__
    address, producer = interface["data"][0], interface.get("stream")
    with context.current() as stream:
        if address and runtime.pointerGetAttributes(address).device != context.ordinal:
            return None
        if producer is not None:
            ready = cupy.cuda.Event(disable_timing=True)
            runtime.eventRecord(ready.ptr, producer)
            stream.wait_event(ready)
        # Given the stream, CuPy would make the host wait for it.
        ordered = types.SimpleNamespace(
            __cuda_array_interface__={**interface, "stream": None}, owner=foreign
        )
        return cupy.asarray(ordered)
