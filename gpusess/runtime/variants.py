"""Keeps what was compiled from each position of a plan, by all that its trace depended on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from numpy import ndarray

from gpusess.primitives import Value
from gpusess.runtime.plan import Plan
from gpusess.runtime.segment import describe, fingerprint, picker
from gpusess.runtime.tracer import Trace
from gpusess.runtime.walker import to_host

MAX_PROGRAMS_PER_SEGMENT = 512

type Key = tuple[Any, ...]


class Variant[Compiled]:
    """What was compiled from traces that read the same slots and variables, in the same way."""

    def __init__(self, plan: Plan, traced: Trace) -> None:
        inspected, passed = (
            sorted(traced.inspected),
            sorted(traced.read_slots - {*traced.inspected}),
        )
        self.plan, self.pinned = plan, sorted(traced.pinned)
        self.variables = list(traced.read_variables)
        self.reads = inspected, passed, self.pinned, self.variables
        self.pick_read = picker(sorted(traced.read_slots))
        self._pick_inspected, self._pick_passed = picker(inspected), picker(passed)
        self.compiled: dict[Key, Compiled] = {}
        self.misses: Counter[Key] = Counter()

    def key(self, slots: list[Any], variables: Iterable[Any] = ()) -> Key:
        """`variables` are the arrays that the variables hold."""
        key = [
            x.shape if type(x) is ndarray else x if type(x) is Value else describe(x)
            for x in self._pick_inspected(slots)
        ]
        key += map(type, self._pick_passed(slots))
        if variables:
            key += map(describe, variables)
        for slot in self.pinned:
            key.append(fingerprint(to_host(self.plan, slots[slot])))
        return tuple(key)


class Variants[Compiled]:
    def __init__(self) -> None:
        self.by_position: dict[int, list[Variant[Compiled]]] = {}

    def find(self, position: int, slots: list[Any]) -> tuple[Compiled, list[Any]] | None:
        """With the contents of the slots and variables that it reads."""
        for variant in self.by_position.get(position, ()):
            arrays = variant.variables and [variable.array for variable in variant.variables]
            compiled = variant.compiled.get(variant.key(slots, arrays))
            if compiled:
                return compiled, [*variant.pick_read(slots), *arrays]
        return None

    def add(self, traced: Trace, compiled: Compiled) -> Compiled | None:
        """Gives what had to make room, if anything."""
        variant = Variant[Compiled](traced.plan, traced)
        key = variant.key(traced.slots, traced.read_variables.values())
        variants = self.by_position.setdefault(traced.start, [])
        known = next((x for x in variants if x.reads == variant.reads), None)
        if known is None:
            variants.append(variant)
        kept = (known or variant).compiled
        oldest = kept.pop(next(iter(kept))) if len(kept) >= MAX_PROGRAMS_PER_SEGMENT else None
        kept[key] = compiled
        return oldest
