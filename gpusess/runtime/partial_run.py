"""A run whose feeds arrive, and whose fetches are asked for, a few at a time.

One plan covers all that was declared. Each call steps through just the instructions that its
fetches need and that have not run yet, so nothing here is compiled.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gpusess.errors import InternalError, InvalidArgumentError
from gpusess.graph.operation import Operation, Tensor
from gpusess.primitives import Value
from gpusess.runtime.nodes import Kind, Node
from gpusess.runtime.plan import DEAD, Plan
from gpusess.runtime.stepper import step_once
from gpusess.runtime.walker import owned_copy, to_host

_HELPER_TYPES = ("_Feed", "_ReadRef", "_Copy")  # They have the origin of the tensor they serve.


class PartialRun:
    def __init__(
        self,
        plan: Plan,
        feeds: Sequence[Tensor],
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
    ) -> None:
        self._plan = plan
        self._slots: list[Any] = [plan.constants.get(slot) for slot in range(len(plan.homes))]
        self._feed_slots = {tensor: slot for slot, tensor in enumerate(feeds)}
        self._fetch_slots = dict(zip(fetches, plan.fetch_slots, strict=True))
        self._unfed = {tensor.name for tensor in feeds}  # A feed's node has its tensor's name.
        self._unfetched: set[Tensor | Operation] = {*fetches, *targets}
        self._done: set[Node] = set()
        self._lock = threading.Lock()
        self._blocks = _blocks(plan)
        self._block_of = {node: nodes for _, nodes in self._blocks for node in nodes}

    @property
    def is_finished(self) -> bool:
        return not self._unfetched

    def advance(
        self,
        feeds: Mapping[Tensor, Any],
        wanted: Sequence[Tensor | Operation],
        poll: Callable[[], None],
    ) -> list[Any]:
        """The values of the tensors among `wanted`. A call that is refused changes nothing."""
        with self._lock:
            for tensor in feeds:
                if tensor.name not in self._unfed:
                    raise _refusal("feed", tensor.name, tensor in self._feed_slots)
            for element in wanted:
                if element not in self._unfetched:
                    raise _refusal("fetch", element.name, element in self._fetch_slots)
            needed = self._ancestors(self._roots(wanted))
            unfed = self._unfed - {tensor.name for tensor in feeds}
            asked = {x.name for x in needed if x.kind is Kind.FEED} | {x.name for x in wanted}
            if missing := sorted(unfed & asked):
                raise InvalidArgumentError.of(
                    f"These fetches cannot be computed yet: {', '.join(missing)} must be fed first."
                )
            self._unfed = unfed
            self._unfetched.difference_update(wanted)
            for (
                tensor,
                array,
            ) in feeds.items():  # The caller may change its array before it is read.
                self._slots[self._feed_slots[tensor]] = owned_copy(to_host(self._plan, array))
            self._execute(needed, poll)
            return [self._result(x) for x in wanted if isinstance(x, Tensor)]

    def _roots(self, wanted: Sequence[Tensor | Operation]) -> list[Node]:
        computed = [x for x in wanted if x not in self._feed_slots]
        origins = {x.op if isinstance(x, Tensor) else x for x in computed}
        slots = {self._fetch_slots[x] for x in wanted if isinstance(x, Tensor)}
        roots = [x.node for x in self._plan.instructions if slots.intersection(x.outputs)]
        nodes = self._plan.nodes
        return roots + [x for x in nodes if x.origin in origins and x.type not in _HELPER_TYPES]

    def _ancestors(self, roots: Iterable[Node]) -> set[Node]:
        """The nodes still to run. A loop runs as a whole."""
        needed: set[Node] = set()
        stack = list(roots)
        entered: set[int] = set()
        while stack:
            node = stack.pop()
            if node not in needed and node not in self._done:
                needed.add(node)
                stack += node.predecessors()
                block = self._block_of.get(node, [])
                if id(block) not in entered:
                    entered.add(id(block))
                    stack += block
        return needed

    def _execute(self, needed: set[Node], poll: Callable[[], None]) -> None:
        self._done |= needed
        for positions, nodes in self._blocks:
            position = positions.start
            while nodes[-1] in needed and position in positions:
                poll()
                position = step_once(self._plan, self._slots, position)

    def _result(self, tensor: Tensor) -> Any:
        content = to_host(self._plan, self._slots[self._fetch_slots[tensor]])
        array = content.array if isinstance(content, Value) else content
        if array is DEAD:
            raise InvalidArgumentError.of(f"{tensor.name!r} is in a branch not taken")
        if not isinstance(array, np.ndarray):
            raise InternalError.of(f"{tensor.name!r} is a handle, and has no array to fetch")
        return owned_copy(array)[()]


def _blocks(plan: Plan) -> list[tuple[range, list[Node]]]:
    """The positions and the nodes of each outermost loop, and of each instruction outside one."""
    blocks, position = [], 0
    while position < len(plan.instructions):
        loop = plan.instructions[position].loop
        positions = range(position, (loop.end if loop else position) + 1)
        inside = [plan.instructions[i] for i in positions]
        blocks.append((positions, [x.node for x in inside if not x.loop]))
        position = positions.stop
    return blocks


def _refusal(what: str, name: str, was_declared: bool) -> InvalidArgumentError:
    reason = "has been used already" if was_declared else "is not left from partial_run_setup"
    return InvalidArgumentError.of(f"The {what} {name!r} {reason}.")
