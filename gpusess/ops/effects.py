"""What an op can do besides computing its outputs: check its data, and use variables.

Effects happen in the order of the calls, in compiled programs too.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Protocol

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError, OpError
from gpusess.ops.resources import Variable
from gpusess.primitives import Shape, Value


class Recorder(Protocol):
    """The runtime's side of this module."""

    def defer_check(self, holds: Value) -> None: ...
    def read(self, variable: Variable) -> Value: ...
    def shape_of(self, variable: Variable) -> Shape | None: ...
    def write(self, variable: Variable, value: Value) -> None: ...


recorder: ContextVar[Recorder] = ContextVar("recorder")


def check(
    condition: Value,
    message: str | Callable[[], str],
    error: type[OpError] = InvalidArgumentError,
) -> None:
    """Fail the run unless every element of the condition is true.

    A compiled program only finds out that some check failed. The runtime then runs the ops again
    one at a time, so a callable message can read the `.array` of any Value.
    """
    holds = p.reduce("min", condition)
    if not holds.is_constant:
        recorder.get().defer_check(holds)
    elif not holds.array:
        raise error.of(message if isinstance(message, str) else message())


def read(variable: Variable) -> Value:
    """The variable's present value, or FailedPreconditionError if it has none."""
    return recorder.get().read(variable)


def shape_of(variable: Variable) -> Shape | None:
    """The shape of the variable's present value, or None if it has none."""
    return recorder.get().shape_of(variable)


def write(variable: Variable, value: Value) -> None:
    if value.dtype != variable.dtype:
        raise InvalidArgumentError.of(
            f"cannot assign {value.dtype} to the {variable.dtype} variable {variable.name!r}"
        )
    recorder.get().write(variable, value)
