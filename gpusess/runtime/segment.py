"""A compiled segment: a program, and the wiring between it and the slots."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess.backend import Program
from gpusess.compiler.function import Function
from gpusess.ops.resources import Composite, Resource, Variable
from gpusess.primitives.value import Value, depends_on, held
from gpusess.runtime.plan import Dead
from gpusess.runtime.tracer import Opaque, Trace


class Segment:
    """A run gathers its contents in one list: those of the slots and variables that the segment
    reads, then `fixed`, then the program's outputs. The wiring is by positions in that list.
    """

    def __init__(self, trace: Trace) -> None:
        plan = trace.plan
        self.end, self.steps_next = trace.end, trace.steps_next
        self.device = trace.device or plan.devices.host
        self.read_slots = sorted(trace.read_slots)
        self.read_variables = list(trace.read_variables)
        self.pinned = sorted(trace.pinned)
        self.fixed: list[Any] = []
        holding = [x for x in self.read_slots if type(trace.slots[x]) not in (Value, Dead)]
        self.spent = plan.spent(holding, self.end)

        origins: list[int | Variable] = [*self.read_slots, *self.read_variables]
        given = trace.contents()
        wiring = _Wiring(self, trace, dict(zip(origins, range(len(origins)), strict=True)))
        self.stores = [(slot, wiring.place(x, slot)) for slot, x in _live_outputs(trace).items()]
        self.assignments = [(v, wiring.assigned(x)) for v, x in trace.written_variables.items()]
        self.check = None
        if trace.checks:
            self.check = wiring.output(functools.reduce(operator.and_, trace.checks), on_host=True)

        used = depends_on([value for value, _ in wiring.outputs], trace.sources)
        parameters = sorted(used, key=lambda value: wiring.positions[trace.sources[value]])
        self.arguments = [wiring.positions[trace.sources[value]] for value in parameters]
        self._pick_arguments = picker(self.arguments)
        on_host = [isinstance(given[i], np.ndarray) for i in self.arguments]
        for value, is_on_host in zip(parameters, on_host, strict=True):
            # What a copy brought to this device stays here for the segments to come.
            slot = wiring.copied.get(value)
            if slot is not None and is_on_host:
                self.stores.append((slot, wiring.output(value, on_host=False)))
        # Arrays of a third device, each with its position, that have to be brought over first.
        self.foreign = [
            (i, holder)
            for i, is_on_host in zip(self.arguments, on_host, strict=True)
            if not is_on_host
            and (holder := plan.devices.holder(given[i])) not in (None, self.device)
        ]
        self.templates = wiring.leaves
        self._composites = [i for i, x in enumerate(self.fixed) if isinstance(x, Composite)]
        self.output_shapes = [value.shape for value, _ in wiring.outputs]
        self.resident_outputs = {i for i, (_, is_host) in enumerate(wiring.outputs) if not is_host}
        self.program: Program | None = None
        if wiring.outputs:
            outputs, outputs_on_host = zip(*wiring.outputs, strict=True)
            self.program = self.device.compile(
                Function(tuple(parameters), outputs, tuple(on_host), outputs_on_host, trace.origins)
            )

    def run(self, slots: list[Any], contents: list[Any]) -> bool:
        """Given what `read_slots` and `read_variables` hold. If a check fails, nothing changes."""
        for position, holder in self.foreign:
            assert holder
            contents[position] = self.device.receive(contents[position], holder)
            if position < len(self.read_slots):
                slots[self.read_slots[position]] = contents[position]
        contents += self.fixed
        if self.program:
            contents += reversed(self.program.run(*self._pick_arguments(contents)))
            if self.check is not None and not contents[self.check]:
                return False
        if self.templates is not None:
            self._instantiate(contents, self.templates)
        for slot in self.spent:
            slots[slot] = None
        for slot, position in self.stores:
            slots[slot] = contents[position]
        for variable, position in self.assignments:
            variable.assign(contents[position])
        return True

    def source_of(self, slot: int, slots: list[Any]) -> Any:
        """What a run leaves in a slot: the number of an output of the program, or else the thing
        itself. It is None for something that the segment was given."""
        position = dict(self.stores).get(slot)
        if position is None:
            return slots[slot]
        first_fixed = len(self.read_slots) + len(self.read_variables)
        if position < 0:
            return -1 - position
        return self.fixed[position - first_fixed] if position >= first_fixed else None

    def _instantiate(self, contents: list[Any], leaves: dict[Value, int]) -> None:
        """Replace each traced Composite by a copy that holds this run's arrays."""
        copies: dict[int, Composite] = {}

        def convert(item: Any) -> Any:
            if type(item) is not Value and isinstance(item, Composite):
                if id(item) not in copies:
                    copies[id(item)] = item.map(convert)
                return copies[id(item)]
            return held(contents[leaves[item]]) if type(item) is Value and item in leaves else item

        first = len(self.read_slots) + len(self.read_variables)
        for index in self._composites:
            contents[first + index] = convert(self.fixed[index])


