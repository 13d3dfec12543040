"""Turns Python and NumPy values into arrays of a TensorFlow dtype."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess.dtypes import DType
from gpusess.graph.operation import Operation
from gpusess.graph.operators import Operators
from gpusess.primitives import Array

_PYTHON_DEFAULTS = {"f": dtypes.float32, "c": dtypes.complex128, "O": dtypes.string}


def natural_dtype(value: Any) -> DType:
    """An array keeps its dtype. Python's numbers become float32 and, if they fit, int32."""
    array = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic):
        return dtypes.as_dtype(array.dtype)
    if array.dtype == np.int64 and np.array_equal(array, array.astype(np.int32)):
        return dtypes.int32
    return _PYTHON_DEFAULTS.get(array.dtype.kind) or dtypes.as_dtype(array.dtype)


def to_array(value: Any, dtype: DType) -> Array:
    """Convert as TensorFlow does, but refuse where that would change integers or lose a part."""
    if isinstance(value, Operators | Operation):
        raise TypeError(f"expected a value such as an array, not {value!r}")
    if dtype.is_handle:
        raise TypeError("a handle cannot be fed")
    if dtype is dtypes.string:
        return _to_strings(value)
    array = np.asarray(value)
    if array.dtype.names:  # TensorFlow wraps its quantized integers in a one-field record.
        array = array[array.dtype.names[0]]
    if array.dtype.kind in "SUT":
        array = array.astype(np.float64 if not dtype.is_integer else np.int64)
    if array.dtype.kind == "O":
        for item in array.flat:
            if not isinstance(item, numbers.Number | np.bool_):
                raise TypeError(f"expected numbers, got {type(item).__name__}")
    if array.dtype.kind == "c" and not dtype.is_complex:
        if array.imag.any():
            raise TypeError("the value would lose its imaginary part")
        array = array.real
    try:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.storage, copy=False)
    except OverflowError as error:
        raise TypeError(str(error)) from None
    if converted is not array and dtype.storage.kind in "iub":
        changed = converted != array
        if changed.any():
            raise TypeError(f"the value {array[changed].flat[0]} would change in the conversion")
    return converted


def _to_strings(value: Any) -> Array:
    # Going through dtype=object keeps trailing NULs, which NumPy's own string types drop.
    array = np.asarray(value, dtype=object)
    items = array.reshape(-1).tolist()
    if set(map(type, items)) <= {bytes}:
        return array
    for item in items:
        if isinstance(item, list | tuple | np.ndarray):
            raise ValueError("the rows of the value have different lengths")
        if not isinstance(item, bytes | str):
            raise TypeError(f"expected bytes or str, got {type(item).__name__}")
    encoded = [item.encode() if isinstance(item, str) else bytes(item) for item in items]
    return np.array(encoded, dtype=object).reshape(array.shape)
