"""What the two versions of checkpoint have in common: named tensors, each stored in slices."""

from __future__ import annotations

import abc
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpusess import dtypes
from gpusess.dtypes import DType
from gpusess.errors import (
    InvalidArgumentError,
    NotFoundError,
    ResourceExhaustedError,
    UnimplementedError,
)
from gpusess.formats.checkpoint.slices import Slice
from gpusess.formats.schema import Message


class Stored(NamedTuple):
    """What a checkpoint says of a tensor. `dtype` is None for one that gpusess lacks."""

    dtype: DType | None
    shape: tuple[int, ...]
    slices: list[Slice]

    @classmethod
    def from_protos(cls, dtype: int, shape: Message, slices: Iterable[Message]) -> Stored:
        sizes = tuple(dim.size for dim in shape.dim)
        parts = [Slice.from_proto(sizes, proto) for proto in slices] or [Slice.whole(sizes)]
        try:
            return cls(dtypes.as_dtype(dtype), sizes, parts)
        except TypeError:
            return cls(None, sizes, parts)


class Piece(NamedTuple):
    """A tensor to write, or one slice of it."""

    name: bytes
    dtype: DType
    part: Slice
    array: NDArray[Any]


class Reader(abc.ABC):
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.tensors: dict[bytes, Stored] = {}

    @abc.abstractmethod
    def _read_slice(self, name: bytes, dtype: DType, part: Slice) -> NDArray[Any]:
        """One of the slices in which a tensor is stored."""

    def read(
        self, name: bytes, dtype: DType | None = None, wanted: Slice | None = None
    ) -> NDArray[Any]:
        """A new array with the tensor, or with a part of it, however it was cut for saving."""
        label = f"{name.decode(errors='replace')!r} in the checkpoint {self.prefix!r}"
        if name not in self.tensors:
            raise NotFoundError.of(f"Key not found: there is no {label}")
        stored = self.tensors[name]
        if stored.dtype is None or stored.dtype.is_handle:
            raise UnimplementedError.of(f"The type of {label} is not supported")
        if dtype and dtype is not stored.dtype:
            raise InvalidArgumentError.of(f"{label} is {stored.dtype.name}, not {dtype.name}")
        wanted = wanted or Slice.whole(stored.shape)
        if wanted.full_shape != stored.shape:
            raise InvalidArgumentError.of(
                f"{label} has shape {list(stored.shape)}, not {list(wanted.full_shape)}"
            )
        overlaps = {part: part.overlap(wanted) for part in stored.slices}
        if sum(math.prod(x.shape) for x in overlaps.values()) != math.prod(wanted.shape):
            raise InvalidArgumentError.of(f"The slices of {label} overlap, or a shard is missing")
        for part in stored.slices:
            if part.ranges == wanted.ranges:
                return self._read_slice(name, stored.dtype, part)
        try:
            result = np.zeros(wanted.shape, stored.dtype.storage)
        except (MemoryError, ValueError):
            raise ResourceExhaustedError.of(f"{label} does not fit in memory") from None
        for part, common in overlaps.items():
            if all(common.shape):
                piece = self._read_slice(name, stored.dtype, part)
                result[common.within(wanted)] = piece[common.within(part)]
        return result
