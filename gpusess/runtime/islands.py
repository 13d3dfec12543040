"""Finds the small groups of nodes that are not worth a trip to a device and back.

Sizes are not known when nodes are placed, so this goes by the kind and the number of the ops.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from gpusess.runtime.nodes import Kind, Manner, Node

_MOST_CHEAP_OPS = 8
# Ops that do much arithmetic for each element that would be copied.
_COSTLY = re.compile(r"MatMul|Einsum|Conv(?!ert)|Pool|FFT|LSTM|GRU|RNN|LRN|Dilation|Resize")


def cheap_islands(
    nodes: Sequence[Node], bound_to_host: Collection[Node], bound_to_device: Collection[Node]
) -> Iterator[list[Node]]:
    """Connected nodes on a device that are few and cheap, and exchange tensors with host work."""
    neighbours: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        for source in (port.node for port in node.inputs):
            if not _is_known_early(source) and not _is_known_early(node):
                neighbours[node].append(source)
                neighbours[source].append(node)
    seen: set[Node] = set()
    for start in nodes:
        if start in seen or not _is_on_device(start):
            continue
        island = [start]
        seen.add(start)
        for node in island:  # It grows as it is walked.
            for other in neighbours[node]:
                if other not in seen and _is_on_device(other):
                    seen.add(other)
                    island.append(other)
        ops = [node for node in island if node.kind is Kind.OP]
        if (
            len(ops) <= _MOST_CHEAP_OPS
            and not any(_COSTLY.search(node.type) for node in ops)
            and not any(node in bound_to_device for node in island)
            and any(other in bound_to_host for node in island for other in neighbours[node])
        ):
            yield island


def _is_known_early(node: Node) -> bool:
    """Whether its outputs are constants to the programs that read them, and so never copied."""
    return node.kind is Kind.CONSTANT or node.manner is Manner.STATIC


def _is_on_device(node: Node) -> bool:
    return node.device is not None and not node.device.is_host
