"""Shapes that may be only partly known, as `tf.TensorShape`."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, overload


class TensorShape:
    """`dims` is None for an unknown rank, and holds None for each unknown extent."""

    __slots__ = ("dims",)
    dims: tuple[int | None, ...] | None

    def __init__(self, dims: Any = None) -> None:
        if hasattr(dims, "as_proto"):
            dims = dims.as_proto()
        if hasattr(dims, "unknown_rank"):
            sizes = [None if dim.size < 0 else dim.size for dim in dims.dim]
            dims = None if dims.unknown_rank else sizes
        elif isinstance(dims, TensorShape):
            dims = dims.dims
        elif isinstance(dims, int):
            dims = [dims]
        if dims is not None:
            dims = tuple(None if size is None else operator.index(size) for size in dims)
            if any(size is not None and size < 0 for size in dims):
                raise ValueError(f"Every dimension must be None or at least 0, got {list(dims)}")
        self.dims = dims

    @property
    def rank(self) -> int | None:
        return None if self.dims is None else len(self.dims)

    ndims = rank

    def as_list(self) -> list[int | None]:
        if self.dims is None:
            raise ValueError("A TensorShape of unknown rank has no dimensions to list")
        return list(self.dims)

    def is_fully_defined(self) -> bool:
        return self.dims is not None and None not in self.dims

    def num_elements(self) -> int | None:
        return math.prod(size or 0 for size in self) if self.is_fully_defined() else None

    def is_compatible_with(self, other: Any) -> bool:
        theirs = other if type(other) is tuple else TensorShape(other).dims
        if self.dims is None or theirs is None:
            return True
        return len(self.dims) == len(theirs) and all(
            a is None or b is None or a == b for a, b in zip(self.dims, theirs, strict=True)
        )

    def merge_with(self, other: Any) -> TensorShape:
        """The shape that holds what either knows."""
        other = TensorShape(other)
        if not self.is_compatible_with(other):
            raise ValueError(f"Shapes {self} and {other} are not compatible")
        if self.dims is None or other.dims is None:
            return other if self.dims is None else self
        return TensorShape([b if a is None else a for a, b in zip(self, other, strict=True)])

    @overload
    def __getitem__(self, key: int) -> int | None: ...
    @overload
    def __getitem__(self, key: slice) -> TensorShape: ...
    def __getitem__(self, key: int | slice) -> int | TensorShape | None:
        if isinstance(key, slice):
            return TensorShape(None if self.dims is None else self.dims[key])
        return None if self.dims is None else self.dims[key]

    def __iter__(self) -> Iterator[int | None]:
        return iter(self.as_list())

    def __len__(self) -> int:
        return len(self.as_list())

    def __bool__(self) -> bool:
        return self.dims is not None

    def __eq__(self, other: object) -> bool:
        try:
            return self.dims == TensorShape(other).dims
        except (TypeError, ValueError):
            return False

    def __hash__(self) -> int:
        return hash(self.dims)

    def __str__(self) -> str:
        return "<unknown>" if self.dims is None else str(self.dims)

    def __repr__(self) -> str:
        return f"TensorShape({None if self.dims is None else list(self.dims)})"