def _live_outputs(trace: Trace) -> dict[int, Any]:
    """The fetches first and in order, so that a program's outputs can be a run's results."""
    slots = [*trace.plan.fetch_slots, *trace.written_slots]
    return {
        slot: trace.written_slots[slot]
        for slot in slots
        if slot in trace.written_slots and trace.plan.is_live(slot, trace.end)
    }


class _Wiring:
    """Finds a position for each thing that a segment gives. Outputs count back from the end."""

    def __init__(
        self, segment: Segment, trace: Trace, positions: dict[int | Variable, int]
    ) -> None:
        self.segment, self.trace, self.positions = segment, trace, positions
        self.outputs: dict[tuple[Value, bool], int] = {}
        self.leaves: dict[Value, int] | None = None
        self.copied: dict[Value, int] = {}
        for slot, content in trace.inspected.items():
            if slot not in trace.written_slots and trace.plan.is_live(slot, trace.end):
                self._note_copy(content, slot)

    def output(self, value: Value, on_host: bool) -> int:
        key = value, on_host or self.segment.device.is_host
        return self.outputs.setdefault(key, -1 - len(self.outputs))

    def _fixed(self, content: Any) -> int:
        self.segment.fixed.append(content)
        return len(self.positions) + len(self.segment.fixed) - 1

    def _note_copy(self, content: Any, slot: int) -> None:
        device = self.segment.device
        if type(content) is Value and self.trace.plan.homes[slot] is device and not device.is_host:
            self.copied[content] = slot

    def assigned(self, value: Value) -> int:
        """Even an input goes through the program: a variable needs an array of its own."""
        return self._fixed(value.array) if value.is_constant else self.output(value, on_host=False)

    def place(self, content: Any, slot: int) -> int:
        plan = self.trace.plan
        if isinstance(content, Opaque):
            self._note_copy(self.trace.inspected.get(content.slot), slot)
            return self.positions[content.slot]
        if isinstance(content, Composite):
            self._collect(content, set())
        if not isinstance(content, Value):
            return self._fixed(content)
        if content.is_constant:
            # Later segments are compiled for each constant that they are given. A loop counter
            # would make that one for each iteration, so it goes on as a plain array.
            loop = plan.varying.get(slot)
            is_counter = loop and loop.start < self.trace.end <= loop.end
            # A script gives arrays, and what follows must not depend on which of the two ran.
            return self._fixed(content.array if is_counter or self.trace.is_flexible else content)
        if content in self.trace.sources:
            self._note_copy(content, slot)
            return self.positions[self.trace.sources[content]]
        return self.output(content, plan.homes[slot].is_host)

    def _collect(self, composite: Composite, seen: set[int]) -> None:
        leaves = self.leaves = self.leaves if self.leaves is not None else {}

        def visit(item: Any) -> Any:
            if isinstance(item, Composite) and id(item) not in seen:
                seen.add(id(item))
                item.map(visit)
            elif isinstance(item, Value) and not item.is_constant:
                source = self.trace.sources.get(item)
                if isinstance(source, int) and type(self.trace.slots[source]) is np.ndarray:
                    leaves[item] = self.positions[source]
                else:
                    leaves[item] = self.output(item, on_host=True)
            return item

        visit(composite)


def picker(positions: Sequence[int]) -> Callable[[Sequence[Any]], Sequence[Any]]:
    """A function that gives the items at the positions, however few they are."""
    if len(positions) > 1:
        return operator.itemgetter(*positions)
    return operator.itemgetter(slice(positions[0], positions[0] + 1) if positions else slice(0))


def describe(content: Any) -> Any:
    """All that a trace can learn of a slot or a variable without pinning it."""
    if type(content) is np.ndarray:
        return content.shape
    if isinstance(content, (Value, Resource)) or not hasattr(content, "shape"):
        return content
    if isinstance(content, Composite):
        return Composite, content.item_shape()
    return content.shape, content.__dlpack_device__()


def fingerprint(content: Any) -> Any:
    """The contents of a pinned slot."""
    if type(content) is not np.ndarray:
        return None
    return tuple(content.flat) if content.dtype.hasobject else content.tobytes()
