"""Turns what a caller feeds into arrays of the right dtype."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess.backend.factory import DeviceSet
from gpusess.graph.conversion import to_array
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Tensor
from gpusess.graph.shapes import feedable_shape
from gpusess.graph.sparse import components

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class Feed:
    """A tensor that is fed."""

    def __init__(self, tensor: Tensor, devices: DeviceSet) -> None:
        self.tensor = tensor
        self._devices = devices
        self._dtype = tensor.dtype.base_dtype
        self._takes_floats = self._dtype is dtypes.float32 or self._dtype is dtypes.float64
        self._shape = feedable_shape(tensor)
        self._accepted_shape: tuple[int, ...] | None = None

    def convert(self, value: Any) -> Any:
        """The value as an array, which is the value itself if that is fit for use."""
        dtype, kind = self._dtype, type(value)
        if kind is dtype.storage.type or (
            kind is float and self._takes_floats and abs(value) <= _FLOAT32_MAX
        ):
            value = np.array(value, dtype.storage)
        elif kind is not np.ndarray or value.dtype != dtype.storage or dtype.storage.hasobject:
            try:
                value = self._convert(value)
            except (TypeError, ValueError) as error:
                message = f"Cannot feed {self.tensor.name!r}, of dtype {dtype.name}: {error}"
                raise (TypeError if isinstance(error, TypeError) else ValueError)(message) from None
        if value.shape != self._accepted_shape:
            if not self._shape.is_compatible_with(value.shape):
                raise ValueError(
                    f"Cannot feed value of shape {value.shape} for Tensor {self.tensor.name}, "
                    f"which has shape {self._shape}"
                )
            self._accepted_shape = value.shape
        return value

    def _convert(self, value: Any) -> Any:
        """An array on one of the session's devices stays there, unless its dtype has to change."""
        if not isinstance(value, np.ndarray | np.generic | list | int | float | str | bytes):
            for device in self._devices.devices:
                array = device.adopt(value)
                if array is not None:
                    if array.dtype == self._dtype.storage:
                        return array
                    return to_array(device.download(array), self._dtype)
        return to_array(value, self._dtype)


def feed_tensors(graph: Graph, keys: Iterable[Any]) -> list[Tensor]:
    """The tensors that the keys of a feed_dict stand for. A tuple or a sparse tensor is several."""
    tensors = []
    for key in map(components, keys):
        if isinstance(key, tuple):
            tensors += feed_tensors(graph, key)
            continue
        try:
            tensor = graph.as_graph_element(key, allow_operation=False)
        except (KeyError, TypeError, ValueError) as error:
            raise TypeError(f"Cannot interpret feed_dict key as Tensor: {error.args[0]}") from None
        assert isinstance(tensor, Tensor)
        tensors.append(tensor)
    return tensors


def feed_values(keys: Sequence[Any], values: Sequence[Any]) -> Iterator[Any]:
    """One value for each of the `feed_tensors`."""
    if len(values) != len(keys):
        raise TypeError(f"Expected {len(keys)} values to feed, got {len(values)}")
    for key, value in zip(map(components, keys), values, strict=True):
        if isinstance(key, tuple):
            yield from feed_values(key, value)
        else:
            yield value
