"""The sequence that TensorLists and TensorArrays keep their tensors in."""

from __future__ import annotations

import bisect
import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank, require_supported, static_ints
from gpusess.ops.resources import Composite
from gpusess.primitives import Array, Shape, Value
from gpusess.primitives.value import HELD, held
from gpusess.tensor_shape import TensorShape

type Item = Value | Composite


class Variants(Composite):
    """A vector of variants. Only lists and ragged tensors make one or take one apart."""

    ndim = 1

    def __init__(self, items: Sequence[Item]) -> None:
        self.items, self.size, self.shape = items, len(items), (len(items),)

    def map(self, convert: Callable[[Any], Any]) -> Variants:
        return Variants(tuple(map(convert, self.items)))


@dataclass(eq=False)
class _History:
    """For each index, the writes to it as (number of the write, item), oldest first."""

    writes: dict[int, list[tuple[int, Item | None]]] = field(default_factory=dict)
    count: int = 0


@dataclass(eq=False, slots=True)
class Items:
    """An immutable sequence, in which None is an item that was never set.

    Versions share one history, and each sees its first `version` writes. A write to the newest
    version appends to that, so a loop that fills a list takes linear time. Items that no write has
    covered are the rows of `rows`: an unstacked tensor stays in one piece.
    """

    length: int
    rows: Value | None = None
    history: _History = field(default_factory=_History)
    version: int = 0

    @staticmethod
    def unstacked(tensor: Value | Variants) -> Items:
        if isinstance(tensor, Variants):
            return Items.of(tensor.items)
        return Items(tensor.shape[0], tensor)

    @staticmethod
    def of(items: Sequence[Item]) -> Items:
        return Items(len(items)).updated(dict(enumerate(items)))

    @property
    def is_blank(self) -> bool:
        """Whether no item has ever been set."""
        return self.rows is None and not self.version

    @property
    def is_unstacked(self) -> bool:
        """Whether the items are exactly the rows."""
        return self.rows is not None and not self.version and self.length == self.rows.shape[0]

    def get(self, index: int) -> Item | None:
        writes = self.history.writes.get(index, ())
        if writes and writes[-1][0] < self.version:
            return writes[-1][1]
        if seen := writes and bisect.bisect_left(writes, self.version, key=operator.itemgetter(0)):
            return writes[seen - 1][1]
        if self.rows is not None and index < self.rows.shape[0]:
            return row(self.rows, index)
        return None

    def peek(self, index: int) -> Array | None:
        if not 0 <= index < self.length:
            return None
        if self.rows is not None and self.rows.primitive is HELD and self.is_unstacked:
            return self.rows.array[index, ...]
        item = self.get(index)
        return item.array if type(item) is Value else None

    def item_shape(self) -> Shape | None:
        if self.rows is not None:
            return self.rows.shape[1:]
        item = self.get(next(iter(self.history.writes), 0))
        return item.shape if type(item) is Value else None

    def present(self) -> dict[int, Item]:
        """The items that are set, by index."""
        row_count = 0 if self.rows is None else self.rows.shape[0]
        return self._among({*range(row_count), *self.history.writes})

    def _among(self, indices: Iterable[int]) -> dict[int, Item]:
        found = ((index, self.get(index)) for index in indices if index < self.length)
        return {index: item for index, item in found if item is not None}

    def updated(self, changes: Mapping[int, Item | None]) -> Items:
        """With items replaced. An index past the end makes the sequence longer."""
        needed = max(changes) + 1 if changes else 0
        result = self.resized(needed) if needed > self.length else self
        history = result.history
        # Starting afresh now and then lets go of the items that were written over.
        if result.version < history.count or history.count > 2 * len(history.writes) + 8:
            result = result.map(lambda item: item)
        return result._appended(changes)

    def _appended(self, changes: Mapping[int, Item | None]) -> Items:
        history = self.history
        for index, item in changes.items():
            history.writes.setdefault(index, []).append((history.count, item))
            history.count += 1
        return Items(self.length, self.rows, history, history.count)

    def resized(self, length: int) -> Items:
        if length == self.length:
            return self
        result = Items(length, self.rows, self.history, self.version)
        is_next_unused = self.rows is None and self.length not in self.history.writes
        if length < self.length or self.is_blank or (length == self.length + 1 and is_next_unused):
            return result
        # Items that were cut off earlier must not come back.
        stale = result._among(range(self.length, length))
        return result.updated(dict.fromkeys(stale)) if stale else result

    def map(self, convert: Callable[[Any], Any]) -> Items:
        """A copy with a history of its own."""
        copy = Items(self.length, None if self.rows is None else convert(self.rows))
        if not self.version:
            return copy
        written = [
            (index, self.get(index))
            for index, writes in self.history.writes.items()
            if index < self.length and writes[0][0] < self.version
        ]
        return copy._appended({i: None if x is None else convert(x) for i, x in written})


