"""Draws a plan for Graphviz. Name scopes are opened, the largest first, until the page is full."""

from __future__ import annotations

import itertools
import math
import shutil
import subprocess
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from gpusess.cli.steps import device_of
from gpusess.cli.terminal import printable
from gpusess.formats import disk
from gpusess.model.dependencies import closure
from gpusess.runtime.nodes import Kind, Node
from gpusess.runtime.schedule import Frame, schedule

type Box = list[Node]

_HOST_COLOR, _DEVICE_COLORS = "#cfe2f3", ("#c9e7b7", "#fde6a8", "#e6d0ee", "#f8cfc4")
_COPY_STYLE = 'color="#cc3311" fontcolor="#cc3311" penwidth=2'
_LONGEST_LINE = 44
_MOST_PARTS = 16  # That one box opens into.


def commonest(ops: Counter[str], count: int = 3) -> str:
    listed = [f"{op} {number}" for op, number in ops.most_common(count)]
    return ", ".join(listed + ["..."] * (len(ops) > count))


def draw(nodes: Sequence[Node], most_boxes: int) -> str:
    order = _worth_drawing(list(_in_running_order(schedule(nodes))))
    boxes = _boxes([node for node in order if node.signature], most_boxes)
    boxes += [[node] for node in order if node.kind is Kind.FEED]
    rank = {node: index for index, node in enumerate(order)}
    boxes.sort(key=lambda box: rank[box[0]])  # Graphviz starts from the first, to break cycles.
    devices = sorted({device_of(box[0]) for box in boxes}, key=lambda x: (x != "cpu:0", x))
    colors = {x: _DEVICE_COLORS[n % len(_DEVICE_COLORS)] for n, x in enumerate(devices, -1)}
    colors["cpu:0"] = _HOST_COLOR
    lines = [
        "digraph plan {",
        "graph [ranksep=0.3 nodesep=0.25]",
        'node [shape=box style="filled,rounded" fontname=Helvetica fontsize=11]',
        'edge [color="#777777" fontname=Helvetica fontsize=10]',
    ]
    for number, box in enumerate(boxes):
        label = "\\n".join(map(_escaped, _label(box)))
        shape = " shape=ellipse" * (box[0].kind is Kind.FEED)
        lines.append(f'n{number} [label="{label}" fillcolor="{colors[device_of(box[0])]}"{shape}]')
    for (source, reader), copies in _edges(order, boxes).items():
        label = "copy" if len(copies) == 1 else f"{len(copies)} copies"
        lines.append(f"n{source} -> n{reader}" + f' [label="{label}" {_COPY_STYLE}]' * bool(copies))
    return "\n".join([*lines, "}", ""])


def _in_running_order(frame: Frame) -> Iterator[Node]:
    for item in frame.items:
        yield from [item] if isinstance(item, Node) else _in_running_order(item)


def _worth_drawing(order: list[Node]) -> list[Node]:
    """Weights and what is computed from them alone would double the picture and tell nothing."""
    readers = defaultdict(list)
    for node in order:
        for port in node.inputs:
            readers[port.node].append(node)
    fed = closure([node for node in order if node.kind is Kind.FEED], readers.__getitem__)
    return [node for node in order if node in fed or not fed]


def _boxes(nodes: list[Node], most: int) -> list[Box]:
    def count(boxes: Sequence[Box]) -> int:
        return sum(len(_by_device(box)) for box in boxes)

    closed: list[Box] = []
    opening = [nodes] if nodes else []
    while opening:
        box = opening.pop(max(range(len(opening)), key=lambda index: len(opening[index])))
        room = most - count(opening) - count(closed)
        parts = _open(box, min(room, _MOST_PARTS))
        if len(parts) > 1 and count(parts) <= room:
            opening += parts
        else:
            closed.append(box)
    return [part for box in closed for part in _by_device(box)]


def _by_device(box: Box) -> list[Box]:
    parts = defaultdict(list)
    for node in box:
        parts[node.device].append(node)
    return list(parts.values())


def _scope(box: Box) -> list[str]:
    levels = zip(*(node.name.split("/") for node in box), strict=False)
    return [names[0] for names in itertools.takewhile(lambda x: len(set(x)) == 1, levels)]


def _children(box: Box) -> dict[str, Box]:
    """The scopes just within the box's own, in the order in which they end."""
    depth = len(_scope(box))
    children: dict[str, Box] = {}
    for node in box:
        name = "".join(node.name.split("/")[depth : depth + 1])
        children[name] = children.pop(name, [])
        children[name].append(node)
    return children


def _open(box: Box, room: int) -> list[Box]:
    """Where there are too many scopes, neighbors share a box."""
    children = list(_children(box).values())
    if len(children) <= max(room, 1):
        return children
    rank = {node: index for index, node in enumerate(box)}
    step = math.ceil(len(children) / max(room // 2, 1))
    runs = [children[start : start + step] for start in range(0, len(children), step)]
    return [sorted((x for child in run for x in child), key=rank.__getitem__) for run in runs]


def _label(box: Box) -> Iterator[str]:
    device, scope = device_of(box[0]), "/".join(_scope(box))
    if len(box) == 1:
        yield from (scope, f"{'input' if box[0].kind is Kind.FEED else box[0].type} on {device}")
        return
    first, *rest = _children(box)
    yield from [scope] * bool(scope)
    yield f"{first or '.'} ... {rest[-1] or '.'}"
    yield f"{len(box)} nodes on {device}"
    computing = Counter(node.type for node in box if node.kind in (Kind.OP, Kind.HOST))
    yield from [commonest(computing, 2)] * bool(computing)


def _edges(order: list[Node], boxes: list[Box]) -> dict[tuple[int, int], set[Node]]:
    """Between boxes, each with the copies on it. They pass through the runtime's own nodes."""
    box_of = {node: number for number, box in enumerate(boxes) for node in box}
    origins: dict[Node, set[tuple[int, Node | None]]] = {}
    edges: dict[tuple[int, int], set[Node]] = {}
    for node in order * 2:  # The second pass finds the back edges of loops.
        sources = {origin for port in node.inputs for origin in origins.get(port.node, ())}
        if node not in box_of:
            origins[node] = {(x, node if node.kind is Kind.COPY else copy) for x, copy in sources}
            continue
        origins[node] = {(box_of[node], None)}
        for source, copy in sources:
            if source != box_of[node]:
                edges.setdefault((source, box_of[node]), set()).update([copy] if copy else [])
    return dict(sorted(edges.items()))


def _escaped(text: str) -> str:
    """For a quoted label, in which Graphviz also reads backslashes and HTML's entities."""
    if len(text) > _LONGEST_LINE:
        text = "..." + text[3 - _LONGEST_LINE :]
    return printable(text).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;")


def write(path: str, dot: str) -> None:
    data, kind = dot.encode(), Path(path).suffix.lower()[1:]
    if kind in ("svg", "png", "pdf"):
        program = shutil.which("dot")
        if program is None:
            raise ValueError(f"A .{kind} picture needs Graphviz. Install it, or write a .dot file.")
        done = subprocess.run([program, f"-T{kind}"], input=data, capture_output=True)
        if done.returncode:
            raise ValueError(f"Graphviz failed: {done.stderr.decode(errors='replace')}")
        data = done.stdout
    with disk.replacing(path) as file:
        file.write(data)
