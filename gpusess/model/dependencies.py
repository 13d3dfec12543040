"""What a graph's tensors depend on, and which of them a caller has to feed."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable

from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor

VARIABLE_TYPES = ("Variable", "VariableV2", "VarHandleOp")
OPTIONAL_PLACEHOLDER = "PlaceholderWithDefault"
# The ends of input pipelines count as placeholders, since gpusess runs no pipeline.
_FED_TYPES = ("IteratorGetNext", "QueueDequeue", "ReaderRead")


def closure[T](start: Iterable[T], neighbors: Callable[[T], Iterable[T]]) -> set[T]:
    found = set(start)
    stack = list(found)
    while stack:
        for neighbor in neighbors(stack.pop()):
            if neighbor not in found:
                found.add(neighbor)
                stack.append(neighbor)
    return found


def must_be_fed(op: Operation) -> bool:
    return op.type in ("Placeholder", "PlaceholderV2") or op.type.startswith(_FED_TYPES)


def readers(op: Operation) -> list[Operation]:
    return [reader for tensor in op.outputs for reader in tensor.consumers()]


def needed_by(ops: Iterable[Operation], fed: Collection[Tensor] = ()) -> set[Operation]:
    """The operations that run for the sake of these, which are among them."""

    def sources(op: Operation) -> list[Operation]:
        if must_be_fed(op):
            return []
        return [x.op for x in op.inputs if x not in fed] + op.control_inputs

    return closure(ops, sources)


def inputs_of(graph: Graph, outputs: Collection[Tensor], fed: Collection[Tensor]) -> list[Tensor]:
    """The placeholders, and those of `fed`, that the outputs read, in the graph's order."""
    needed = needed_by([x.op for x in outputs if x not in fed], fed)
    read = {x for op in needed if not must_be_fed(op) for x in op.inputs}.union(outputs)
    return [
        tensor
        for op in graph.get_operations()
        for tensor in op.outputs
        if tensor in read and (tensor in fed or must_be_fed(op) or op.type == OPTIONAL_PLACEHOLDER)
    ]


def in_dependency_order(graph: Graph) -> list[Operation]:
    """Each operation after its inputs, but for the back edges of loops."""
    operations = graph.get_operations()
    waiting = dict.fromkeys(operations, 0)
    followers: dict[Operation, list[Operation]] = {op: [] for op in operations}
    for op in operations:
        for source in [tensor.op for tensor in op.inputs] + op.control_inputs:
            if not source.type.endswith("NextIteration"):
                followers[source].append(op)
                waiting[op] += 1
    order = [op for op in operations if not waiting[op]]
    for op in order:
        for follower in followers[op]:
            waiting[follower] -= 1
            if not waiting[follower]:
                order.append(follower)
    return order


def conditional_operations(order: Iterable[Operation]) -> set[Operation]:
    """Those within a loop or a branch, whose outputs a run cannot count on fetching."""
    branches: dict[Operation, int] = {}
    loops: dict[Operation, int] = {}
    for op in order:
        sources = [tensor.op for tensor in op.inputs] + op.control_inputs
        kind = op.type.removeprefix("Ref")
        is_join = kind == "Merge" and not any(x.type.endswith("NextIteration") for x in sources)
        branches[op] = max((branches.get(x, 0) for x in sources), default=0)
        branches[op] += (kind == "Switch") - (is_join or kind == "Exit")
        loops[op] = max((loops.get(x, 0) for x in sources), default=0)
        loops[op] += (kind == "Enter") - (kind == "Exit")
    return {op for op in branches if branches[op] > 0 or loops[op] > 0}
