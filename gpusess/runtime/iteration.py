"""Runs a loop that cannot be unrolled with one call of one program for each iteration.

The trace goes once round the loop, from the Switch that tests its condition back to that Switch.
Items of lists are taken before the program and stored after it. The program's outputs have the
shapes of its inputs, so they go straight back in, with no look at the plan.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gpusess import primitives as p
from gpusess.compiler.function import Function
from gpusess.ops.resources import Composite, Resource
from gpusess.primitives.value import Value, depends_on, held, parameter
from gpusess.runtime.plan import Dead, Instruction, Plan
from gpusess.runtime.segment import describe, picker
from gpusess.runtime.tracer import Opaque, Trace
from gpusess.runtime.walker import Refused, raise_for

# The executor then looks at the variables again, which another thread may have assigned.
MOST_ITERATIONS_AT_A_TIME = 1024

_READS = ("TensorArrayRead", "TensorListGetItem")
_WRITES = ("TensorArrayWrite", "TensorListSetItem", "TensorListPushBack")
_FLOW = p.constant(0, np.float32)


@dataclass(eq=False)
class _Change:
    """An op that runs after the program. In a slot, it stands for the list that the op gives."""

    instruction: Instruction
    inputs: list[Any]


class _Read(NamedTuple):
    container: int  # A slot.
    at: Value
    item: Value


class IterationTrace(Trace):
    def __init__(self, plan: Plan, slots: list[Any], start: int) -> None:
        super().__init__(plan, slots, start)
        self.condition = plan.instructions[start].inputs[1]
        self.reads: list[_Read] = []
        self.changes: list[_Change] = []
        self.is_whole = False

    def step(self, position: int) -> int:
        following = super().step(position)
        self.is_whole = following == self.start
        if self.is_whole or following > self.plan.varying[self.condition].end:
            self.limit = 0
        return following

    def admit(self, instruction: Instruction, inputs: list[Any]) -> list[Any]:
        if any(type(x) is _Change for x in inputs):
            raise Refused
        return super().admit(instruction, inputs)

    def outputs(self, instruction: Instruction, inputs: list[Any]) -> Sequence[Any]:
        op_type = instruction.node.type
        if not op_type.startswith(_READS + _WRITES) or not self._is_outer_container(inputs[0]):
            return super().outputs(instruction, inputs)
        if any(map(self._is_outer_container, inputs[1:])):
            raise Refused
        container, *tensors = inputs[0], *map(self.inspect, inputs[1:])
        if not all(type(x) is Value for x in tensors):
            raise Refused
        is_read, is_list = op_type.startswith(_READS), op_type.startswith("TensorList")
        item = self._read(container, tensors[0], instruction) if is_read else None
        if is_read and is_list:
            return [item]
        # A TensorArray changes in place, even by a read, and its flow only puts its ops in order.
        if not is_list:
            tensors[-1] = _FLOW
        change = _Change(instruction, [container, *tensors])
        self.changes.append(change)
        return [change if is_list else item if is_read else inputs[-1]]

    def _is_outer_container(self, content: Any) -> bool:
        is_given = type(content) is Opaque and isinstance(self.slots[content.slot], Composite)
        return is_given or type(content) is _Change

    def _read(self, container: Opaque | _Change, index: Value, instruction: Instruction) -> Value:
        is_known_early = index.is_constant or index in self.sources
        if isinstance(container, _Change) or not is_known_early or index.ndim:
            raise Refused
        shape = self.inspected.setdefault(container.slot, self.slots[container.slot]).item_shape()
        if shape is None or 0 in shape or instruction.node.dtypes[0].is_handle:
            raise Refused
        item = parameter(shape, instruction.node.dtypes[0].storage)
        self.reads.append(_Read(container.slot, index, item))
        return item

    def run(self) -> None:
        super().run()
        for slot in self.read_slots:  # What is only passed on must keep its shape too.
            if isinstance(self.slots[slot], (np.ndarray, Value, Resource)):
                self.inspect(Opaque(slot))

    def kept(self) -> dict[int, Any]:
        """What the iteration leaves in the slots that are read again."""
        return {
            slot: content
            for slot, content in self.written_slots.items()
            if slot in self.read_slots or self.plan.is_live(slot, self.start)
        }

    def repeats(self) -> bool:
        """Whether the next iteration would give the same trace, as long as the condition holds."""
        given = [*(self.slots[slot] for slot in self.read_slots), *self.read_variables.values()]
        return (
            self.is_whole
            and not self.written_variables
            and (self.device is None or self.device.is_host)
            and all(isinstance(x, (np.ndarray, Value, Resource, Composite, Dead)) for x in given)
            and self.pinned & self.written_slots.keys() == {self.condition}
            and all(self._keeps_its_form(*pair) for pair in self.kept().items())
        )

    def _keeps_its_form(self, slot: int, content: Any) -> bool:
        if slot not in self.read_slots:
            return not isinstance(content, Composite)
        before = self.slots[slot]
        after = self.slots[content.slot] if type(content) is Opaque else content
        if isinstance(before, Composite):  # Each item that is read has its shape checked anyway.
            return self._is_outer_container(content)
        if type(before) is np.ndarray and type(after) is Value:
            return bool(before.shape == after.shape)
        return type(before) is type(after) and bool(describe(before) == describe(after))


class Iteration:
    """A run keeps its contents in a list of cells: those of the slots and variables that the trace
    read, then `_fixed`, which has room for items and lists too, then the program's outputs.
    """

    def __init__(self, trace: IterationTrace) -> None:
        self.repeats = trace.repeats()
        if not self.repeats:
            return
        wiring = _Wiring(trace)
        self._reads = [
            (wiring.given[x.container], wiring.array(x.at), wiring.cell(x.item), x.item)
            for x in trace.reads
        ]
        self._changes = [
            (x.instruction, [*map(wiring.operand, x.inputs)], wiring.cell(x)) for x in trace.changes
        ]
        stored = {slot: wiring.stored(slot, content) for slot, content in trace.kept().items()}
        self._stored_slots, self._pick_stored = list(stored), picker(list(stored.values()))
        self._pick_next = picker([stored.get(slot, wiring.given[slot]) for slot in wiring.slots])
        self._condition = wiring.given[trace.condition]
        self._check = wiring.array(functools.reduce(operator.and_, trace.checks, p.constant(True)))

        outputs = tuple(reversed(wiring.outputs))
        candidates = [*trace.sources, *(read.item for read in trace.reads)]
        parameters = tuple(sorted(depends_on(outputs, set(candidates)), key=wiring.array))
        self._pick_arguments = picker([*map(wiring.array, parameters)])
        self._fixed = wiring.fixed
        self._program: Callable[..., tuple[Any, ...]] = lambda: ()
        if outputs:
            on_host = (True,) * len(parameters), (True,) * len(outputs)
            function = Function(parameters, outputs, *on_host, trace.origins)
            self._program = (trace.device or trace.plan.devices.host).compile(function).run

    def run(self, slots: list[Any], contents: list[Any], poll: Callable[[], None]) -> bool:
        """Gives whether any iteration ran. One that meets something unusual has no effect, and is
        left to the executor."""
        cells, stored = contents + self._fixed, None
        first_output = len(cells)
        for _ in range(MOST_ITERATIONS_AT_A_TIME):
            if self._reads and not self._take_items(cells):
                break
            cells[first_output:] = self._program(*self._pick_arguments(cells))
            if not cells[self._check]:
                break
            for instruction, operands, result in self._changes:
                inputs = [held(cells[i]) if is_array else cells[i] for i, is_array in operands]
                try:
                    function, keywords, _ = instruction.call
                    cells[result] = function(*inputs, **keywords)
                except Exception as error:
                    raise_for(instruction, error)
            stored, following = self._pick_stored(cells), self._pick_next(cells)
            cells[: len(following)] = following
            if not cells[self._condition]:
                break
            poll()
        for slot, content in zip(self._stored_slots, stored or (), strict=False):
            slots[slot] = content
        return stored is not None

    def _take_items(self, cells: list[Any]) -> bool:
        for container, index, cell, expected in self._reads:
            item = cells[container].peek(int(cells[index]))
            if item is None or item.shape != expected.shape or item.dtype != expected.dtype:
                return False
            cells[cell] = item
        return True


class _Wiring:
    """Finds a cell for each thing. The program's outputs count back from the end."""

    def __init__(self, trace: IterationTrace) -> None:
        self._trace = trace
        self.slots = sorted(trace.read_slots)
        self.given = {x: i for i, x in enumerate([*self.slots, *trace.read_variables])}
        self.fixed: list[Any] = []
        self.outputs: dict[Value, int] = {}
        self._cells: dict[Any, int] = {x: self.given[at] for x, at in trace.sources.items()}
        for thing in (*(read.item for read in trace.reads), *trace.changes):
            self._cells[thing] = self._fix(None)

    def _fix(self, content: Any) -> int:
        self.fixed.append(content)
        return len(self.given) + len(self.fixed) - 1

    def cell(self, content: Any) -> int:
        if type(content) is Opaque:
            return self.given[content.slot]
        if content in self._cells:
            return self._cells[content]
        if type(content) is Value and not content.is_constant:
            return self.outputs.setdefault(content, -1 - len(self.outputs))
        return self._fix(content)

    def array(self, value: Value) -> int:
        return self._fix(value.array) if value.is_constant else self.cell(value)

    def operand(self, content: Any) -> tuple[int, bool]:
        """The cell, and whether it holds an array."""
        return self.cell(content), type(content) is Value and not content.is_constant

    def stored(self, slot: int, content: Any) -> int:
        """A slot that held an array must not come to hold a constant."""
        if type(content) is Opaque and type(self._trace.slots[content.slot]) is Value:
            content = self._trace.slots[content.slot]
        is_array = type(self._trace.slots[slot]) is np.ndarray and slot in self.given
        return self.array(content) if is_array and type(content) is Value else self.cell(content)
