"""TensorArrays, which TensorFlow 1's loops read from and collect into. They change in place.

The `flow` tensors only put the ops in order. In every spelling a handle is the TensorArray itself,
though the older ones declare it a string.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank, require_supported, static_shape
from gpusess.ops.containers import items as sequence
from gpusess.ops.containers.items import Item, Items, merge_shapes, require_fits
from gpusess.ops.registry import NodeContext, op
from gpusess.ops.resources import Composite
from gpusess.primitives import Array, Shape, Value
from gpusess.tensor_shape import TensorShape


@dataclass(eq=False)
class TensorArray(Composite):
    """`forward_shapes` is set for a gradient array, which adds up the writes to each index."""

    element_dtype: DType
    element_shape: TensorShape
    items: Items
    can_grow: bool = False
    clear_after_read: bool = True
    has_one_shape: bool = False
    forward_shapes: dict[int, Shape] | None = None
    was_read: set[int] = field(default_factory=set)
    gradients: dict[str, TensorArray] = field(default_factory=dict)
    is_closed: bool = False

    def map(self, convert: Callable[[Any], Any]) -> TensorArray:
        copy = TensorArray(**vars(self))
        copy.items, copy.was_read = self.items.map(convert), set(self.was_read)
        copy.gradients = {source: convert(array) for source, array in self.gradients.items()}
        return copy

    def item_shape(self) -> Shape | None:
        return self.items.item_shape()

    def peek(self, index: int) -> Array | None:
        """A later write adds to an item of a gradient array, and fails in any other."""
        return self.items.peek(index) if self.forward_shapes is None else None

    def _require_index(self, index: int, may_grow: bool = False) -> None:
        if index < 0 or (index >= self.items.length and not may_grow):
            raise InvalidArgumentError.of(
                f"there is no index {index} in a TensorArray of size {self.items.length}"
            )

    def _admit_shape(self, shape: Shape) -> None:
        require_fits(self.element_shape, shape)
        if self.has_one_shape and not self.element_shape.is_fully_defined():
            self.element_shape = TensorShape(shape)

    def _mark_read(self, index: int) -> None:
        self._require_index(index)
        if self.clear_after_read and index in self.was_read:
            raise InvalidArgumentError.of(
                f"Could not read index {index} twice because it was cleared after a previous read "
                "(perhaps try setting clear_after_read = false?)"
            )
        self.was_read.add(index)

    def read(self, index: int) -> Item:
        self._mark_read(index)
        if (item := self.items.get(index)) is not None:
            return item
        shape = (self.forward_shapes or {}).get(index)
        if shape is None:
            shape = sequence.defined(self.element_shape)
        return p.zeros(shape, self.element_dtype.storage)

    def write(self, index: int, item: Item) -> None:
        self._require_index(index, self.can_grow)
        self._admit_shape(item.shape)
        if index in self.was_read:
            raise InvalidArgumentError.of(f"index {index} has already been read")
        old = self.items.get(index) if index < self.items.length else None
        if self.forward_shapes is not None:
            require_fits(TensorShape(self.forward_shapes.get(index)), item.shape)
        elif old is not None:
            raise InvalidArgumentError.of(f"index {index} has already been written to")
        self.items = self.items.updated({index: item if old is None else sequence.add(old, item)})

    def gather(self, indices: Sequence[int], element_shape: TensorShape) -> Item:
        self.element_shape = merge_shapes(self.element_shape, element_shape)
        if not indices:
            return self.no_rows(self.element_shape)
        rows = self.items.rows
        if rows is not None and self.items.is_unstacked and _is_every_index(indices, self.items):
            require_fits(element_shape, rows.shape[1:])
            for index in indices:
                self._mark_read(index)
            return rows
        pieces = list(map(self.read, indices))
        require_fits(element_shape, pieces[0].shape)
        return sequence.stack(pieces)

    def scatter(self, indices: Sequence[int], tensor: Value) -> None:
        is_blank = self.items.is_blank and not self.was_read
        blank = Items(max(self.items.length, len(indices)) if self.can_grow else self.items.length)
        if indices and is_blank and not self.forward_shapes and _is_every_index(indices, blank):
            self._admit_shape(tensor.shape[1:])
            self.items = Items.unstacked(tensor)
        else:
            for row, index in enumerate(indices):
                self.write(index, sequence.row(tensor, row))

    def require_size(self, size: int) -> None:
        require(
            size == self.items.length or (self.can_grow and size > self.items.length),
            f"got {size} pieces for a TensorArray of size {self.items.length}",
        )

    def no_rows(self, row_shape: TensorShape) -> Value:
        require_supported(
            row_shape.is_fully_defined(), f"an empty result with rows of shape {row_shape}"
        )
        return p.zeros((0, *sequence.defined(row_shape)), self.element_dtype.storage)


def _is_every_index(indices: Sequence[int], items: Items) -> bool:
    return len(indices) == items.length and list(indices) == list(range(items.length))


def _opened(handle: Any, dtype: DType | None = None) -> TensorArray:
    if not isinstance(handle, TensorArray):
        raise InvalidArgumentError.of("the handle is not that of a TensorArray")
    require(not handle.is_closed, "the TensorArray has already been closed")
    if dtype is not None and dtype is not handle.element_dtype:
        raise InvalidArgumentError.of(
            f"the TensorArray holds {handle.element_dtype.name}, not {dtype.name}"
        )
    return handle


def _scalar(x: Value, name: str) -> int:
    require_rank(x, 0, name)
    return int(x.array)


def _spellings(verb: str) -> list[str]:
    return [f"TensorArray{verb}{version}" for version in ("", "V2", "V3")]


def _with_flow(array: TensorArray, node: NodeContext) -> tuple[Item, ...]:
    """Only the newest spellings give a flow beside the handle."""
    return (array, p.constant(0, np.float32))[: len(node.output_dtypes)]


@op(*_spellings(""))
def create(
    size: Value,
    *,
    node: NodeContext,
    dtype: DType,
    element_shape: TensorShape,
    dynamic_size: bool,
    clear_after_read: bool,
    identical_element_shapes: bool = False,
) -> tuple[Item, ...]:
    items = Items(_scalar(size, "size"))
    require(items.length >= 0, f"size must not be negative, got {items.length}")
    array = TensorArray(
        dtype, element_shape, items, dynamic_size, clear_after_read, identical_element_shapes
    )
    return _with_flow(array, node)


@op(*_spellings("Grad"), "TensorArrayGradWithShape")
def gradient(
    handle: Any,
    flow: Value,
    shape_to_prepend: Value | None = None,
    *,
    node: NodeContext,
    source: str,
) -> tuple[Item, ...]:
    forward = _opened(handle)
    leading = () if shape_to_prepend is None else static_shape(shape_to_prepend, "shape_to_prepend")
    forward.can_grow = False
    if source not in forward.gradients:
        dims = forward.element_shape.dims
        shapes = (forward.forward_shapes or {}) | {
            index: item.shape for index, item in forward.items.present().items()
        }
        forward.gradients[source] = TensorArray(
            forward.element_dtype,
            TensorShape(None if dims is None else leading + dims),
            Items(forward.items.length),
            has_one_shape=forward.has_one_shape,
            forward_shapes={index: leading + shape for index, shape in shapes.items()},
        )
    return _with_flow(forward.gradients[source], node)


@op(*_spellings("Size"))
def size(handle: Any, flow: Value) -> Value:
    return p.constant(_opened(handle).items.length, np.int32)


@op(*_spellings("Close"))
def close(handle: Any) -> None:
    if isinstance(handle, TensorArray):
        handle.is_closed, handle.items = True, Items(0)


@op(*_spellings("Read"))
def read(handle: Any, index: Value, flow: Value, *, dtype: DType) -> Item:
    return _opened(handle, dtype).read(_scalar(index, "index"))


@op(*_spellings("Write"))
def write(handle: Any, index: Value, value: Item, flow: Value, *, T: DType) -> Value:
    _opened(handle, T).write(_scalar(index, "index"), value)
    return flow


@op(*_spellings("Gather"))
def gather(
    handle: Any, indices: Value, flow: Value, *, dtype: DType, element_shape: TensorShape
) -> Item:
    return _opened(handle, dtype).gather(sequence.index_vector(indices), element_shape)


@op("TensorArrayPack")
def pack(handle: Any, flow: Value, *, dtype: DType, element_shape: TensorShape) -> Item:
    array = _opened(handle, dtype)
    return array.gather(range(array.items.length), element_shape)


@op(*_spellings("Scatter"))
def scatter(handle: Any, indices: Value, value: Value, flow: Value, *, T: DType) -> Value:
    _opened(handle, T).scatter(sequence.scattered_rows(value, indices), value)
    return flow


@op("TensorArrayUnpack")
def unpack(handle: Any, value: Value, flow: Value, *, T: DType) -> Value:
    array = _opened(handle, T)
    sequence.row_shape(value)
    array.require_size(value.shape[0])
    array.scatter(range(value.shape[0]), value)
    return flow


@op(*_spellings("Concat"))
def concat(
    handle: Any, flow: Value, *, dtype: DType, element_shape_except0: TensorShape
) -> tuple[Value, Value]:
    array = _opened(handle, dtype)
    if not array.items.length:
        return array.no_rows(element_shape_except0), p.zeros((0,), np.int64)
    pieces = sequence.tensors(map(array.read, range(array.items.length)))
    require_fits(element_shape_except0, sequence.row_shape(pieces[0]))
    return sequence.concat_rows(pieces)


@op(*_spellings("Split"))
def split(handle: Any, value: Value, lengths: Value, flow: Value, *, T: DType) -> Value:
    array, pieces = _opened(handle, T), sequence.split_rows(value, lengths)
    array.require_size(len(pieces))
    for index, piece in enumerate(pieces):
        array.write(index, piece)
    return flow
