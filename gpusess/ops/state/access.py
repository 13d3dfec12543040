"""Reads and writes through a handle, whichever kind of variable it stands for."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from gpusess.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext
from gpusess.ops.resources import Composite, Variable
from gpusess.primitives import Dtype, Shape, Value
from gpusess.tensor_shape import TensorShape


class SessionVariable(Variable):
    """A variable that lasts as long as its session, with what its node says of it."""

    def __init__(self, name: str, dtype: Dtype, declared_shape: TensorShape, is_ref: bool) -> None:
        super().__init__(name, dtype)
        self.declared_shape = declared_shape
        self.is_ref = is_ref


@dataclass(eq=False)
class RunVariable(Composite):
    """A temporary or anonymous variable. Each run has its own, and it compiles to nothing."""

    name: str
    dtype: Dtype
    declared_shape: TensorShape
    is_ref: bool
    value: Value | None = None

    def map(self, convert: Callable[[Any], Any]) -> Self:
        return replace(self, value=None if self.value is None else convert(self.value))


Handle = SessionVariable | RunVariable


def _require_variable(given: Any) -> None:
    """A graph may pass a table's handle, or a reference that was fed or frozen."""
    if not isinstance(given, Handle):
        found = "plain tensor" if isinstance(given, Value) else type(given).__name__
        raise InvalidArgumentError.of(f"expected a variable, got a {found}")


def shape_of(handle: Handle) -> Shape | None:
    """The shape of the present value, or None if the variable is uninitialized."""
    _require_variable(handle)
    if isinstance(handle, RunVariable):
        return None if handle.value is None else handle.value.shape
    return effects.shape_of(handle)


def read(handle: Handle) -> Value:
    _require_variable(handle)
    if not isinstance(handle, RunVariable):
        return effects.read(handle)
    if handle.value is None:
        raise FailedPreconditionError.of(f"Attempting to use uninitialized value {handle.name}")
    return handle.value


def look_up(handle: Handle) -> Value:
    """`read` for all ops but the plain read, to which an unassigned resource does not exist."""
    try:
        return read(handle)
    except FailedPreconditionError:
        if handle.is_ref:
            raise
        raise NotFoundError.of(
            f"the variable {handle.name!r} does not exist: it was never initialized, or destroyed"
        ) from None


def require_dtype(handle: Handle, dtype: Dtype) -> None:
    _require_variable(handle)
    require(
        handle.dtype == dtype, f"the variable {handle.name!r} holds {handle.dtype}, not {dtype}"
    )


def write(handle: Handle, value: Value) -> None:
    require_dtype(handle, value.dtype)
    if isinstance(handle, RunVariable):
        handle.value = value
    else:
        effects.write(handle, value)


def result(handle: Handle, node: NodeContext) -> Handle | None:
    """What an update gives: its reference form passes the variable on, its resource form not."""
    return handle if node.output_dtypes else None
