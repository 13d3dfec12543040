"""TensorFlow's element types, and the NumPy types that hold them."""

from __future__ import annotations

import builtins
import functools
from typing import Any

import numpy as np

__all__ = [
    "DType", "as_dtype", "bfloat16", "bool", "complex64", "complex128", "double", "float16",
    "float32", "float64", "half", "int8", "int16", "int32", "int64", "qint8", "qint16", "qint32",
    "quint8", "quint16", "resource", "string", "uint8", "uint16", "uint32", "uint64", "variant",
]  # fmt: skip

_REF_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100, and so on.
_BY_ENUM: dict[int, DType] = {}


class DType:
    """An element type, as `tf.DType`."""

    def __init__(self, enum: int, name: str, storage: Any) -> None:
        self.as_datatype_enum = enum
        self.name = name
        self._storage = storage

    @functools.cached_property
    def storage(self) -> np.dtype[Any]:
        """The NumPy dtype of such a tensor inside gpusess: `object` for strings (which are bytes),
        plain integers for the quantized types."""
        dtype: np.dtype[Any] = np.dtype(
            _ml_dtypes().bfloat16 if self._storage == "bfloat16" else self._storage
        )
        return dtype

    @property
    def is_ref(self) -> builtins.bool:
        return self.as_datatype_enum > _REF_OFFSET

    @property
    def base_dtype(self) -> DType:
        return _BY_ENUM[self.as_datatype_enum % _REF_OFFSET]

    @property
    def as_ref(self) -> DType:
        return _BY_ENUM[self.as_datatype_enum % _REF_OFFSET + _REF_OFFSET]

    @property
    def real_dtype(self) -> DType:
        return as_dtype(np.finfo(self.storage).dtype) if self.is_complex else self

    @property
    def as_numpy_dtype(self) -> Any:
        if self.is_quantized:
            return np.dtype([(self.base_dtype.name, self.storage)])
        return object if self.storage.kind == "O" else self.storage.type

    @property
    def is_bool(self) -> builtins.bool:
        return self.storage.kind == "b"

    @property
    def is_quantized(self) -> builtins.bool:
        return self.name.startswith("q")

    @property
    def is_integer(self) -> builtins.bool:
        return self.storage.kind in "iu" and not self.is_quantized

    @property
    def is_unsigned(self) -> builtins.bool:
        return self.storage.kind == "u"

    @property
    def is_floating(self) -> builtins.bool:
        return is_float(self.storage)

    @property
    def is_complex(self) -> builtins.bool:
        return self.storage.kind == "c"

    @property
    def is_handle(self) -> builtins.bool:
        """Whether a tensor of this type stands for an object, not for an array."""
        return self.is_ref or self is resource or self is variant

    @property
    def size(self) -> int:
        return self.storage.itemsize

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    def _limits(self) -> Any:
        if self.is_floating or self.storage.kind in "iu":
            return limits(self.storage)
        raise TypeError(f"{self.name} has no least or greatest value")

    def is_compatible_with(self, other: Any) -> builtins.bool:
        other = as_dtype(other)
        return self is other or self is other.base_dtype

    def __eq__(self, other: object) -> builtins.bool:
        try:
            return self is as_dtype(other)
        except TypeError:
            return False

    def __hash__(self) -> int:
        return self.as_datatype_enum

    def __repr__(self) -> str:
        return f"tf.{self.name}"

    def __str__(self) -> str:
        return f"<dtype: {self.name!r}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.as_datatype_enum,)


def _define(enum: int, name: str, storage: Any = None) -> DType:
    _BY_ENUM[enum + _REF_OFFSET] = DType(enum + _REF_OFFSET, f"{name}_ref", storage or name)
    return _BY_ENUM.setdefault(enum, DType(enum, name, storage or name))


float32 = _define(1, "float32")
float64 = double = _define(2, "float64")
int32 = _define(3, "int32")
uint8 = _define(4, "uint8")
int16 = _define(5, "int16")
int8 = _define(6, "int8")
string = _define(7, "string", object)
complex64 = _define(8, "complex64")
int64 = _define(9, "int64")
bool = _define(10, "bool")
qint8 = _define(11, "qint8", np.int8)
quint8 = _define(12, "quint8", np.uint8)
qint32 = _define(13, "qint32", np.int32)
bfloat16 = _define(14, "bfloat16")
qint16 = _define(15, "qint16", np.int16)
quint16 = _define(16, "quint16", np.uint16)
uint16 = _define(17, "uint16")
complex128 = _define(18, "complex128")
float16 = half = _define(19, "float16")
resource = _define(20, "resource", object)
variant = _define(21, "variant", object)
uint32 = _define(22, "uint32")
uint64 = _define(23, "uint64")

_BY_NAME = {dtype.name: dtype for dtype in _BY_ENUM.values()}
_BY_NAME |= {"half": half, "float": float32, "double": double}
_BY_NUMPY = {
    np.dtype(t.as_numpy_dtype): t
    for t in _BY_ENUM.values()
    if not t.is_handle and t is not bfloat16
}


def is_float(dtype: np.dtype[Any]) -> builtins.bool:
    """Whether a NumPy dtype is real floating point; NumPy does not count bfloat16 as such."""
    return dtype.kind == "f" or _is_bfloat16(dtype)


def _is_bfloat16(dtype: np.dtype[Any]) -> builtins.bool:
    return dtype.type.__name__ == "bfloat16"


def _ml_dtypes() -> Any:
    """Imported on first use, because it takes several times as long as all the rest of gpusess."""
    import ml_dtypes

    return ml_dtypes


def limits(dtype: np.dtype[Any]) -> Any:
    """The `finfo` or `iinfo` of a NumPy dtype."""
    if _is_bfloat16(dtype):
        return _ml_dtypes().finfo(dtype)
    return np.finfo(dtype) if dtype.kind in "fc" else np.iinfo(dtype)


def as_dtype(value: Any) -> DType:
    """The DType for an enum number, a name, a NumPy or Python type, or TensorFlow's own DType."""
    if isinstance(value, DType):
        return value
    value = getattr(value, "as_datatype_enum", value)
    found: DType | None = None
    if isinstance(value, int):
        found = _BY_ENUM.get(value)
    elif isinstance(value, str):
        found = _BY_NAME.get(value)
    elif value is float:
        found = float32
    elif value is not None:
        dtype = np.dtype(value)
        if _is_bfloat16(dtype):
            return bfloat16
        found = string if dtype.kind in "SUT" else _BY_NUMPY.get(dtype.newbyteorder("="))
    if found is None:
        raise TypeError(f"{value!r} is not a dtype that gpusess supports")
    return found
