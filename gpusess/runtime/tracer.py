"""Traces a segment: as many instructions as can go into one program, from a given position.

Shape arithmetic, branches on known predicates and loops with known trip counts all happen here,
and leave nothing in the program. The trace stops before a host op, an op on another device, or an
op that needs the contents of something that the segment computes.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from gpusess import primitives as p
from gpusess.backend import Device
from gpusess.ops import effects
from gpusess.ops.resources import Composite, Resource, Variable
from gpusess.primitives import Shape
from gpusess.primitives.value import SMALL, NeedsConcrete, Value, depends_on, parameter
from gpusess.runtime.nodes import Kind, Manner
from gpusess.runtime.plan import DEAD, Instruction, Plan
from gpusess.runtime.stepper import uninitialized
from gpusess.runtime.walker import Refused, Walker, to_host

# Loops are unrolled until this many ops have been traced in them, which bounds the time of a trace.
MAX_UNROLLED_OPS = 20_000
# Nothing interrupts a program. So they also stop at this many multiply-adds, a few seconds' worth.
MAX_UNROLLED_WORK = 2e11
_SPEED_OF_ACCELERATORS = 100
_WORK_PER_ELEMENT = 25  # Of an op that memory bounds.
_PRODUCTS = ("MatMul", "Conv", "Einsum")


@dataclass(frozen=True)
class Opaque:
    """What an earlier step left in a slot. Passing it on ties the segment to its type alone."""

    slot: int


class Trace(Walker):
    """The attributes say what the segment depends on, and what it does."""

    def __init__(self, plan: Plan, slots: list[Any], start: int) -> None:
        super().__init__(plan, slots)
        self.start = self.end = start
        self.device: Device | None = None
        self.steps_next = False  # Whether the instruction at `end` has to be run by the stepper.
        # A trace of flexible ops takes no others, so that a script can stand in for it.
        first = plan.instructions[start]
        self.is_flexible = bool(first.script_end) and first.node.manner is Manner.FLEXIBLE
        self.limit = first.script_end if self.is_flexible else len(plan.instructions)
        self.read_slots: set[int] = set()
        self.inspected: dict[int, Any] = {}  # What stands for each read slot that an op was given.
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
        self._unrolled_work = 0.0

    @classmethod
    def of(cls, plan: Plan, slots: list[Any], start: int) -> Self:
        while True:
            attempt = cls(plan, slots, start)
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

    def contents(self) -> list[Any]:
        """Of the slots and variables that were read."""
        given = (self.slots[slot] for slot in sorted(self.read_slots))
        return [*given, *self.read_variables.values()]

    def run(self) -> None:
        instructions = self.plan.instructions
        while self.end < self.limit and not self.steps_next:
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
                if instruction.is_in_loop:
                    self._unrolled_work += self._work_of(instruction)
            elif instruction.kind is Kind.LOOP_END:
                self._unrolled += 1  # Even a loop without ops must come to a stop.
                if self._unrolled > MAX_UNROLLED_OPS or self._unrolled_work > MAX_UNROLLED_WORK:
                    return

    def _work_of(self, instruction: Instruction) -> float:
        """A rough count. For a product of matrices, the root of the product of their sizes."""
        results = [self.written_slots[slot] for slot in instruction.outputs]
        work = float(sum(x.size for x in results if type(x) is Value))
        if any(word in instruction.node.type for word in _PRODUCTS):
            operands = [self.load(slot) for slot in instruction.inputs]
            seen = [self.inspected.get(x.slot) if type(x) is Opaque else x for x in operands]
            work = math.sqrt(work * math.prod(x.size for x in seen if type(x) is Value))
        elif instruction.node.lowering and not instruction.node.lowering.anywhere:
            work *= _WORK_PER_ELEMENT
        else:
            return 0
        return work if self.device is None or self.device.is_host else work / _SPEED_OF_ACCELERATORS

    def _note_origins(self, instruction: Instruction) -> None:
        for slot in instruction.outputs:
            output = self.written_slots[slot]
            if type(output) is Value and not output.is_constant:
                self.origins.setdefault(output, instruction.node.name)

    def _pin(self, instruction: Instruction, needed: Value) -> bool:
        """Take as known the instruction's inputs that a value comes from, if they are small inputs
        of the segment. The segment then serves only those contents."""
        loaded = [self.load(slot) for slot in instruction.inputs]
        seen = [self.inspected.get(x.slot) if type(x) is Opaque else x for x in loaded]
        inputs = {x for x in seen if type(x) is Value and not (x.is_constant or x in self._known)}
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
            return self.written_slots[slot]
        if slot in self.plan.constants:
            return self.plan.constants[slot]
        self.read_slots.add(slot)
        return DEAD if self.slots[slot] is DEAD else Opaque(slot)

    def inspect(self, content: Any) -> Any:
        if type(content) is Opaque:
            slot, content = content.slot, self.slots[content.slot]
            if slot not in self.inspected:
                is_known = isinstance(content, (Value, Resource))
                self.inspected[slot] = content if is_known else self._parameter(content, slot)
            content = self.inspected[slot]
        return (
            self._known.get(content, content) if self._known and type(content) is Value else content
        )

    def _parameter(self, array: Any, source: int | Variable) -> Value:
        if array.size == 0:
            return p.constant(np.empty(array.shape, array.dtype))
        value = parameter(array.shape, array.dtype)
        self.sources[value] = source
        return value

    def outputs(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        """Much of a graph works on weights alone, and comes out the same for every batch size."""
        if instruction.kind is not Kind.OP or not all(map(_is_constant, inputs)):
            return super().outputs(instruction, inputs)
        folded = instruction.last_folded
        if folded and all(map(operator.is_, inputs, folded[0])):
            self._unrolled += instruction.is_in_loop
            return folded[1]
        outputs = super().outputs(instruction, inputs)
        if not instruction.is_stateful and all(map(_is_constant, outputs)):
            instruction.last_folded = inputs, outputs
        return outputs

    def store(self, slot: int, content: Any) -> None:
        self.written_slots[slot] = content

    def admit(self, instruction: Instruction, inputs: list[Any]) -> list[Any]:
        node = instruction.node
        if instruction.is_scripted and not self.is_flexible and self._computes(instruction, inputs):
            raise Refused
        if any(type(x) is Opaque and isinstance(self.slots[x.slot], Composite) for x in inputs):
            self.steps_next = not instruction.script_end
            raise Refused
        inputs = list(map(self.inspect, inputs))
        if node.lowering and not node.lowering.anywhere and self._computes(instruction, inputs):
            if self.device not in (None, node.device):
                raise Refused
            self.device = node.device
        self._unrolled += instruction.is_in_loop
        return inputs

    def _computes(self, instruction: Instruction, inputs: list[Any]) -> bool:
        """Whether an op's outputs may be anything but constants."""
        return instruction.is_stateful or any(
            type(self.slots[x.slot]) is not Value
            if type(x) is Opaque
            else type(x) is Value and not x.is_constant
            for x in inputs
        )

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


def _is_constant(content: Any) -> bool:
    return type(content) is Value and content.is_constant


def _picks_by_position(instruction: Instruction) -> bool:
    """Whether the contents that an op needs say where to look, and so seldom change a shape."""
    return any(
        word in instruction.node.type for word in ("StridedSlice", "TensorArray", "TensorList")
    )
