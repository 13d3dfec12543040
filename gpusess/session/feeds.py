"""Turns what a caller feeds into arrays of the right dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess.graph.conversion import to_array
from gpusess.graph.operation import Tensor
from gpusess.graph.shapes import feedable_shape
from gpusess.primitives import Array


class Feed:
    """A tensor that is fed."""

    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor
        self._dtype = tensor.dtype.base_dtype
        self._shape = feedable_shape(tensor)
        self._accepted_shape: tuple[int, ...] | None = None

    def convert(self, value: Any) -> Array:
        """The value as an array, which is the value itself if that is fit for use."""
        dtype = self._dtype
        if type(value) is not np.ndarray or value.dtype != dtype.storage or dtype is dtypes.string:
            try:
                value = to_array(value, dtype)
            except (TypeError, ValueError) as error:
                message = f"Cannot feed {self.tensor.name!r}, of dtype {dtype.name}: {error}"
                raise (TypeError if isinstance(error, TypeError) else ValueError)(message) from None
        array: Array = value
        if array.shape != self._accepted_shape:
            if not self._shape.is_compatible_with(array.shape):
                raise ValueError(
                    f"Cannot feed value of shape {array.shape} for Tensor {self.tensor.name}, "
                    f"which has shape {self._shape}"
                )
            self._accepted_shape = array.shape
        return array
