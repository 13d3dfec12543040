"""Runs a plan, compiling each segment the first time that it meets its input shapes."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from gpusess.errors import InternalError, InvalidArgumentError, OpError, ResourceExhaustedError
from gpusess.ops.resources import Variable
from gpusess.primitives import Value
from gpusess.runtime.nodes import Kind
from gpusess.runtime.plan import ALIVE, DEAD, Instruction, Plan
from gpusess.runtime.segment import Segment, describe, fingerprint
from gpusess.runtime.stepper import step_once
from gpusess.runtime.tracer import trace
from gpusess.runtime.walker import call_on_host, owned_copy, raise_for, to_host

MAX_PROGRAMS_PER_SEGMENT = 512
# A loop that meets more shapes than this in one run goes op by op through the others. The count
# is by run, not by what is compiled already, so that the same feeds always give the same bits.
MAX_PROGRAMS_PER_LOOP_SEGMENT = 32

Observer: TypeAlias = Callable[[int, list[Any]], None]
Shortcut: TypeAlias = Callable[..., Sequence[Any] | None]


def _no_shortcut(*feeds: Any) -> None:
    return None


@dataclass
class _Variant:
    """The segments from one position that read the same slots and variables."""

    slots: list[int]
    pinned: list[int]
    variables: list[Variable]
    segments: dict[tuple[Any, ...], Segment] = field(default_factory=dict, compare=False)


class Executor:
    """Many threads may run it at once. A run that finds its programs compiled takes no lock,
    unless it changes a resource.

    `shortcut(*feeds)` gives what `run` would, or None. It is set once the whole plan has proved to
    be one program, and it checks the feeds itself, so a caller can try it before anything else.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.shortcut: Shortcut = _no_shortcut
        self._initial: list[Any] = [plan.constants.get(slot) for slot in range(len(plan.homes))]
        self._variants: dict[int, list[_Variant]] = {}
        self._compiling = threading.Lock()
        self._shortcuts: dict[Segment, Shortcut] = {}

    def forget_programs(self) -> None:
        self._variants, self._shortcuts, self.shortcut = {}, {}, _no_shortcut

    def run(
        self, feeds: Sequence[Any], poll: Callable[[], None], observe: Observer | None = None
    ) -> list[Any]:
        """The fetches, as new arrays or as scalars. `poll` may raise to end the run early.

        `observe` is given the position and the slots before each step, and after the last.
        """
        slots = self._initial.copy()
        slots[: len(feeds)] = feeds
        instructions = self.plan.instructions
        position, end = 0, len(instructions)
        used_in_loops: dict[int, set[Segment]] = {}
        try:
            while position < end:
                poll()
                if observe:
                    observe(position, slots)
                instruction = instructions[position]
                if instruction.kind is Kind.HOST:
                    self._run_on_host(instruction, slots)
                    position += 1
                elif instruction.is_in_loop:
                    used = used_in_loops.setdefault(position, set())
                    position = self._run_segment(position, slots, poll, used)
                else:
                    position = self._run_segment(position, slots, poll, None)
            if observe:
                observe(end, slots)
            return self._results(slots, feeds)
        except MemoryError as error:
            raise ResourceExhaustedError.of(f"out of memory: {error}") from error

    def _run_on_host(self, instruction: Instruction, slots: list[Any]) -> None:
        inputs = []
        is_dead = bool(instruction.gates) and any(slots[x] is DEAD for x in instruction.gates)
        for slot in instruction.inputs:
            content = slots[slot]
            if type(content) is Value:
                content = content.array
            elif content is DEAD:
                is_dead = True
            elif type(content) is not np.ndarray:
                content = slots[slot] = to_host(self.plan, content)
            inputs.append(content)
        if is_dead:
            outputs: list[Any] = [DEAD] * len(instruction.outputs)
        else:
            try:
                outputs = [*call_on_host(instruction, inputs), ALIVE]
            except Exception as error:
                raise_for(instruction, inputs, error)
        for slot in instruction.spent:
            slots[slot] = None
        for slot, content in zip(instruction.outputs, outputs, strict=False):
            slots[slot] = content

    def _key(self, variant: _Variant, slots: list[Any], contents: list[Any]) -> tuple[Any, ...]:
        key = [x.shape if type(x) is np.ndarray else describe(x) for x in contents]
        if variant.pinned:
            key += fingerprint([to_host(self.plan, slots[slot]) for slot in variant.pinned])
        return tuple(key)

    def _find(self, position: int, slots: list[Any]) -> tuple[Segment, list[Any]] | None:
        for variant in self._variants.get(position, ()):
            contents = [slots[slot] for slot in variant.slots]
            if variant.variables:
                contents += [variable.array for variable in variant.variables]
            segment = variant.segments.get(self._key(variant, slots, contents))
            if segment:
                return segment, contents
        return None

    def _run_segment(
        self, position: int, slots: list[Any], poll: Callable[[], None], used: set[Segment] | None
    ) -> int:
        """In a loop, `used` has the segments that this run has taken from this position."""
        found = self._find(position, slots)
        if used and len(used) >= MAX_PROGRAMS_PER_LOOP_SEGMENT and not (found and found[0] in used):
            return self._step_through_iteration(position, slots)
        try:
            segment, contents = found or self._compile(position, slots)
        except _TraceFailed:
            return self._step_to_failure(position, slots, poll)
        if used is not None:
            used.add(segment)
        if segment.assignments:
            with self.plan.resources.lock:
                seen = contents[len(segment.read_slots) :]
                if any(v.array is not x for v, x in zip(segment.read_variables, seen, strict=True)):
                    return position  # Another thread assigned first, so start over from its values.
                passed = segment.run(slots, contents)
        else:
            passed = segment.run(slots, contents)
        if not passed:
            return self._step_to_failure(position, slots, poll)
        if position == 0:
            self.shortcut = self._shortcuts.get(segment, _no_shortcut)
        return step_once(self.plan, slots, segment.end) if segment.steps_next else segment.end

    def _step_through_iteration(self, position: int, slots: list[Any]) -> int:
        while self.plan.instructions[position].kind is not Kind.LOOP_END:
            position = step_once(self.plan, slots, position)
        return step_once(self.plan, slots, position)

    def _step_to_failure(self, position: int, slots: list[Any], poll: Callable[[], None]) -> int:
        """Redo a segment op by op, so that the first op to fail raises, after the effects of those
        before it."""
        while position < len(self.plan.instructions):
            poll()
            position = step_once(self.plan, slots, position)
        return position

    def _compile(self, position: int, slots: list[Any]) -> tuple[Segment, list[Any]]:
        with self._compiling:
            if found := self._find(position, slots):
                return found
            try:
                traced = trace(self.plan, slots, position)
            except OpError:
                raise _TraceFailed from None
            segment = Segment(traced)
            contents = [slots[slot] for slot in segment.read_slots]
            contents += traced.read_variables.values()
            variant = _Variant(segment.read_slots, sorted(traced.pinned), segment.read_variables)
            key = self._key(variant, slots, contents)
            with self.plan.resources.lock:
                # A program that holds a value assigned over in the meantime serves this run only.
                if all(variable.as_constant is value for variable, value in traced.baked.items()):
                    for variable in traced.baked:
                        variable.dependents.add(self)
                    self._remember(position, variant, key, segment)
                    if position == 0 and (shortcut := self._shortcut(variant, segment, contents)):
                        self._shortcuts[segment] = shortcut
            return segment, contents

    def _remember(
        self, position: int, variant: _Variant, key: tuple[Any, ...], segment: Segment
    ) -> None:
        variants = self._variants.setdefault(position, [])
        if variant not in variants:
            variants.append(variant)
        segments = variants[variants.index(variant)].segments
        if len(segments) >= MAX_PROGRAMS_PER_SEGMENT:
            self._shortcuts.pop(segments.pop(next(iter(segments))), None)
        segments[key] = segment

    def _shortcut(self, variant: _Variant, segment: Segment, feeds: list[Any]) -> Shortcut | None:
        """If the program's inputs are the feeds and its outputs the fetches, it is all there is."""
        plan, program = self.plan, segment.program
        stored = dict(segment.stores)
        fetch_count = len(plan.fetch_slots)
        if (
            program is None
            or segment.end < len(plan.instructions)
            or variant.pinned
            or variant.variables
            or segment.assignments
            or (plan.keep_on_device and not segment.device.is_host)
            or not all(type(feed) is np.ndarray for feed in feeds)
            or not segment.read_slots == segment.arguments == list(range(plan.feed_count))
            or [stored.get(slot) for slot in plan.fetch_slots]
            != list(range(-1, -1 - fetch_count, -1))
        ):
            return None
        expected = [(np.ndarray, feed.dtype, feed.shape) for feed in feeds]

        def try_in_python(*given: Any) -> Sequence[Any] | None:
            found = [(type(x), x.dtype, x.shape) if type(x) is np.ndarray else None for x in given]
            return program.run(*given) if found == expected else None

        attempt = program.try_run or try_in_python
        check = None if segment.check is None else -1 - segment.check
        if check is None and all(segment.output_shapes):
            return attempt

        def with_scalars_and_check(*given: Any) -> Sequence[Any] | None:
            outputs = attempt(*given)
            if outputs is None or (check is not None and not outputs[check]):
                return None
            return [x if x.ndim else x[()] for x in outputs[:fetch_count]]

        return with_scalars_and_check

    def _results(self, slots: list[Any], feeds: Sequence[Any]) -> list[Any]:
        results: list[Any] = []
        shared = {id(feed) for feed in feeds}
        for slot, name in zip(self.plan.fetch_slots, self.plan.fetch_names, strict=True):
            content = slots[slot]
            holder = self.plan.devices.holder(content) if self.plan.keep_on_device else None
            if holder and not holder.is_host:
                if id(content) in shared or self.plan.uses_resources:  # It may be a variable's.
                    with holder.activated():
                        content = content.copy()
                shared.add(id(content))
                results.append(content)
                continue
            content = to_host(self.plan, content)
            array = content.array if type(content) is Value else content
            if array is DEAD:
                raise InvalidArgumentError.of(
                    f"Retval[{len(results)}] does not have value: {name!r} is in a branch not taken"
                )
            if not isinstance(array, np.ndarray):
                raise InternalError.of(f"{name!r} is a handle, and has no array to fetch")
            if not array.ndim:
                array = array[()]
            elif id(array) in shared or not (array.flags.owndata and array.flags.writeable):
                array = owned_copy(array)  # Constants and variables are read-only.
            shared.add(id(array))
            results.append(array)
        return results


class _TraceFailed(Exception):
    """An op refused its inputs."""
