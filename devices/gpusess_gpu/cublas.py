"""Matrix products through a cuBLAS handle of our own, since CuPy's refuses to be captured."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from ctypes import c_int64, c_size_t, c_void_p
from typing import Any

import numpy as np

from gpusess_gpu.codegen.expressions import widened
from gpusess_gpu.codegen.libraries import Gemm, Prepared
from gpusess_gpu.native import Library

_DATA_TYPES = {  # cudaDataType_t
    "float32": 0,
    "float64": 1,
    "float16": 2,
    "complex64": 4,
    "complex128": 5,
    "bfloat16": 14,
}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
_DEFAULT_ALGORITHM = -1
AMPERE, _HOPPER = 8, 9


class Cublas:
    """Belongs to the device that is current when it is made. One thread may enqueue at a time."""

    def __init__(self, library: Library, major: int, allows_tf32: bool) -> None:
        self._library = library
        self._major = major
        self._allows_tf32 = allows_tf32 and major >= AMPERE
        self._workspace_bytes = (32 if major >= _HOPPER else 4) << 20  # As NVIDIA recommends.
        self._handle = c_void_p()
        library.call("cublasCreate_v2", ctypes.byref(self._handle))
        library.destroy_with(self, "cublasDestroy_v2", self._handle)
        library.call("cublasSetMathMode", self._handle, _DISALLOW_REDUCED_PRECISION_REDUCTION)

    def prepare(self, problem: Gemm) -> Prepared | None:
        name = problem.dtype.name
        if name not in _DATA_TYPES or (name == "bfloat16" and self._major < AMPERE):
            return None
        return Prepared(
            lambda stream, addresses: self._enqueue(problem, stream, addresses),
            self._workspace_bytes,
        )

    def _compute_type(self, name: str) -> int:
        if name in ("float64", "complex128"):
            return _COMPUTE_64F
        return _COMPUTE_32F_FAST_TF32 if self._allows_tf32 and name == "float32" else _COMPUTE_32F

    def _enqueue(self, problem: Gemm, stream: Any, addresses: Sequence[int]) -> None:
        """cuBLAS is column-major, so it is asked for the transpose: right times left."""
        left, right, result, workspace = map(c_void_p, addresses)
        call, handle = self._library.call, self._handle
        call("cublasSetStream_v2", handle, c_void_p(stream.ptr))  # This resets the workspace.
        self._stream = stream  # It must live for as long as the handle points to it.
        call("cublasSetWorkspace_v2", handle, workspace, c_size_t(self._workspace_bytes))
        data_type = _DATA_TYPES[problem.dtype.name]
        one, zero = (np.array(number, widened(problem.dtype)).ctypes for number in (1, 0))
        is_batched = problem.batch > 1

        def matrix(address: c_void_p, pitch: int, batch_stride: int) -> list[object]:
            return [address, data_type, pitch, *([c_int64(batch_stride)] if is_batched else [])]

        call(
            "cublasGemmStridedBatchedEx" if is_batched else "cublasGemmEx",
            handle,
            int(problem.right.is_transposed),
            int(problem.left.is_transposed),
            problem.columns,
            problem.rows,
            problem.terms,
            one,
            *matrix(right, problem.right.pitch, problem.right.batch_stride),
            *matrix(left, problem.left.pitch, problem.left.batch_stride),
            zero,
            *matrix(result, problem.columns, problem.rows * problem.columns),
            *([problem.batch] if is_batched else []),
            self._compute_type(problem.dtype.name),
            _DEFAULT_ALGORITHM,
        )
