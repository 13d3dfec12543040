"""Runs a plan, compiling each segment the first time that it meets its input shapes."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess.errors import InternalError, InvalidArgumentError, OpError, ResourceExhaustedError
from gpusess.locks import fork_safe_lock
from gpusess.primitives import Value
from gpusess.runtime.iteration import Iteration, IterationTrace
from gpusess.runtime.nodes import Kind, Manner
from gpusess.runtime.plan import DEAD, MIN_FLEXIBLE_OPS, Plan
from gpusess.runtime.script import Script, write_script
from gpusess.runtime.segment import Segment
from gpusess.runtime.shortcut import Shortcut, find_shortcut, no_shortcut
from gpusess.runtime.stepper import step_once
from gpusess.runtime.tracer import Trace
from gpusess.runtime.variants import Variants
from gpusess.runtime.walker import array_of, owned_copy, to_host

# A loop that meets more shapes than this in one run goes op by op through the others. The count
# is by run, not by what is compiled already, so that the same feeds always give the same bits.
MAX_PROGRAMS_PER_LOOP_SEGMENT = 32

# Flexible ops get a program at once for their first few shapes. For other shapes they get one when
# scripts have spent about as long on them as a trace takes.
FLEXIBLE_PROGRAMS_AT_ONCE = 2
MISSES_FOR_A_PROGRAM = 64
_MOST_MISSES_COUNTED = 1024

# How often a loop's Switch has been passed when whole iterations are tried. At first its slots hold
# constants, and a loop that keeps failing the attempt is not one for them.
_PASSES_TO_REPEAT_AT = range(2, 6)

type Observer = Callable[[int, list[Any]], None]


class Executor:
    """Many threads may run it at once. A run that finds its programs compiled takes no lock,
    unless it changes a resource.

    `shortcut(*feeds)` gives what `run` would, or None. It is set once the whole plan has proved to
    be one program, and it checks the feeds itself, so a caller can try it before anything else.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.shortcut: Shortcut = no_shortcut
        self._initial: list[Any] = [plan.constants.get(slot) for slot in range(len(plan.homes))]
        self.segments = Variants[Segment]()
        self._iterations = Variants[Iteration]()
        self._scripts: dict[tuple[int, int], Script] = {}
        self._compiling = fork_safe_lock()
        self._shortcuts: dict[Segment, Shortcut] = {}

    def forget_programs(self) -> None:
        self.segments, self._iterations = Variants(), Variants()
        self._shortcuts, self.shortcut = {}, no_shortcut

    @np.errstate(all="ignore")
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
        used_in_loops: dict[int, set[Segment]] = defaultdict(set)
        passes: dict[int, int] = {}
        try:
            while position < end:
                poll()
                if observe:
                    observe(position, slots)
                instruction = instructions[position]
                if script_end := instruction.script_end:
                    if observe:
                        position = self._run_script(position, position + 1, slots)
                    elif instruction.node.manner is Manner.FLEXIBLE:
                        position = self._run_flexible(position, script_end, slots)
                    else:
                        position = self._run_script(position, script_end, slots)
                elif instruction.is_in_loop:
                    if instruction.kind is Kind.SWITCH and not observe:
                        passes[position] = count = passes.get(position, -1) + 1
                        if count in _PASSES_TO_REPEAT_AT and self._repeat(position, slots, poll):
                            passes[position] = _PASSES_TO_REPEAT_AT.start - 1
                    position = self._run_segment(position, slots, poll, used_in_loops[position])
                else:
                    position = self._run_segment(position, slots, poll, None)
            if observe:
                observe(end, slots)
            return self._results(slots, feeds)
        except MemoryError as error:
            raise ResourceExhaustedError.of(
                f"out of memory in a run for {self.plan.fetch_names}: {error}"
            ) from error

    def _run_script(self, start: int, end: int, slots: list[Any]) -> int:
        script = self._scripts.get((start, end))
        if script is None:
            script = self._scripts[start, end] = write_script(self.plan, range(start, end))
        script(slots)
        return end

    def _run_flexible(self, position: int, end: int, slots: list[Any]) -> int:
        """Whatever a program cannot do, or is not worth compiling for, is left to a script."""
        found = self.segments.find(position, slots)
        if not found and self._deserves_program(position, slots):
            with contextlib.suppress(_TraceFailed):
                found = self._compile(position, slots)
        if found and found[0].end > position and found[0].run(slots, found[1]):
            return found[0].end
        return self._run_script(position, end, slots)

    def _deserves_program(self, position: int, slots: list[Any]) -> bool:
        if self.plan.instructions[position].script_end - position < MIN_FLEXIBLE_OPS:
            return False
        variants = self.segments.by_position.get(position, [])
        if sum(len(variant.compiled) for variant in variants) < FLEXIBLE_PROGRAMS_AT_ONCE:
            return True
        misses, key = variants[0].misses, variants[0].key(slots)
        if len(misses) >= _MOST_MISSES_COUNTED:
            misses.clear()
        misses[key] += 1
        return misses[key] % MISSES_FOR_A_PROGRAM == 0

    def _run_segment(
        self, position: int, slots: list[Any], poll: Callable[[], None], used: set[Segment] | None
    ) -> int:
        """In a loop, `used` has the segments that this run has taken from this position."""
        found = self.segments.find(position, slots)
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
            self.shortcut = self._shortcuts.get(segment, no_shortcut)
        return step_once(self.plan, slots, segment.end) if segment.steps_next else segment.end

    def _repeat(self, position: int, slots: list[Any], poll: Callable[[], None]) -> bool:
        """Run whole iterations, each ending at this Switch again. Gives whether there were any."""
        condition = self.plan.instructions[position].inputs[1]
        holds = slots[condition]
        is_boolean = type(holds) is np.ndarray and holds.dtype == bool and not holds.ndim
        if not (is_boolean and holds and condition in self.plan.varying):
            return False
        try:
            found = self._iterations.find(position, slots)
            iteration, contents = found or self._compile_iteration(position, slots)
        except _TraceFailed:
            return False
        return iteration.repeats and iteration.run(slots, contents, poll)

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
        with self._compiling, self.plan.devices.host.activated():
            if found := self.segments.find(position, slots):
                return found
            traced = self._trace(Trace, position, slots)
            segment = Segment(traced)
            with self.plan.resources.lock:
                if self._follows_variables(traced):
                    if dropped := self.segments.add(traced, segment):
                        self._shortcuts.pop(dropped, None)
                    if position == 0:
                        self._shortcuts[segment] = find_shortcut(self.plan, segment, slots)
            return segment, traced.contents()

    def _compile_iteration(self, position: int, slots: list[Any]) -> tuple[Iteration, list[Any]]:
        with self._compiling, self.plan.devices.host.activated():
            if found := self._iterations.find(position, slots):
                return found
            traced = self._trace(IterationTrace, position, slots)
            iteration = Iteration(traced)
            with self.plan.resources.lock:
                if self._follows_variables(traced):
                    self._iterations.add(traced, iteration)
            return iteration, traced.contents()

    def _trace[T: Trace](self, kind: type[T], position: int, slots: list[Any]) -> T:
        try:
            return kind.of(self.plan, slots, position)
        except OpError:
            raise _TraceFailed from None

    def _follows_variables(self, traced: Trace) -> bool:
        """Have the programs dropped when a variable that the trace took for a constant changes.
        Gives False if one has already: such a program serves this run only."""
        if any(variable.as_constant is not value for variable, value in traced.baked.items()):
            return False
        for variable in traced.baked:
            variable.dependents.add(self)
        return True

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
            array = array_of(self.plan, content) if type(content) is Value else content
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