def zeros_like(item: Item) -> Item:
    return item.zeros_like() if isinstance(item, Composite) else p.zeros(item.shape, item.dtype)


def add(a: Any, b: Any) -> Any:
    require(a.shape == b.shape, f"cannot add items of shapes {list(a.shape)} and {list(b.shape)}")
    return a + b


@functools.lru_cache(maxsize=1024)
def _merged(a: tuple[int | None, ...] | None, b: tuple[int | None, ...] | None) -> TensorShape:
    """A loop merges the same few shapes in each of its iterations."""
    return TensorShape(a).merge_with(b)


def merge_shapes(a: TensorShape, b: TensorShape | Shape) -> TensorShape:
    try:
        return _merged(a.dims, b.dims if isinstance(b, TensorShape) else b)
    except ValueError as error:
        raise InvalidArgumentError.of(str(error)) from None


def require_fits(element_shape: TensorShape, shape: Shape) -> None:
    if element_shape.dims not in (None, shape) and not element_shape.is_compatible_with(shape):
        raise InvalidArgumentError.of(
            f"a tensor of shape {list(shape)} does not fit the element shape {element_shape}"
        )


def defined(shape: TensorShape) -> Shape:
    """The shape for zeros that stand in for an item that was never set."""
    require(shape.is_fully_defined(), f"an element is not set, and its shape is only {shape}")
    return tuple(size or 0 for size in shape)


def tensors(items: Iterable[Item]) -> list[Value]:
    listed = list(items)
    values = [item for item in listed if type(item) is Value]
    require_supported(len(values) == len(listed), "this op on variants")
    return values


def stack(items: Sequence[Item]) -> Item:
    first = items[0]
    if not isinstance(first, Value):
        return Variants(items)
    if len(items) == 1 and first.primitive is HELD:
        return held(first.array[None])
    pieces = tensors(items)
    if _are_held(pieces) and len({piece.shape for piece in pieces}) == 1:
        return held(np.concatenate([piece.array[None] for piece in pieces]))
    return p.stack(pieces)


def row(tensor: Value | Variants, index: int) -> Item:
    if not isinstance(tensor, Value):
        return tensor.items[index]
    return held(tensor.array[index, ...]) if tensor.primitive is HELD else p.index(tensor, index)


def index_vector(indices: Value, name: str = "indices") -> tuple[int, ...]:
    require_rank(indices, 1, name)
    return static_ints(indices, name)


def row_shape(tensor: Value) -> Shape:
    require(tensor.ndim >= 1, "the tensor must be at least a vector, but is a scalar")
    return tensor.shape[1:]


def scattered_rows(tensor: Value, indices: Value) -> tuple[int, ...]:
    """The index that each row of a tensor goes to."""
    row_shape(tensor)
    positions = index_vector(indices)
    require(
        len(positions) == tensor.shape[0],
        f"got {len(positions)} indices for {tensor.shape[0]} rows",
    )
    require(min(positions, default=0) >= 0, "indices must not be negative")
    return positions


def split_rows(tensor: Value, lengths: Value) -> list[Value]:
    row_shape(tensor)
    sizes = index_vector(lengths, "lengths")
    require(
        min(sizes, default=0) >= 0 and sum(sizes) == tensor.shape[0],
        f"cannot split {tensor.shape[0]} rows into the lengths {list(sizes)}",
    )
    ends = np.cumsum(sizes).tolist()
    return [p.index(tensor, slice(end - n, end)) for end, n in zip(ends, sizes, strict=True)]


def concat_rows(pieces: Sequence[Value]) -> tuple[Value, Value]:
    """The opposite of `split_rows`: the tensor and the lengths."""
    require(all(piece.ndim for piece in pieces), "cannot concatenate a scalar")
    lengths = np.array([piece.shape[0] for piece in pieces], np.int64)
    if _are_held(pieces) and len({piece.shape[1:] for piece in pieces}) == 1:
        return held(np.concatenate([piece.array for piece in pieces])), held(lengths)
    return p.concat(pieces, 0), p.constant(lengths)


def _are_held(pieces: Sequence[Value]) -> bool:
    """Whether this is a run and not a trace, so that NumPy can join them in one call."""
    return any(piece.primitive is HELD for piece in pieces)
