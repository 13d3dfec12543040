"""The arithmetic of a cuDNN graph. Like matrices.py, it is imported on first use."""

import ctypes
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import CudaError, Status, Unimplemented
from . import memory
from .descriptors import Descriptor, Kind, Name
from .matrices import round_mantissa

_DTYPES = {0: np.float32, 1: np.float64, 2: np.float16}  # By cudnnDataType_t.
_ADD, _RELU = 0, 100
_CROSS_CORRELATION = 1
_TF32_MANTISSA_BITS = 10
# An operation's attributes run on from here: alpha, beta, the convolution, w, x and y.
_FIRST_ATTRIBUTE = {Kind.FORWARD: 700, Kind.BACKWARD_DATA: 706, Kind.BACKWARD_FILTER: 712}
_RESULT = {Kind.BACKWARD_FILTER: 0, Kind.BACKWARD_DATA: 1, Kind.FORWARD: 2}
# For one tap of the filter; g is the group, k an output channel and c an input channel.
_SUBSCRIPTS = ("gkc", "ngcp", "ngkp")


def _unimplemented(what: str) -> Unimplemented:
    return Unimplemented(what, "add it to cuda_standin/model/convolution.py")


@dataclass
class Run:
    device: int
    operations: list[Descriptor]
    addresses: dict[int, int]
    workspace: tuple[int, int]
    uses_tensor_cores: bool

    def __call__(self) -> None:
        address, size = self.workspace
        memory.check_access("cuDNN's workspace", address, size, self.device)
        ctypes.memset(address, memory.POISON, size)
        virtual: dict[int, NDArray[Any]] = {}

        def read(tensor: Descriptor) -> NDArray[Any]:
            if tensor[Name.IS_VIRTUAL]:
                return virtual[tensor[Name.UNIQUE_ID]]
            return self._in_memory(tensor)

        for operation in self.operations:
            if operation.kind == Kind.POINTWISE_OPERATION:
                target, result = operation[Name.POINTWISE_Y], _pointwise(operation, read)
            else:
                target, result = self._convolve(operation)
            if target[Name.IS_VIRTUAL]:
                virtual[target[Name.UNIQUE_ID]] = result
            else:
                self._in_memory(target)[...] = result

    def _in_memory(self, tensor: Descriptor) -> NDArray[Any]:
        if tensor[Name.DATA_TYPE] not in _DTYPES:
            raise _unimplemented(f"cuDNN data type {tensor[Name.DATA_TYPE]}")
        dtype = np.dtype(_DTYPES[tensor[Name.DATA_TYPE]])
        address, shape = self.addresses[tensor[Name.UNIQUE_ID]], tensor.attributes[Name.DIMENSIONS]
        if address % tensor[Name.ALIGNMENT]:
            raise CudaError(Status.cudaErrorMisalignedAddress, f"a tensor at {address:#x}")
        strides = [stride * dtype.itemsize for stride in tensor.attributes[Name.STRIDES]]
        size = dtype.itemsize + sum((n - 1) * step for n, step in zip(shape, strides, strict=True))
        memory.check_access("cuDNN", address, size, self.device)
        buffer = memoryview((ctypes.c_char * size).from_address(address))
        return np.ndarray(shape, dtype, buffer, strides=strides)

    def _factor(self, tensor: Descriptor) -> NDArray[Any]:
        values = self._in_memory(tensor)
        if self.uses_tensor_cores and values.dtype == np.float32:
            values = round_mantissa(values, _TF32_MANTISSA_BITS)
        return values.astype(np.float64)

    def _convolve(self, operation: Descriptor) -> tuple[Descriptor, NDArray[Any]]:
        first, result = _FIRST_ATTRIBUTE[Kind(operation.kind)], _RESULT[Kind(operation.kind)]
        alpha, beta, geometry, *tensors = (operation[first + i] for i in range(6))
        if (alpha, beta, geometry[Name.CONVOLUTION_MODE]) != (1, 0, _CROSS_CORRELATION):
            raise _unimplemented("a scaled or flipped convolution")
        w, x, y = (
            np.zeros(tensor.attributes[Name.DIMENSIONS]) if i == result else self._factor(tensor)
            for i, tensor in enumerate(tensors)
        )
        before, after, dilations, strides = (
            geometry.attributes[name]
            for name in (Name.PRE_PADDINGS, Name.POST_PADDINGS, Name.DILATIONS, Name.FILTER_STRIDES)
        )
        padded = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)])
        groups, positions = x.shape[1] // w.shape[1], y.shape[2:]
        by_groups = (len(x), groups, -1, math.prod(positions))
        for tap in np.ndindex(w.shape[2:]):
            rules = zip(tap, dilations, strides, positions, strict=True)
            window = [slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in rules]
            views = w[(..., *tap)], padded[(..., *window)], y
            shapes = (groups, -1, w.shape[1]), by_groups, by_groups
            others = [i for i in range(3) if i != result]
            formula = ",".join(_SUBSCRIPTS[i] for i in others) + "->" + _SUBSCRIPTS[result]
            term = np.einsum(formula, *(views[i].reshape(shapes[i]) for i in others), optimize=True)
            views[result][...] += term.reshape(views[result].shape)
        inside = [slice(start, start + n) for start, n in zip(before, x.shape[2:], strict=True)]
        return tensors[result], (w, padded[(..., *inside)], y)[result]


def _pointwise(operation: Descriptor, read: Callable[[Descriptor], NDArray[Any]]) -> NDArray[Any]:
    mode, x = operation[Name.POINTWISE][Name.POINTWISE_MODE], read(operation[Name.POINTWISE_X])
    if mode not in (_ADD, _RELU):
        raise _unimplemented(f"pointwise mode {mode}")
    return x + read(operation[Name.POINTWISE_B]) if mode == _ADD else np.maximum(x, 0)
