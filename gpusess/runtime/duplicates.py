"""Merges nodes that do the same to the same inputs.

A trace does that by itself, but only within a segment, and never for host ops. Estimators repeat
whole chains of them, for each part of a model that uses a feature.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from gpusess.runtime.nodes import Kind, Node, Port

_LARGEST_CONSTANT = 8  # Elements. The contents of weights are not worth comparing.


def merge_duplicates(order: Sequence[Node]) -> None:
    """Turn each repeat into a node that forwards the outputs of the first. `order` has the nodes
    with each after its inputs."""
    if not any(node.kind is Kind.HOST for node in order):
        return
    seen: dict[Hashable, Node] = {}
    sources: dict[Port, Port] = {}  # For a port that merely forwards a tensor, where that is made.
    for node in order:
        if _is_comparable(node):
            first = seen.setdefault(_key(node, [sources.get(x, x) for x in node.inputs]), node)
            if first is not node:
                node.kind, node.lowering = Kind.FORWARD, None
                node.inputs = [Port(first, index) for index in range(len(node.dtypes))]
                node.controls = []
        if node.kind is Kind.FORWARD and not node.controls:
            sources |= {Port(node, i): sources.get(x, x) for i, x in enumerate(node.inputs)}


def _is_comparable(node: Node) -> bool:
    if node.kind is Kind.CONSTANT and "value" in node.attrs:
        extents = [dim.size for dim in node.attrs["value"].tensor.tensor_shape.dim]
        return len(extents) <= 2 and all(size <= _LARGEST_CONSTANT for size in extents)
    if node.kind not in (Kind.OP, Kind.HOST) or not node.inputs or not node.dtypes:
        return False
    return not (node.is_stateful or node.after or any(x.is_handle for x in node.dtypes))


def _key(node: Node, inputs: list[Port]) -> Hashable:
    names = node.signature.attr_types if node.signature else ()
    attrs = tuple((x, node.attrs[x].SerializeToString()) for x in names if x in node.attrs)
    return node.type, node.requested_device, attrs, tuple(inputs), frozenset(node.controls)
