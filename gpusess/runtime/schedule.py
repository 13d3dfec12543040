"""Puts the nodes in one order, with each loop's nodes together and as few cuts as possible."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from gpusess.errors import InvalidArgumentError, ResourceExhaustedError
from gpusess.limits import MAX_NESTING
from gpusess.runtime.nodes import Kind, Manner, Node

type Lane = tuple[int, str]

_FREE: Lane = 0, ""  # For what can join any segment.
_LANES = {Manner.STATIC: 0, Manner.EAGER: 1, Manner.FLEXIBLE: 2}


@dataclass(eq=False)
class Frame:
    """The whole plan, or a loop. An Enter runs in the outer frame, and an Exit in the inner."""

    parent: Frame | None = None
    depth: int = 0
    items: list[Node | Frame] = field(default_factory=list)
    enters: list[Node] = field(default_factory=list)
    children: dict[bytes, Frame] = field(default_factory=dict)


def _ordered[Item: Hashable](
    items: Iterable[Item],
    predecessors: Callable[[Item], Iterable[Item]],
    lane: Callable[[Item], Lane] = lambda item: _FREE,
    urgency: Mapping[Item, int] | None = None,
) -> list[Item]:
    """A topological order that stays in one lane while it can. It then goes on with the lane that
    has the most urgent item, or else with the first."""
    waiting: dict[Item, int] = {}
    followers: dict[Item, list[Item]] = defaultdict(list)
    ready: dict[Lane, deque[Item]] = defaultdict(deque)
    most_urgent: dict[Lane, int] = defaultdict(int)

    def release(item: Item) -> None:
        key = lane(item)
        ready[key].append(item)
        if urgency:
            most_urgent[key] = max(most_urgent[key], urgency[item])

    for item in items:
        waiting[item] = 0
        for source in predecessors(item):
            followers[source].append(item)
            waiting[item] += 1
        if not waiting[item]:
            release(item)
    order: list[Item] = []
    current = _FREE
    while len(order) < len(waiting):
        if not ready[current] and not ready[_FREE]:
            lanes = [(-most_urgent[key], key) for key, queue in ready.items() if queue]
            if not lanes:
                stuck = next(item for item, count in waiting.items() if count)
                raise InvalidArgumentError.of(f"the graph has a cycle at or before {stuck!r}")
            _, current = min(lanes)
        for key in current, _FREE:
            queue = ready[key]
            while queue:
                order.append(queue.popleft())
                for follower in followers.get(order[-1], ()):
                    waiting[follower] -= 1
                    if not waiting[follower]:
                        release(follower)
            most_urgent[key] = 0
    return order


def _changes_to_come[Item: Hashable](
    items: Iterable[Item],
    predecessors: Callable[[Item], Iterable[Item]],
    lane: Callable[[Item], Lane],
) -> dict[Item, int]:
    """For each item, the most changes of lane on a path from it. Running the item with the most
    first lets parallel chains of host ops and programs go in step, and share their cuts."""
    changes: dict[Item, int] = {}
    ahead: dict[Item, set[tuple[int, Lane]]] = defaultdict(set)
    for item in reversed(_ordered(items, predecessors)):
        own, paths = lane(item), ahead.pop(item, set())
        changes[item] = max((count + (key != own) for count, key in paths), default=0)
        if own != _FREE:
            paths = {(changes[item], own)}
        longest = max(paths, default=(0, own))[0]
        for source in predecessors(item):
            ahead[source].update(path for path in paths if path[0] == longest)
    return changes


def dependency_order(nodes: Sequence[Node]) -> list[Node]:
    return _ordered(nodes, Node.predecessors)


def _lane(item: Node | Frame) -> Lane:
    """Every change of lane may end a segment. Host ops go first, as they mostly prepare inputs."""
    if isinstance(item, Frame):
        return 6, ""
    if item.kind is Kind.SWITCH:
        return 5, ""
    if item.takes_container:
        return 4, ""
    if item.manner in _LANES:
        return _LANES[item.manner], ""
    is_upload = item.kind is Kind.COPY and item.device and not item.device.is_host
    if item.device and (is_upload or item.kind in (Kind.OP, Kind.MISSING)):
        return 3, item.device.name
    return _FREE


def _assign_frames(nodes: Sequence[Node], root: Frame) -> Mapping[Node, Frame]:
    runs_in: dict[Node, Frame] = {}
    outputs_in: dict[Node, Frame] = {}
    for node in dependency_order(nodes):
        frames = {outputs_in[source] for source in node.predecessors()} or {root}
        if len(frames) > 1:
            raise node.blame(InvalidArgumentError.of("its inputs come from different loop frames"))
        frame = runs_in[node] = outputs_in[node] = frames.pop()
        frame.items.append(node)
        if node.kind is Kind.ENTER:
            if node.frame_name not in frame.children:
                if frame.depth >= MAX_NESTING:
                    message = f"loops nest over {MAX_NESTING} deep"
                    raise node.blame(ResourceExhaustedError.of(message))
                frame.children[node.frame_name] = Frame(frame, frame.depth + 1)
                frame.items.append(frame.children[node.frame_name])
            outputs_in[node] = frame.children[node.frame_name]
            outputs_in[node].enters.append(node)
        elif node.kind in (Kind.EXIT, Kind.NEXT) and frame.parent is None:
            raise node.blame(InvalidArgumentError.of("it is not inside a loop frame"))
        elif node.kind is Kind.EXIT and frame.parent:
            outputs_in[node] = frame.parent
    return runs_in


def schedule(nodes: Sequence[Node]) -> Frame:
    root = Frame()
    runs_in = _assign_frames(nodes, root)

    def predecessors(item: Node | Frame) -> Sequence[Node | Frame]:
        if isinstance(item, Frame):
            return item.enters
        sources = [source for source in item.predecessors() if source.kind is not Kind.ENTER]
        return [runs_in[source] if source.kind is Kind.EXIT else source for source in sources]

    has_scripts = any(node.manner is Manner.EAGER for node in nodes)
    frames = [root]
    for frame in frames:
        urgency = _changes_to_come(frame.items, predecessors, _lane) if has_scripts else None
        frame.items = _ordered(frame.items, predecessors, _lane, urgency)
        frames += frame.children.values()
    return root
