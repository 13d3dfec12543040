"""TensorProto to and from NumPy."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpusess import dtypes, limits
from gpusess.errors import InvalidArgumentError, UnimplementedError
from gpusess.formats.schema import Message, TensorProto
from gpusess.formats.varints import read_varints, split_packed

# Where a proto without `tensor_content` keeps its elements, and their type there.
_FIELDS = {
    dtypes.float32: ("float_val", "float32"),
    dtypes.float64: ("double_val", "float64"),
    dtypes.complex64: ("scomplex_val", "float32"),
    dtypes.complex128: ("dcomplex_val", "float64"),
    dtypes.float16: ("half_val", "uint16"),
    dtypes.bfloat16: ("half_val", "uint16"),
    dtypes.int64: ("int64_val", "int64"),
    dtypes.uint32: ("uint32_val", "uint32"),
    dtypes.uint64: ("uint64_val", "uint64"),
    dtypes.bool: ("bool_val", "bool"),
}


def shape_of(proto: Message) -> tuple[int, ...]:
    shape = tuple(dim.size for dim in proto.tensor_shape.dim)
    if any(size < 0 for size in shape):
        raise InvalidArgumentError.of(f"a constant cannot have the shape {list(shape)}")
    return shape


def make_ndarray(proto: Message) -> NDArray[Any]:
    """The array that a TensorProto holds. It may be read-only."""
    dtype, shape = dtypes.as_dtype(proto.dtype).base_dtype, shape_of(proto)
    size = math.prod(shape)
    if dtype.is_handle:
        raise UnimplementedError.of(f"constants of type {dtype.name} are not supported")
    limits.require_size("a constant", shape, dtype.storage.itemsize, limits.MAX_CONSTANT_BYTES)
    content = proto.tensor_content
    if content and dtype is not dtypes.string:
        if len(content) != size * dtype.size:
            raise InvalidArgumentError.of(
                f"a {dtype.name} tensor of shape {list(shape)} needs {size * dtype.size} bytes, "
                f"but holds {len(content)}"
            )
        if dtype.is_bool:  # Generated code relies on a bool being 0 or 1.
            return np.frombuffer(content, np.uint8).astype(bool).reshape(shape)
        return np.frombuffer(content, dtype.storage).reshape(shape)
    listed = _split_strings(content, size) if content else listed_elements(proto, dtype)
    if listed.size == 0:
        listed = np.array([b"" if dtype is dtypes.string else 0], dtype.storage)
    if listed.size == 1:
        return np.broadcast_to(listed.reshape(()), shape)
    # Writers leave out a run of equal elements at the end.
    return np.pad(listed[:size], (0, max(0, size - listed.size)), mode="edge").reshape(shape)


def _field_of(dtype: dtypes.DType) -> tuple[str, str]:
    return _FIELDS.get(dtype, ("int_val", dtype.storage.name))


def listed_elements(proto: Message, dtype: dtypes.DType) -> NDArray[Any]:
    """The elements in the proto's field for that dtype, as a vector."""
    if dtype is dtypes.string:
        return np.array(list(proto.string_val), object)
    field, listed_as = _field_of(dtype)
    # These two fields are wider than their elements, and may hold any 32-bit number.
    read_as = "int32" if field in ("int_val", "half_val") else listed_as
    elements = np.array(getattr(proto, field), read_as).astype(listed_as, copy=False)
    if elements.nbytes % dtype.size:
        raise InvalidArgumentError.of("a complex tensor lists an odd number of parts")
    return elements.view(dtype.storage)


def list_elements(proto: Message, array: NDArray[Any], dtype: dtypes.DType) -> None:
    """Put an array where `listed_elements` finds it."""
    if dtype is dtypes.string:
        proto.string_val.extend(array.flat)
    else:
        field, listed_as = _field_of(dtype)
        getattr(proto, field).extend(array.ravel().view(listed_as).tolist())


def _split_strings(content: bytes, count: int) -> NDArray[Any]:
    """Packed strings: all the lengths as varints, then all the bytes."""
    try:
        return split_packed(content, *read_varints(content, 0, count))
    except ValueError:
        raise InvalidArgumentError.of(
            "the lengths in a string tensor do not match its content"
        ) from None


def from_ndarray(array: NDArray[Any], dtype: dtypes.DType | None = None) -> Message:
    """A TensorProto of the array. `dtype` is needed only to mark integers as quantized."""
    dtype = dtype or dtypes.as_dtype(array.dtype)
    proto = TensorProto(dtype=dtype.as_datatype_enum)
    proto.tensor_shape.SetInParent()
    for size in array.shape:
        proto.tensor_shape.dim.add(size=size)
    if dtype is dtypes.string:
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = array.tobytes()
    return proto
