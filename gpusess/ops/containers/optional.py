"""Optionals, in which the branches of an If hand their intermediates to its gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpusess import dtypes
from gpusess import primitives as p
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.ops.arguments import require
from gpusess.ops.containers.items import Item, add, require_fits, zeros_like
from gpusess.ops.registry import op
from gpusess.ops.resources import Composite
from gpusess.primitives import Value
from gpusess.tensor_shape import TensorShape


@dataclass(frozen=True, eq=False)
class Optional(Composite):
    components: tuple[Any, ...] = ()  # Empty if it has no value.

    def map(self, convert: Callable[[Any], Any]) -> Optional:
        return Optional(tuple(map(convert, self.components)))

    def zeros_like(self) -> Optional:
        return self.map(zeros_like)

    def __add__(self, other: Any) -> Optional:
        theirs = _components(other)
        require(len(self.components) == len(theirs), "cannot add optionals of different sizes")
        return Optional(tuple(map(add, self.components, theirs)))


def _components(optional: Any) -> tuple[Any, ...]:
    if not isinstance(optional, Optional):
        raise InvalidArgumentError.of(f"the input is a {type(optional).__name__}, not an optional")
    return optional.components


@op("OptionalNone", anywhere=True)
def none() -> Optional:
    return Optional()


@op("OptionalFromValue")
def from_value(components: list[Item]) -> Optional:
    return Optional(tuple(components))


@op("OptionalHasValue")
def has_value(optional: Any) -> Value:
    return p.constant(bool(_components(optional)))


@op("OptionalGetValue")
def get_value(
    optional: Any, *, output_types: list[DType], output_shapes: list[TensorShape]
) -> list[Item]:
    components = _components(optional)
    require(components, "the optional has no value")
    require(
        len(components) == len(output_types) == len(output_shapes),
        f"the optional has {len(components)} components, not {len(output_types)}",
    )
    for item, dtype, shape in zip(components, output_types, output_shapes, strict=True):
        if isinstance(item, Value):
            require(item.dtype == dtype.storage, f"a component is {item.dtype}, not {dtype.name}")
            require_fits(shape, item.shape)
    return list(components)


@op("FakeParam", anywhere=True)
def fake_param(*, dtype: DType, shape: TensorShape) -> Item:
    """What one branch gives in place of an intermediate that only the other has."""
    if dtype is dtypes.variant or dtype is dtypes.resource:
        return Optional()
    return p.zeros([size or 0 for size in shape.dims or ()], dtype.storage)
