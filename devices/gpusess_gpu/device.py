"""The GPU device."""

from __future__ import annotations

import contextlib
import functools
import math
import threading
import weakref
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from gpusess.backend import Device, Program, SessionOptions
from gpusess.compiler.function import Function
from gpusess.primitives import Array, Dtype, Shape, Value
from gpusess.primitives.fourier import FOURIER
from gpusess.primitives.value import compute
from gpusess_gpu import forking, modules, native
from gpusess_gpu.codegen import rewrites
from gpusess_gpu.codegen.expressions import has_c_type, is_short_float
from gpusess_gpu.codegen.libraries import Convolution, Gemm, Prepared
from gpusess_gpu.context import Context, copy, pinned_bytes
from gpusess_gpu.cublas import AMPERE, Cublas
from gpusess_gpu.cudnn import Cudnn
from gpusess_gpu.foreign import adopt
from gpusess_gpu.program import GpuProgram, Programs

_SHARE_FOR_REPLAYS = 4  # Idle graphs and their arenas may hold a quarter of the memory limit.


class GpuDevice(Device):
    """Making one starts no CUDA context; the first use does."""

    device_type = "GPU"
    is_host = False
    xp = cupy

    def __init__(self, index: int, ordinal: int, options: SessionOptions) -> None:
        name, major, minor, total = _properties(ordinal)
        self.architecture = modules.architecture_for(major, minor)
        fraction = options.config.gpu_options.per_process_gpu_memory_fraction
        limit = int(total * fraction) if 0 < fraction < 1 else total
        description = f"device: {ordinal}, name: {name}, compute capability: {major}.{minor}"
        super().__init__(index, limit, description)
        self.context = Context(ordinal, limit)
        self.programs = Programs(limit // _SHARE_FOR_REPLAYS)
        self.context.free_caches = self.programs.drop_replays
        self.enqueuing = threading.Lock()  # One thread at a time may use the libraries' handles.
        allows_tf32 = options.precision == "tf32"
        self._new_libraries = functools.partial(_Libraries, major, allows_tf32, self.enqueuing)
        self.libraries = self._new_libraries()
        self._weights: weakref.WeakKeyDictionary[Value, Any] = weakref.WeakKeyDictionary()

    def close(self) -> None:
        if not forking.is_forked:
            self.programs.close()
            self._weights.clear()
            self.libraries = self._new_libraries()
            self.context.close()

    def memory_stats(self) -> dict[str, int]:
        in_use, reserved = self.context.usage()
        return {
            "bytes_in_use": in_use,
            "bytes_reserved": reserved,
            "peak_bytes_reserved": self.context.peak_bytes,
            "bytes_limit": self.memory_limit,
            "weight_bytes": sum(array.nbytes for array in list(self._weights.values())),
            "graph_bytes": self.programs.idle_bytes,
        }

    # Arrays. Those of a dtype that CUDA C lacks stay on the host, where NumPy works on them.

    def holds(self, array: Any) -> bool:
        return isinstance(array, cupy.ndarray) and array.data.device_id == self.context.ordinal

    def allocate(self, shape: Shape, dtype: Dtype) -> Any:
        with self.context.current():
            return self.context.empty(shape, dtype)

    def allocate_pinned(self, shape: Shape, dtype: Dtype) -> Array:
        with self.context.current():
            return pinned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)

    def upload(self, array: Array) -> Any:
        if not has_c_type(array.dtype):
            return array
        source = np.asarray(array, order="C")
        with self.context.finishing() as stream:
            result = self.context.empty(source.shape, source.dtype)
            copy(result.data.ptr, source.ctypes.data, source.nbytes, stream)
        return result

    def download(self, array: Any) -> Array:
        if isinstance(array, np.ndarray):
            return array
        result = np.empty(array.shape, array.dtype)
        with self.context.finishing() as stream:
            source = self.context.contiguous(array)
            copy(result.ctypes.data, source.data.ptr, result.nbytes, stream)
        return result

    def receive(self, array: Any, source: Device) -> Any:
        if not isinstance(source, GpuDevice):
            return super().receive(array, source)
        with source.context.finishing():  # The array may be a feed that is still being filled.
            array = source.context.contiguous(array)
        with self.context.finishing() as stream:
            result = self.context.empty(array.shape, array.dtype)
            if array.nbytes:
                ends = result.data.ptr, self.context.ordinal, array.data.ptr, array.data.device_id
                runtime.memcpyPeerAsync(*ends, array.nbytes, stream.ptr)
        return result

    def adopt(self, foreign: Any) -> Any | None:
        if isinstance(foreign, cupy.ndarray):  # Whatever uses it first follows the caller's stream.
            return foreign if self.holds(foreign) else None
        return adopt(foreign, self.context)

    def constant(self, value: Value) -> Any:
        """Uploaded once, for all the programs that use the value."""
        if value not in self._weights:
            self._weights[value] = self.upload(compute(value))
        return self._weights[value]

    def activated(self) -> contextlib.AbstractContextManager[Any]:
        return self.context.finishing()

    def evaluates(self, value: Value) -> bool:
        dtypes = [x.dtype for x in (value, *value.inputs)]
        is_supported = all(has_c_type(x) and x.name != "bfloat16" for x in dtypes)
        if value.primitive is FOURIER and not _has_cufft():
            return False
        return is_supported and super().evaluates(value)

    # Compiler

    def rewrite(self, value: Value) -> Value | None:
        return rewrites.rewrite(value, self.libraries)

    def fast_form(self, value: Value) -> tuple[Value, Value] | None:
        return rewrites.fast_form(value, self.libraries)

    def generates(self, value: Value) -> bool:
        return rewrites.generates(value)

    def generate(self, function: Function) -> Program:
        program = GpuProgram(self, function)
        self.programs.add(program)
        return Program(program.run, profile=program.profile)

    def compile(self, function: Function) -> Program:
        with self.context.current():
            return super().compile(function)


@functools.cache
def _properties(ordinal: int) -> tuple[str, int, int, int]:
    found = runtime.getDeviceProperties(ordinal)
    return found["name"].decode(), found["major"], found["minor"], found["totalGlobalMem"]


@functools.cache
def _has_cufft() -> bool:
    return bool(native.start("cufft", lambda library: True))


class _Libraries:
    """Loads cuBLAS and cuDNN when a program first has work for them."""

    def __init__(self, major: int, allows_tf32: bool, lock: threading.Lock) -> None:
        self._lock = lock
        self._major = major
        self._allows_tf32 = allows_tf32

    @functools.cached_property
    def _cublas(self) -> Cublas | None:
        return native.start("cublas", lambda x: Cublas(x, self._major, self._allows_tf32))

    @functools.cached_property
    def _cudnn(self) -> Cudnn | None:
        if self._cublas is None:  # Some of cuDNN's engines abort the process without it.
            return None
        return native.start("cudnn", lambda library: Cudnn(library, self._allows_tf32))

    def uses_tensor_cores(self, dtype: Dtype) -> bool:
        return is_short_float(dtype) or (self._allows_tf32 and self._major >= AMPERE)

    def gemm(self, problem: Gemm) -> Prepared | None:
        with self._lock:
            return self._cublas.prepare(problem) if self._cublas else None

    def convolution(self, problem: Convolution) -> Prepared | None:
        with self._lock:
            return self._cudnn.prepare(problem) if self._cudnn else None
