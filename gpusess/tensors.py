"""What TensorFlow's C API does with tensors, for NumPy and CuPy arrays.

No function here copies. A session reads such an array in place on the array's own device.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess.backend import Device, DeviceFactory, SessionOptions
from gpusess.backend.factory import DeviceSet
from gpusess.errors import InvalidArgumentError, UnavailableError
from gpusess.graph.scopes import as_device_spec
from gpusess.primitives import Dtype, Shape


@functools.cache
def _devices() -> DeviceSet:
    return DeviceFactory.add_devices(SessionOptions())


def _find_device(name: Any) -> Device:
    spec, devices = as_device_spec(name), _devices()
    for device in devices.devices:
        if spec.matches(device.spec):
            return device
    known = f"The devices are {', '.join(device.name for device in devices.devices)}."
    reason = devices.missing.get(spec.device_type or "", known)
    raise UnavailableError.of(f"There is no device {name!r}. {reason}")


def _shape(dims: Sequence[int]) -> Shape:
    if min(dims, default=0) < 0:
        raise InvalidArgumentError.of(f"Dimensions must not be negative, got {list(dims)}")
    return tuple(dims)


def _plain_dtype(dtype: Any) -> Dtype:
    found = dtypes.as_dtype(dtype)
    if found.storage.hasobject:
        raise InvalidArgumentError.of(f"A {found.name} tensor is not a plain buffer")
    return found.storage


def allocate(dtype: Any, dims: Sequence[int], device: Any = "cpu:0", pinned: bool = False) -> Any:
    """An uninitialized array on a device, or with `pinned` in host memory that suits the device."""
    owner = _find_device(device)
    if dtypes.as_dtype(dtype) is dtypes.string and owner.is_host:
        return np.full(_shape(dims), b"", object)
    return (owner.allocate_pinned if pinned else owner.allocate)(_shape(dims), _plain_dtype(dtype))


def from_dlpack(source: Any) -> Any:
    """Another library's array as a NumPy or CuPy one. Those have `__dlpack__` for the way back."""
    for device in _devices().devices:
        array = device.adopt(source)
        if array is not None:
            return array
    raise InvalidArgumentError.of(f"No device here can use a {type(source).__name__} in place")


def wrap(buffer: Any, dtype: Any, dims: Sequence[int]) -> Any:
    """An array over a caller's buffer, which must be exactly as long. It keeps the buffer alive."""
    is_array = hasattr(buffer, "__dlpack__") or hasattr(buffer, "__cuda_array_interface__")
    if not is_array:
        buffer = np.frombuffer(buffer, np.uint8)
    return bitcast(buffer if isinstance(buffer, np.ndarray) else from_dlpack(buffer), dtype, dims)


def reshape(array: Any, dims: Sequence[int]) -> Any:
    """The same buffer under other dimensions."""
    _require_contiguous(array)
    if math.prod(_shape(dims)) != array.size:
        raise InvalidArgumentError.of(f"Cannot reshape {list(array.shape)} to {list(dims)}")
    return array.reshape(tuple(dims))


def bitcast(array: Any, dtype: Any, dims: Sequence[int]) -> Any:
    """The same buffer under another dtype and other dimensions."""
    _require_contiguous(array)
    _plain_dtype(array.dtype)
    storage = _plain_dtype(dtype)
    needed = math.prod(_shape(dims)) * storage.itemsize
    if needed != array.nbytes:
        raise InvalidArgumentError.of(
            f"A {storage} tensor of shape {list(dims)} takes {needed} bytes, "
            f"but the buffer has {array.nbytes}"
        )
    return array.reshape(-1).view(np.uint8).view(storage).reshape(tuple(dims))


def _require_contiguous(array: Any) -> None:
    if not array.flags.c_contiguous:
        raise InvalidArgumentError.of("Only a row-major array without gaps can share its buffer")
