"""Puts the nodes in one order, with each loop's nodes together and as few cuts as possible."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from gpusess.errors import InvalidArgumentError
from gpusess.runtime.nodes import Kind, Node

Item = TypeVar("Item", bound=Hashable)


@dataclass(eq=False)
class Frame:
    """The whole plan, or a loop. An Enter runs in the outer frame, and an Exit in the inner."""

    parent: Frame | None = None
    items: list[Node | Frame] = field(default_factory=list)
    enters: list[Node] = field(default_factory=list)
    children: dict[bytes, Frame] = field(default_factory=dict)


def _ordered(
    items: Iterable[Item],
    predecessors: Callable[[Item], Iterable[Item]],
    lane: Callable[[Item], tuple[int, str]],
) -> list[Item]:
    """A topological order that stays in one lane while it can. Lane 0 can run at any time."""
    waiting: dict[Item, int] = {}
    followers: dict[Item, list[Item]] = defaultdict(list)
    ready: dict[tuple[int, str], deque[Item]] = defaultdict(deque)
    for item in items:
        waiting[item] = 0
        for source in predecessors(item):
            followers[source].append(item)
            waiting[item] += 1
        if not waiting[item]:
            ready[lane(item)].append(item)
    order: list[Item] = []
    free = current = ready[0, ""]
    while len(order) < len(waiting):
        if not free and not current:
            lanes = [key for key, queue in ready.items() if queue]
            if not lanes:
                stuck = next(item for item, count in waiting.items() if count)
                raise InvalidArgumentError.of(f"the graph has a cycle at or before {stuck!r}")
            current = ready[min(lanes)]
        order.append((free or current).popleft())
        for follower in followers.get(order[-1], ()):
            waiting[follower] -= 1
            if not waiting[follower]:
                ready[lane(follower)].append(follower)
    return order


def dependency_order(nodes: Sequence[Node]) -> list[Node]:
    return _ordered(nodes, Node.predecessors, lambda node: (0, ""))


def _lane(item: Node | Frame) -> tuple[int, str]:
    """Every change of lane may end a segment. Host ops go first, as they mostly prepare inputs."""
    if isinstance(item, Frame):
        return 4, ""
    if item.kind is Kind.SWITCH:
        return 3, ""
    if item.kind is Kind.HOST:
        return 1, ""
    is_upload = item.kind is Kind.COPY and item.device and not item.device.is_host
    if item.device and (is_upload or item.kind in (Kind.OP, Kind.MISSING)):
        return 2, item.device.name
    return 0, ""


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
                frame.children[node.frame_name] = Frame(frame)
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

    frames = [root]
    for frame in frames:
        frame.items = _ordered(frame.items, predecessors, _lane)
        frames += frame.children.values()
    return root
