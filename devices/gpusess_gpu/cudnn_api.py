"""The descriptors of cuDNN's graph API, with the numbers that cudnn_graph.h gives them."""

from __future__ import annotations

import ctypes
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from gpusess_gpu.native import Library


class Kind(IntEnum):
    """cudnnBackendDescriptorType_t"""

    POINTWISE = 0
    CONVOLUTION = 1
    ENGINE = 2
    ENGINE_CONFIG = 3
    HEURISTICS = 4
    PLAN = 5
    FORWARD = 10
    BACKWARD_FILTER = 11
    BACKWARD_DATA = 12
    POINTWISE_OPERATION = 13
    GRAPH = 15
    VARIANT_PACK = 16
    TENSOR = 17
    DEVICE_PROPERTIES = 38


class Type(NamedTuple):
    """A cudnnBackendAttributeType_t, and the C type of its elements."""

    number: int
    element: Any


HANDLE = Type(0, ctypes.c_void_p)
DATA_TYPE = Type(1, ctypes.c_int)
BOOLEAN = Type(2, ctypes.c_bool)
INT64 = Type(3, ctypes.c_int64)
FLOAT = Type(4, ctypes.c_float)
DOUBLE = Type(5, ctypes.c_double)
POINTER = Type(6, ctypes.c_void_p)
CONVOLUTION_MODE = Type(7, ctypes.c_int)
HEURISTICS_MODE = Type(8, ctypes.c_int)
NAN_PROPAGATION = Type(10, ctypes.c_int)
NUMERICAL_NOTE = Type(11, ctypes.c_int)
POINTWISE_MODE = Type(14, ctypes.c_int)
DESCRIPTOR = Type(15, ctypes.c_void_p)
CHAR = Type(24, ctypes.c_ubyte)


class Attribute(NamedTuple):
    """A cudnnBackendAttributeName_t, and its type."""

    number: int
    type: Type


POINTWISE_FUNCTION = Attribute(0, POINTWISE_MODE)
POINTWISE_PRECISION = Attribute(1, DATA_TYPE)
POINTWISE_NAN = Attribute(2, NAN_PROPAGATION)
CONVOLUTION_PRECISION = Attribute(100, DATA_TYPE)
CONVOLUTION_FLIPPING = Attribute(101, CONVOLUTION_MODE)
CONVOLUTION_DILATIONS = Attribute(102, INT64)
CONVOLUTION_STRIDES = Attribute(103, INT64)
CONVOLUTION_PADDING_AFTER = Attribute(104, INT64)
CONVOLUTION_PADDING_BEFORE = Attribute(105, INT64)
CONVOLUTION_RANK = Attribute(106, INT64)
HEURISTICS_METHOD = Attribute(200, HEURISTICS_MODE)
HEURISTICS_GRAPH = Attribute(201, DESCRIPTOR)
HEURISTICS_RESULTS = Attribute(202, DESCRIPTOR)
HEURISTICS_DEVICE = Attribute(204, DESCRIPTOR)
CONFIG_ENGINE = Attribute(300, DESCRIPTOR)
PLAN_HANDLE = Attribute(400, HANDLE)
PLAN_CONFIG = Attribute(401, DESCRIPTOR)
PLAN_WORKSPACE_BYTES = Attribute(402, INT64)
PLAN_DEVICE = Attribute(407, DESCRIPTOR)
OPERATION_POINTWISE = Attribute(750, DESCRIPTOR)
OPERATION_FIRST = Attribute(751, DESCRIPTOR)
OPERATION_SECOND = Attribute(752, DESCRIPTOR)
OPERATION_RESULT = Attribute(753, DESCRIPTOR)
GRAPH_HANDLE = Attribute(800, HANDLE)
GRAPH_OPERATIONS = Attribute(801, DESCRIPTOR)
TENSOR_ALIGNMENT = Attribute(900, INT64)
TENSOR_DATA_TYPE = Attribute(901, DATA_TYPE)
TENSOR_SHAPE = Attribute(902, INT64)
TENSOR_STRIDES = Attribute(903, INT64)
TENSOR_ID = Attribute(906, INT64)
TENSOR_IS_VIRTUAL = Attribute(907, BOOLEAN)
PACK_IDS = Attribute(1000, INT64)
PACK_ADDRESSES = Attribute(1001, POINTER)
PACK_WORKSPACE = Attribute(1003, POINTER)
ENGINE_NOTES = Attribute(1303, NUMERICAL_NOTE)
DEVICE_JSON = Attribute(2702, CHAR)


class Descriptor:
    """Made empty, for cuDNN to fill, or else finalized with the given attributes."""

    def __init__(
        self, library: Library, kind: Kind, attributes: Mapping[Attribute, Any] | None = None
    ) -> None:
        self._library = library
        self._sources: Any = attributes  # cuDNN may point into the descriptors that made this one.
        self._as_parameter_ = pointer = ctypes.c_void_p()
        library.call("cudnnBackendCreateDescriptor", kind, ctypes.byref(pointer))
        library.destroy_with(self, "cudnnBackendDestroyDescriptor", pointer)
        if attributes is not None:
            for attribute, value in attributes.items():
                items = _array(attribute, value if isinstance(value, Sequence) else [value])
                self._access("cudnnBackendSetAttribute", attribute, len(items), items)
            library.call("cudnnBackendFinalize", self)

    def _access(self, function: str, attribute: Attribute, count: int, *rest: Any) -> None:
        number, (type_number, _) = attribute
        self._library.call(function, self, number, type_number, ctypes.c_int64(count), *rest)

    def _fill(self, attribute: Attribute, items: Any) -> int:
        count = ctypes.c_int64()
        self._access("cudnnBackendGetAttribute", attribute, len(items), ctypes.byref(count), items)
        return min(count.value, len(items))

    def numbers(self, attribute: Attribute, most: int) -> list[int]:
        items = _array(attribute, [0] * most)
        return list(items[: self._fill(attribute, items)])

    def descriptors(self, attribute: Attribute, kind: Kind, most: int) -> list[Descriptor]:
        found = [Descriptor(self._library, kind) for _ in range(most)]
        for descriptor in found:
            descriptor._sources = self
        return found[: self._fill(attribute, _array(attribute, found))]


def _array(attribute: Attribute, values: Sequence[Any]) -> Any:
    plain = [getattr(value, "_as_parameter_", value) for value in values]
    return (attribute.type.element * len(plain))(*plain)
