"""Runs a graph's restore op so that it copies no tensor, and changes all variables or none.

An ordinary run would compile the assignments, and copy each array that the checkpoint was read
into. Here the ops run one at a time, and what they assign waits until all have succeeded.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError
from gpusess.ops import effects
from gpusess.ops.resources import Variable
from gpusess.ops.state.access import SessionVariable
from gpusess.primitives import Array, Shape, Value
from gpusess.runtime.executor import Observer
from gpusess.runtime.plan import Plan
from gpusess.runtime.stepper import Stepper
from gpusess.runtime.walker import owned_copy, to_host


class _Staging(Stepper):
    def __init__(self, plan: Plan, slots: list[Any]) -> None:
        super().__init__(plan, slots)
        self.staged: dict[Variable, Array] = {}

    def read(self, variable: Variable) -> Value:
        if variable in self.staged:
            return p.constant(self.staged[variable])
        return super().read(variable)

    def shape_of(self, variable: Variable) -> Shape | None:
        if variable in self.staged:
            return self.staged[variable].shape
        return super().shape_of(variable)

    def write(self, variable: Variable, value: Value) -> None:
        # Assign checks the shape of a reference variable, but nothing checks that of a resource.
        if (
            isinstance(variable, SessionVariable)
            and not variable.is_ref
            and not variable.declared_shape.is_compatible_with(value.shape)
        ):
            raise InvalidArgumentError.of(
                f"the checkpoint has shape {list(value.shape)} for the variable "
                f"{variable.name!r} of shape {variable.declared_shape}"
            )
        self.staged[variable] = np.asarray(value.array, order="C")


def run_all_or_nothing(
    plan: Plan, feeds: Sequence[Any], poll: Callable[[], None], observe: Observer | None
) -> None:
    """As `Executor.run`, for a plan without fetches."""
    slots: list[Any] = [plan.constants.get(slot) for slot in range(len(plan.homes))]
    slots[: len(feeds)] = [owned_copy(to_host(plan, feed)) for feed in feeds]
    staging = _Staging(plan, slots)
    token = effects.recorder.set(staging)
    try:
        position = 0
        while True:
            poll()
            if observe:
                observe(position, slots)
            if position == len(plan.instructions):
                break
            position = staging.step(position)
    finally:
        effects.recorder.reset(token)
    with plan.resources.lock:
        for variable, array in staging.staged.items():
            variable.assign(array)
