"""Runs instructions one at a time with NumPy.

It is for ops that cannot be traced, and for finding out which node of a failed program failed.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.errors import FailedPreconditionError
from gpusess.ops import effects
from gpusess.ops.resources import Variable
from gpusess.primitives import Shape, Value
from gpusess.runtime.plan import Instruction, Plan
from gpusess.runtime.walker import Walker, owned_copy, to_host


def uninitialized(variable: Variable) -> FailedPreconditionError:
    return FailedPreconditionError.of(f"Attempting to use uninitialized value {variable.name}")


class Stepper(Walker):
    """Every Value is a constant, so each op has its results and effects at once."""

    def load(self, slot: int) -> Any:
        content = self.slots[slot] = to_host(self.plan, self.slots[slot])
        # A loop may take a row in each iteration, which must not build the whole each time.
        if type(content) is Value:
            return p.constant(content.array)
        if isinstance(content, np.ndarray):
            content = self.slots[slot] = np.asarray(content, order="C")
            return p.constant(content)
        return content

    def store(self, slot: int, content: Any) -> None:
        self.slots[slot] = content.array if isinstance(content, Value) else content

    def admit(self, instruction: Instruction, inputs: list[Any]) -> list[Any]:
        return inputs

    def inspect(self, content: Any) -> Any:
        return content

    def defer_check(self, holds: Value) -> None:
        raise AssertionError("every value of the stepper is a constant")

    def read(self, variable: Variable) -> Value:
        if variable.array is None:
            raise uninitialized(variable)
        return p.constant(to_host(self.plan, variable.array))

    def shape_of(self, variable: Variable) -> Shape | None:
        return None if variable.array is None else tuple(variable.array.shape)

    def write(self, variable: Variable, value: Value) -> None:
        variable.assign(owned_copy(value.array))


def step_once(plan: Plan, slots: list[Any], position: int) -> int:
    """Run the instruction at a position, and give the position of the next."""
    stepper = Stepper(plan, slots)
    token = effects.recorder.set(stepper)
    try:
        with plan.resources.lock, plan.devices.host.activated():
            return stepper.step(position)
    finally:
        effects.recorder.reset(token)
