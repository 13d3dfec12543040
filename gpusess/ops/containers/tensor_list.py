"""TensorLists, which TensorFlow 2's loops read from and collect into. They are values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from gpusess import dtypes
from gpusess import primitives as p
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_supported, static_int, static_ints
from gpusess.ops.containers import items as sequence
from gpusess.ops.containers.items import Item, Items, Variants, merge_shapes, require_fits
from gpusess.ops.registry import op
from gpusess.ops.resources import Composite
from gpusess.primitives import Array, Dtype, Shape, Value
from gpusess.tensor_shape import TensorShape


@dataclass(eq=False)
class TensorList(Composite):
    element_dtype: DType
    element_shape: TensorShape
    items: Items
    capacity: int = -1

    def holding(self, items: Items) -> TensorList:
        return TensorList(self.element_dtype, self.element_shape, items, self.capacity)

    def map(self, convert: Callable[[Any], Any]) -> TensorList:
        return self.holding(self.items.map(convert))

    def item_shape(self) -> Shape | None:
        return self.items.item_shape()

    def peek(self, index: int) -> Array | None:
        return self.items.peek(index)

    def zeros_like(self) -> TensorList:
        return self.map(sequence.zeros_like)

    def __add__(self, other: Any) -> TensorList:
        other = _as_list(other, self.element_dtype)
        require(self.items.length == other.items.length, "cannot add lists of different lengths")
        # A loop's gradient adds a list with one item set to a full one, in every iteration.
        few, many = sorted((self.items, other.items), key=lambda x: (x.rows is not None, x.version))
        sums = {
            index: item if (old := many.get(index)) is None else sequence.add(old, item)
            for index, item in few.present().items()
        }
        shape = merge_shapes(self.element_shape, other.element_shape)
        return replace(self, element_shape=shape, items=many.updated(sums))

    def zeros(self, shape: TensorShape) -> Value:
        """What an item that was never set reads as."""
        require_supported(self.element_dtype is not dtypes.variant, "a variant that was never set")
        return p.zeros(sequence.defined(shape), self.element_dtype.storage)

    def shape_given(self, element_shape: Value) -> TensorShape:
        return merge_shapes(self.element_shape, _partial_shape(element_shape))

    def require_index(self, index: int) -> None:
        if not 0 <= index < self.items.length:
            raise InvalidArgumentError.of(
                f"there is no element {index} in a list of {self.items.length}"
            )

    def stacked(self, indices: Sequence[int], shape: TensorShape) -> Item:
        if self.element_dtype is dtypes.variant and not indices:
            return Variants(())
        if self.items.is_blank or not indices:
            zeros = self.zeros(shape)
            return p.broadcast_to(zeros, (len(indices), *zeros.shape))
        found = [self.items.get(index) for index in indices]
        for item_shape in {item.shape for item in found if item is not None}:
            require_fits(shape, item_shape)
        if None in found:
            some = next((item for item in found if item is not None), None)
            zeros = self.zeros(shape if some is None else TensorShape(some.shape))
            return sequence.stack([zeros if item is None else item for item in found])
        return sequence.stack(cast(list[Item], found))


def _as_list(handle: Any, element_dtype: DType | None = None) -> TensorList:
    if not isinstance(handle, TensorList):
        raise InvalidArgumentError.of(f"the input is not a list, but a {type(handle).__name__}")
    if element_dtype is not None and element_dtype is not handle.element_dtype:
        raise InvalidArgumentError.of(
            f"the list holds {handle.element_dtype.name}, not {element_dtype.name}"
        )
    return handle


def _partial_shape(shape: Value) -> TensorShape:
    return _shape_from(static_ints(shape, "element_shape"), is_scalar=not shape.ndim)


@functools.lru_cache(maxsize=256)
def _shape_from(sizes: tuple[int, ...], is_scalar: bool) -> TensorShape:
    if is_scalar:
        require(sizes == (-1,), "the only scalar shape is -1, for an unknown rank")
        return TensorShape()
    require(min(sizes, default=0) >= -1, f"{list(sizes)} is not a shape")
    return TensorShape([None if size < 0 else size for size in sizes])


def _count(count: Value, name: str, least: int = 0) -> int:
    require(count.ndim == 0, f"{name} must be a scalar, got shape {list(count.shape)}")
    value = static_int(count, name)
    require(value >= least, f"{name} must be at least {least}, got {value}")
    return value


@op("EmptyTensorList")
def empty(element_shape: Value, max_num_elements: Value, *, element_dtype: DType) -> TensorList:
    capacity = _count(max_num_elements, "max_num_elements", least=-(2**31))
    return TensorList(element_dtype, _partial_shape(element_shape), Items(0), capacity)


@op("TensorListReserve")
def reserve(element_shape: Value, num_elements: Value, *, element_dtype: DType) -> TensorList:
    items = Items(_count(num_elements, "num_elements"))
    return TensorList(element_dtype, _partial_shape(element_shape), items)


@op("TensorListFromTensor")
def from_tensor(tensor: Value, element_shape: Value, *, element_dtype: DType) -> TensorList:
    shape = _partial_shape(element_shape)
    require_fits(shape, sequence.row_shape(tensor))
    return TensorList(element_dtype, shape, Items.unstacked(tensor))


@op("TensorListLength")
def length(handle: Any) -> Value:
    return p.constant(_as_list(handle).items.length, np.int32)


@op("TensorListElementShape")
def element_shape(handle: Any, *, shape_type: Dtype) -> Value:
    dims = _as_list(handle).element_shape.dims
    return p.constant(-1 if dims is None else [-1 if n is None else n for n in dims], shape_type)


@op("TensorListResize")
def resize(handle: Any, size: Value) -> TensorList:
    source = _as_list(handle)
    return source.holding(source.items.resized(_count(size, "size")))


@op("TensorListPushBack")
def push_back(handle: Any, item: Item, *, element_dtype: DType) -> TensorList:
    source = _as_list(handle, element_dtype)
    require_fits(source.element_shape, item.shape)
    require(
        source.capacity == -1 or source.items.length < source.capacity,
        f"cannot push onto a list that is full, with {source.capacity} elements",
    )
    return source.holding(source.items.updated({source.items.length: item}))


@op("TensorListPopBack")
def pop_back(handle: Any, element_shape: Value, *, element_dtype: DType) -> tuple[TensorList, Item]:
    source = _as_list(handle, element_dtype)
    last = source.items.length - 1
    require(last >= 0, "cannot pop from an empty list")
    item = source.items.get(last)
    if item is None:
        item = source.zeros(source.shape_given(element_shape))
    return source.holding(source.items.resized(last)), item


@op("TensorListGetItem")
def get_item(handle: Any, index: Value, element_shape: Value, *, element_dtype: DType) -> Item:
    source, position = _as_list(handle, element_dtype), static_int(index, "index")
    source.require_index(position)
    if (item := source.items.get(position)) is not None:
        return item
    shape = source.shape_given(element_shape)
    if not shape.is_fully_defined():
        for other in source.items.present().values():
            shape = merge_shapes(shape, other.shape)
    return source.zeros(shape)


@op("TensorListSetItem")
def set_item(
    handle: Any,
    index: Value,
    item: Item,
    *,
    element_dtype: DType,
    resize_if_index_out_of_bounds: bool,
) -> TensorList:
    source, position = _as_list(handle, element_dtype), static_int(index, "index")
    require_fits(source.element_shape, item.shape)
    if position < 0 or not resize_if_index_out_of_bounds:
        source.require_index(position)
    return source.holding(source.items.updated({position: item}))


@op("TensorListStack")
def stack(handle: Any, element_shape: Value, *, element_dtype: DType, num_elements: int) -> Item:
    source = _as_list(handle, element_dtype)
    items, shape = source.items, source.shape_given(element_shape)
    if num_elements not in (-1, items.length):
        raise InvalidArgumentError.of(
            f"expected a list of {num_elements} elements, got one of {items.length}"
        )
    if items.rows is not None and items.is_unstacked and items.length:
        require_fits(shape, items.rows.shape[1:])
        return items.rows
    return source.stacked(range(items.length), shape)


@op("TensorListGather")
def gather(handle: Any, indices: Value, element_shape: Value, *, element_dtype: DType) -> Item:
    source, positions = _as_list(handle, element_dtype), indices.array.reshape(-1).tolist()
    for position in positions:
        source.require_index(position)
    return source.stacked(positions, source.shape_given(element_shape))


@op("TensorListScatterIntoExistingList")
def scatter_into(handle: Any, tensor: Value, indices: Value, *, element_dtype: DType) -> TensorList:
    source = _as_list(handle, element_dtype)
    positions = sequence.scattered_rows(tensor, indices)
    rows = {position: sequence.row(tensor, row) for row, position in enumerate(positions)}
    return source.holding(source.items.updated(rows))


@op("TensorListScatter", "TensorListScatterV2")
def scatter(
    tensor: Value,
    indices: Value,
    element_shape: Value,
    num_elements: Value | None = None,
    *,
    element_dtype: DType,
) -> TensorList:
    count = -1 if num_elements is None else _count(num_elements, "num_elements", least=-1)
    blank = TensorList(element_dtype, _partial_shape(element_shape), Items(max(count, 0)))
    result = scatter_into(blank, tensor, indices, element_dtype=element_dtype)
    require(count in (-1, result.items.length), f"indices must be less than {count}")
    return result


@op("TensorListSplit")
def split(
    tensor: Value, element_shape: Value, lengths: Value, *, element_dtype: DType
) -> TensorList:
    shape = _partial_shape(element_shape)
    require(shape.rank != 0, "the elements of a split must be at least vectors")
    require_fits(shape[1:], sequence.row_shape(tensor))
    return TensorList(element_dtype, shape, Items.of(sequence.split_rows(tensor, lengths)))


@op("TensorListConcat", "TensorListConcatV2")
def concat(
    handle: Any,
    shape_input: Value | None = None,
    leading_dims: Value | None = None,
    *,
    element_dtype: DType,
    element_shape: TensorShape | None = None,
) -> tuple[Value, Value]:
    source = _as_list(handle, element_dtype)
    given = TensorShape(element_shape) if shape_input is None else _partial_shape(shape_input)
    require(0 not in (given.rank, source.element_shape.rank), "cannot concatenate scalars")
    present = source.items.present()
    trailing = merge_shapes(given[1:], source.element_shape[1:])
    for shape in {item.shape for item in present.values()}:
        trailing = merge_shapes(trailing, shape[1:])
    row = source.zeros(trailing)
    if not source.items.length:
        return p.zeros((0, *row.shape), row.dtype), p.zeros((0,), np.int64)

    def unset(index: int) -> Value:
        """Zeros, with as many rows as the list's shape, its other items or `leading_dims` say."""
        count = source.element_shape[0]
        if count is None and leading_dims is not None and index < leading_dims.size:
            count = static_ints(leading_dims, "leading_dims")[index]
        if count is None and len(counts) == 1:
            (count,) = counts
        if count is None or count < 0:
            raise InvalidArgumentError.of(f"element {index} is not set, and has no known length")
        return p.zeros((count, *row.shape), row.dtype)

    counts = {item.shape[0] for item in present.values() if item.ndim}
    pieces = (present[i] if i in present else unset(i) for i in range(source.items.length))
    return sequence.concat_rows(sequence.tensors(pieces))


@op("TensorListConcatLists")
def concat_lists(first: Any, second: Any, *, element_dtype: DType) -> TensorList:
    head, tail = _as_list(first, element_dtype), _as_list(second, element_dtype)
    require(head.element_shape == tail.element_shape, "the lists' element shapes differ")
    moved = {head.items.length + index: item for index, item in tail.items.present().items()}
    return head.holding(head.items.resized(head.items.length + tail.items.length).updated(moved))
