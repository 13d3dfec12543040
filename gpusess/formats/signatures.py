"""Which tensors of a model are its inputs and outputs, with what is known of their shapes."""

from __future__ import annotations

import dataclasses
import enum
import operator
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar

from gpusess.dtypes import DType, as_dtype
from gpusess.tensor_shape import TensorShape

_TENSOR_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*:[0-9]+")


class ShapeHint(Mapping[int, int]):
    """The sizes of some axes, in the order of the axes. `rank` is None unless that is known too."""

    def __init__(
        self, sizes: Mapping[int, int] | Iterable[tuple[int, int]] = (), rank: int | None = None
    ) -> None:
        self.rank = rank
        self._sizes: dict[int, int] = {}
        for axis, size in sizes.items() if isinstance(sizes, Mapping) else sizes:
            self.add(axis, size)

    @classmethod
    def from_shape(cls, shape: Any) -> ShapeHint:
        shape = TensorShape(shape)
        known = [(axis, size) for axis, size in enumerate(shape.dims or ()) if size is not None]
        return cls(known, shape.rank)

    def add(self, axis: int, size: int) -> ShapeHint:
        axis, size = operator.index(axis), operator.index(size)
        if axis in self._sizes:
            raise ValueError(f"axis {axis} is given twice")
        if axis < 0 or size < 0:
            raise ValueError(f"an axis and its size cannot be negative, got {axis} and {size}")
        if self.rank is not None and axis >= self.rank:
            raise ValueError(f"there is no axis {axis} at rank {self.rank}")
        self._sizes[axis] = size
        return self

    def apply(self, given: Any) -> TensorShape:
        """The shape with its unknown axes filled in, or ValueError if it says otherwise.

        If neither knows the rank, the result does not either.
        """
        shape = TensorShape(given)
        rank = shape.rank if self.rank is None else self.rank
        if rank is None:
            return shape
        hinted = TensorShape([self.get(axis) for axis in range(rank)])
        if max(self, default=-1) >= rank or not shape.is_compatible_with(hinted):
            raise ValueError(f"{self!r} contradicts the shape {shape}")
        return shape.merge_with(hinted)

    def __getitem__(self, axis: int) -> int:
        return self._sizes[axis]

    def __iter__(self) -> Iterator[int]:
        return iter(sorted(self._sizes))

    def __len__(self) -> int:
        return len(self._sizes)

    def __eq__(self, other: object) -> bool:
        return super().__eq__(other) is True and self.rank == getattr(other, "rank", self.rank)

    def __repr__(self) -> str:
        return f"ShapeHint({dict(self)}{'' if self.rank is None else f', rank={self.rank}'})"


class TensorKind(enum.StrEnum):
    INPUT = "input"
    OUTPUT = "output"


@dataclasses.dataclass(init=False)
class TensorSignature:
    """An input or output of a model. A name without an index gets `:0`.

    `shape_hint` may be given as a ShapeHint, as a mapping from axis to size, or as a shape.
    """

    Kind: ClassVar = TensorKind

    kind: TensorKind
    name: str
    shape_hint: ShapeHint
    dtype: DType | None

    def __init__(self, kind: str, name: str, shape_hint: Any = None, dtype: Any = None) -> None:
        self.kind = TensorKind(kind.lower())
        self.name = name if ":" in name else f"{name}:0"
        if not _TENSOR_NAME.fullmatch(self.name):
            raise ValueError(f"{name!r} is not the name of a tensor")
        if isinstance(shape_hint, Mapping):
            self.shape_hint = ShapeHint(shape_hint, getattr(shape_hint, "rank", None))
        else:
            self.shape_hint = ShapeHint.from_shape(shape_hint)
        self.dtype = None if dtype is None else as_dtype(dtype).base_dtype

    @property
    def shape(self) -> TensorShape:
        return self.shape_hint.apply(None)

    def resolve(self, dtype: DType, shape: TensorShape) -> TensorSignature:
        """This signature with what the graph knows of its tensor, or ValueError if they differ."""
        if self.dtype and self.dtype is not dtype.base_dtype:
            raise ValueError(f"{self.name!r} is {dtype.name} in the graph, not {self.dtype.name}")
        try:
            merged = self.shape_hint.apply(shape)
        except ValueError as error:
            raise ValueError(f"For {self.name!r}, {error} in the graph") from None
        return TensorSignature(self.kind, self.name, merged or self.shape_hint, dtype)
