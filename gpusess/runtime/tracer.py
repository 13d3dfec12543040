"""Traces a segment: as many instructions as can go into one program, from a given position.

Shape arithmetic, branches on known predicates and loops with known trip counts all happen here,
and leave nothing in the program. The trace stops before a host op, an op on another device, or an
op that needs the contents of something that the segment computes.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.backend import Device
from gpusess.ops import effects
from gpusess.ops.resources import Composite, Resource, Variable
from gpusess.primitives import Shape
from gpusess.primitives.value import SMALL, NeedsConcrete, Value, depends_on, parameter
from gpusess.runtime.nodes import Kind
from gpusess.runtime.plan import DEAD, Instruction, Plan
from gpusess.runtime.stepper import uninitialized
from gpusess.runtime.walker import Refused, Walker, to_host

# Loops are unrolled until this many ops have been traced in them, which bounds the time of a trace.
MAX_UNROLLED_OPS = 20_000


@dataclass(frozen=True)
class Opaque:
    """A Composite from an earlier segment. A trace can pass it on, but not look inside."""

    slot: int


class Trace(Walker):
    """After `run`, the attributes say what the segment depends on, and what it does."""

    def __init__(self, plan: Plan, slots: list[Any], start: int) -> None:
        super().__init__(plan, slots)
        self.start = self.end = start
        self.device: Device | None = None
        self.steps_next = False  # Whether the instruction at `end` has to be run by the stepper.
        self.read_slots: dict[int, Any] = {}
        self.pinned: set[int] = set()  # Read slots whose contents, not just shapes, were used.
        self.read_variables: dict[Variable, Any] = {}  # With the array that each held.
        self.baked: dict[Variable, Value] = {}
        self.sources: dict[Value, int | Variable] = {}  # Where each parameter comes from.
        self.written_slots: dict[int, Any] = {}
        self.written_variables: dict[Variable, Value] = {}
        self.checks: list[Value] = []
        self.origins: dict[Value, str] = {}  # The node that each op's output came from.
        self._writes: list[tuple[Variable, Value]] = []  # In order, to undo an interrupted op's.
        self._parameters: dict[Variable, Value] = {}
        self._known: dict[Value, Value] = {}  # The contents of the pinned parameters.
        self._unrolled = 0

    def run(self) -> None:
        instructions = self.plan.instructions
        while self.end < len(instructions) and not self.steps_next:
            instruction = instructions[self.end]
            checks, writes = len(self.checks), len(self._writes)
            try:
                self.end = self.step(self.end)
            except (Refused, NeedsConcrete) as interruption:
                del self.checks[checks:]
                if len(self._writes) > writes:
                    del self._writes[writes:]
                    self.written_variables = dict(self._writes)
                if isinstance(interruption, NeedsConcrete) and self._pin(
                    instruction, interruption.value
                ):
                    continue
                self.steps_next |= self.end == self.start and not self.written_slots
                return
            if instruction.kind is Kind.OP:
                self._note_origins(instruction)
            elif instruction.kind is Kind.LOOP_END:
                self._unrolled += 1  # Even a loop without ops must come to a stop.
                if self._unrolled > MAX_UNROLLED_OPS:
                    return

    def _note_origins(self, instruction: Instruction) -> None:
        for slot in instruction.outputs:
            output = self.written_slots[slot]
            if type(output) is Value and not output.is_constant:
                self.origins.setdefault(output, instruction.node.name)

    def _pin(self, instruction: Instruction, needed: Value) -> bool:
        """Take as known the instruction's inputs that a value comes from, if they are small inputs
        of the segment. The segment then serves only those contents."""
        inputs = {
            x for x in map(self.load, instruction.inputs) if type(x) is Value and not x.is_constant
        }
        wanted = depends_on([needed], inputs)
        origins = [self.sources.get(x) for x in wanted]
        if not wanted or not all(
            isinstance(origin, int) and x.size <= SMALL
            for x, origin in zip(wanted, origins, strict=True)
        ):
            return False
        if _picks_by_position(instruction) and any(x in self.plan.varying for x in origins):
            self.steps_next = True  # Pinning a loop's counter would take a program per iteration.
            return False
        for value, origin in zip(wanted, origins, strict=True):
            assert isinstance(origin, int)
            self.pinned.add(origin)
            self._known[value] = p.constant(to_host(self.plan, self.slots[origin]))
        return True

    # Walker

    def load(self, slot: int) -> Any:
        if slot in self.written_slots:
            content = self.written_slots[slot]
        elif slot in self.plan.constants:
            return self.plan.constants[slot]
        else:
            if slot not in self.read_slots:
                self.read_slots[slot] = self._stand_in(slot)
            content = self.read_slots[slot]
        return (
            self._known.get(content, content) if self._known and type(content) is Value else content
        )

    def _stand_in(self, slot: int) -> Any:
        content = self.slots[slot]
        if content is DEAD or isinstance(content, Value | Resource):
            return content
        return Opaque(slot) if isinstance(content, Composite) else self._parameter(content, slot)

    def _parameter(self, array: Any, source: int | Variable) -> Value:
        if array.size == 0:
            return p.constant(np.empty(array.shape, array.dtype))
        value = parameter(array.shape, array.dtype)
        self.sources[value] = source
        return value

    def store(self, slot: int, content: Any) -> None:
        self.written_slots[slot] = content

    def admit(self, instruction: Instruction, inputs: Sequence[Any]) -> None:
        node = instruction.node
        if any(type(x) is Opaque for x in inputs):
            self.steps_next = True
            raise Refused
        computes = instruction.is_stateful or any(
            type(x) is Value and not x.is_constant for x in inputs
        )
        if computes and instruction.kind is Kind.HOST:
            raise Refused
        if computes and node.lowering and not node.lowering.anywhere:
            if self.device not in (None, node.device):
                raise Refused
            self.device = node.device
        self._unrolled += instruction.is_in_loop

    # effects.Recorder

    def defer_check(self, holds: Value) -> None:
        self.checks.append(holds)

    def read(self, variable: Variable) -> Value:
        known = self.written_variables.get(variable, self._parameters.get(variable))
        if known is not None:
            return known
        if variable in self.baked:
            return self.baked[variable]
        with self.plan.resources.lock:
            if variable.array is None:
                raise uninitialized(variable)
            if not variable.is_volatile:
                if variable.as_constant is None:
                    variable.as_constant = p.constant(to_host(self.plan, variable.array))
                return self.baked.setdefault(variable, variable.as_constant)
            array = self.read_variables.setdefault(variable, variable.array)
        return self._parameters.setdefault(variable, self._parameter(array, variable))

    def shape_of(self, variable: Variable) -> Shape | None:
        if variable in self.written_variables:
            return self.written_variables[variable].shape
        array = self.read_variables.setdefault(variable, variable.array)
        return None if array is None else tuple(array.shape)

    def write(self, variable: Variable, value: Value) -> None:
        self._writes.append((variable, value))
        self.written_variables[variable] = value


def _picks_by_position(instruction: Instruction) -> bool:
    """Whether the contents that an op needs say where to look, and so seldom change a shape."""
    return any(word in instruction.node.type for word in ("Slice", "TensorArray", "TensorList"))


def trace(plan: Plan, slots: list[Any], start: int) -> Trace:
    while True:
        attempt = Trace(plan, slots, start)
        token = effects.recorder.set(attempt)
        try:
            attempt.run()
        finally:
            effects.recorder.reset(token)
        misjudged = attempt.baked.keys() & attempt.written_variables.keys()
        if not misjudged:
            return attempt
        for variable in misjudged:  # Taken for a constant, and then written to.
            variable.is_volatile = True
