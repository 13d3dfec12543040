"""Runs a plan that has proved to be one program, without slots."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess.primitives import Value
from gpusess.runtime.plan import Plan
from gpusess.runtime.segment import Segment, fingerprint, picker
from gpusess.runtime.walker import owned_copy

# From the feeds to the fetches, or to None if the feeds are not those that it was made for.
type Shortcut = Callable[..., Sequence[Any] | None]


def no_shortcut(*feeds: Any) -> None:
    return None


def find_shortcut(plan: Plan, segment: Segment, slots: list[Any]) -> Shortcut:
    """For a segment that starts the plan, given the slots that it was traced with."""
    feeds, program = slots[: plan.feed_count], segment.program
    if (
        program is None
        or segment.end < len(plan.instructions)
        or segment.read_variables
        or segment.assignments
        or not all(type(x) is np.ndarray or _is_resident(x, segment) for x in feeds)
        or not all(type(feeds[index]) is np.ndarray for index in segment.pinned)
    ):
        return no_shortcut
    fetches = [segment.source_of(slot, slots) for slot in plan.fetch_slots]
    if not all(type(x) is int or (type(x) is Value and x.is_constant) for x in fetches):
        return no_shortcut
    resident = [x for x in fetches if type(x) is int and x in segment.resident_outputs]
    if resident and (not plan.keep_on_device or len(set(resident)) < len(resident)):
        return no_shortcut
    attempt = _guarded(segment, feeds)
    is_in_order = fetches == list(range(len(segment.output_shapes)))
    if is_in_order and segment.check is None and all(segment.output_shapes):
        return attempt
    check = None if segment.check is None else -1 - segment.check
    deliveries = [_delivery(x, x in fetches[:i], segment) for i, x in enumerate(fetches)]

    def with_deliveries(*given: Any) -> Sequence[Any] | None:
        outputs = attempt(*given)
        if outputs is None or (check is not None and not outputs[check]):
            return None
        return [deliver(outputs) for deliver in deliveries]

    return with_deliveries


def _is_resident(feed: Any, segment: Segment) -> bool:
    return not segment.device.is_host and segment.device.holds(feed)


def _guarded(segment: Segment, feeds: list[Any]) -> Shortcut:
    """The program's outputs, if the feeds are like these."""
    program = segment.program
    assert program
    arguments = [segment.read_slots[position] for position in segment.arguments]
    if program.try_run and not segment.pinned and arguments == list(range(len(feeds))):
        return program.try_run
    run, count = program.try_run or program.run, len(feeds)
    pick_arguments = picker(arguments)
    pinned = [(index, fingerprint(feeds[index])) for index in segment.pinned]
    unchecked = set(range(count)) - set(arguments if program.try_run else ())
    if any(feeds[index].dtype.hasobject for index in unchecked):  # They may not be bytes yet.
        return no_shortcut
    expected = [(i, type(feeds[i]), feeds[i].dtype, feeds[i].shape) for i in sorted(unchecked)]
    holds = segment.device.holds

    def attempt(*given: Any) -> Sequence[Any] | None:
        if len(given) != count:
            return None
        for index, kind, dtype, shape in expected:
            feed = given[index]
            if type(feed) is not kind or feed.dtype != dtype or feed.shape != shape:
                return None
            if kind is not np.ndarray and not holds(feed):
                return None
        for index, contents in pinned:
            if fingerprint(given[index]) != contents:
                return None
        return run(*pick_arguments(given))

    return attempt


def _delivery(fetch: int | Value, is_repeat: bool, segment: Segment) -> Callable[..., Any]:
    """From the program's outputs to one result, which shares memory with no other."""
    if isinstance(fetch, Value):
        array = fetch.array
        return lambda outputs: owned_copy(array) if array.ndim else array[()]
    if not segment.output_shapes[fetch] and fetch not in segment.resident_outputs:
        return lambda outputs: outputs[fetch][()]
    return lambda outputs: outputs[fetch].copy() if is_repeat else outputs[fetch]
