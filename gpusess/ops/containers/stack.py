"""Stacks, on which TensorFlow 1's loops leave what their gradients need."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.containers.items import Item
from gpusess.ops.registry import op
from gpusess.ops.resources import Composite
from gpusess.primitives import Value


@dataclass(eq=False)
class Stack(Composite):
    element_dtype: DType
    capacity: int  # Negative for no limit.
    items: list[Item] = field(default_factory=list)
    is_closed: bool = False

    def map(self, convert: Callable[[Any], Any]) -> Stack:
        return replace(self, items=[convert(item) for item in self.items])


def _opened(handle: Any, dtype: DType) -> Stack:
    if not isinstance(handle, Stack) or handle.element_dtype is not dtype:
        raise InvalidArgumentError.of(f"the handle is not that of a stack of {dtype.name}")
    require(not handle.is_closed, "the stack has already been closed")
    return handle


@op("Stack", "StackV2")
def create(max_size: Value | None = None, *, elem_type: DType) -> Stack:
    if max_size is None:
        return Stack(elem_type, -1)
    require_rank(max_size, 0, "max_size")
    return Stack(elem_type, static_int(max_size, "max_size"))


@op("StackPush", "StackPushV2")
def push(handle: Any, item: Item, *, T: DType) -> Item:
    stack = _opened(handle, T)
    require(len(stack.items) != stack.capacity, f"the stack is full, at {stack.capacity} items")
    stack.items.append(item)
    return item


@op("StackPop", "StackPopV2")
def pop(handle: Any, *, elem_type: DType) -> Item:
    stack = _opened(handle, elem_type)
    require(stack.items, "the stack is empty")
    return stack.items.pop()


@op("StackClose", "StackCloseV2")
def close(handle: Any) -> None:
    if isinstance(handle, Stack):
        handle.is_closed, handle.items = True, []
