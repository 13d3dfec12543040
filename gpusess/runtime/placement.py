"""Gives each node a device, and puts a copy on each edge between two devices."""

from __future__ import annotations

import logging
import sys
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence

from gpusess import dtypes
from gpusess.backend import Device, DeviceSpec
from gpusess.backend.factory import DeviceSet
from gpusess.errors import InvalidArgumentError
from gpusess.formats.schema import Message
from gpusess.graph.graph import Graph
from gpusess.graph.scopes import COLOCATION_PREFIX
from gpusess.runtime.flatten import FlatGraph
from gpusess.runtime.islands import cheap_islands
from gpusess.runtime.nodes import Kind, Manner, Node, Port

_logger = logging.getLogger("gpusess")

_SHAPE_DTYPES = (dtypes.int32, dtypes.int64, dtypes.bool)
_COMPUTING = (Kind.OP, Kind.HOST, Kind.MISSING)


class Placer:
    def __init__(self, devices: DeviceSet, config: Message) -> None:
        self.devices = devices
        self.is_soft: bool = config.allow_soft_placement
        self._config = config

    def check_graph(self, graph: Graph) -> None:
        """As in TensorFlow, a device that is missing fails every run, needed or not."""
        if not self.is_soft and not self._config.graph_options.place_pruned_graph:
            for request, op in list(graph.requested_devices.items()):
                self._candidates(
                    Node(op.name, op.type, [], op, request), self.devices.by_preference
                )

    def place(self, flat: FlatGraph, order: Sequence[Node], keep_on_device: bool) -> FlatGraph:
        """Set each node's device. `order` has the nodes with each after its inputs."""
        groups = _colocation_groups(order)
        chosen: dict[Node, Device] = {}
        shape_arithmetic: set[Node] = set()
        for node in order:
            if _is_shape_arithmetic(node, shape_arithmetic):
                shape_arithmetic.add(node)
            group = groups.get(node, [node])
            if node.kind is Kind.FEED or node in shape_arithmetic:
                self._candidates(node, self.devices.by_preference)
                node.device = self.devices.host
                node.placed_because = "it is fed" if node.kind is Kind.FEED else "shape arithmetic"
            elif group[0] in chosen:
                node.device, node.placed_because = chosen[group[0]], "colocated"
            else:
                node.device, node.placed_because = self._choose(node, group)
                chosen[group[0]] = node.device
        if len(self.devices.devices) > 1:
            self._recall_cheap_islands(order, groups, flat.fetches if keep_on_device else ())
        if self._config.log_device_placement:
            for node in order:
                if node.signature and node.device:
                    line = f"{node.name}: ({node.type}): {node.device.name}"
                    _logger.info("%s", line)
                    print(line, file=sys.stderr)  # The user asked, so no handler should be needed.
        return flat if len(self.devices.devices) == 1 else self._with_copies(flat, keep_on_device)

    def _recall_cheap_islands(
        self, order: Sequence[Node], groups: Container[Node], kept: Iterable[Port]
    ) -> None:
        on_host = {x for x in order if _needs_host(x) or _is_run_by_script(x)}
        staying = {x for x in order if x.requested_device or x in groups}
        staying.update(port.node for port in kept)
        for island in cheap_islands(order, on_host, staying):
            for node in island:
                node.device, node.placed_because = self.devices.host, "not worth the copies"

    def _choose(self, node: Node, group: Sequence[Node]) -> tuple[Device, str]:
        """A device, and the reason for it."""
        allowed = self.devices.by_preference
        reason = "requested" if any(x.requested_device for x in group) else "preferred device"
        if any(map(_needs_host, group)):
            reason = "runs on the host only" if _needs_host(node) else "colocated"
            allowed = [device for device in allowed if device.device_type == "CPU"]
        for member in group:
            allowed = self._candidates(member, allowed)
        if reason == "preferred device" and any(map(_is_run_by_script, group)):
            return self.devices.host, "its sizes depend on data, or it serves only host ops"
        if node.kind not in _COMPUTING and len(group) == 1:  # Passing a tensor on costs nothing.
            for port in node.inputs:
                if port.node.device in allowed and port.node.kind is not Kind.CONSTANT:
                    return port.node.device, "follows its input"
        return allowed[0], reason

    def _candidates(self, node: Node, allowed: list[Device]) -> list[Device]:
        """Those of the allowed devices that the node's own request leaves."""
        if not node.requested_device:
            return allowed
        try:
            spec = DeviceSpec.from_string(node.requested_device)
        except ValueError as error:
            raise node.blame(InvalidArgumentError.of(str(error))) from None
        specs = [spec]
        if self.is_soft:
            specs += [spec._replace(device_index=None)]
            specs += [spec._replace(device_type=None, device_index=None)]
        for attempt in specs:
            if matching := [device for device in allowed if attempt.matches(device.spec)]:
                return matching
        raise node.blame(InvalidArgumentError.of(self._explain(node, spec)))

    def _explain(self, node: Node, spec: DeviceSpec) -> str:
        message = f"Cannot assign the requested device {node.requested_device!r}. "
        if any(spec.matches(device.spec) for device in self.devices.devices):
            message += "The node, or one that it must share a device with, cannot run there."
        elif spec.device_type in self.devices.missing:
            message += self.devices.missing[spec.device_type]
        else:
            message += f"The devices are {', '.join(x.name for x in self.devices.devices)}."
        if not self.is_soft:
            message += " ConfigProto(allow_soft_placement=True) lets another device run it."
        return message

    def _with_copies(self, flat: FlatGraph, keep_on_device: bool) -> FlatGraph:
        copies: dict[tuple[Port, Device | None], Node] = {}

        def on(device: Device | None, port: Port) -> Port:
            source = port.node
            # A constant is part of each program that uses it; a handle is not an array; and
            # nothing can stand on a loop's back edge.
            stays = source.kind in (Kind.CONSTANT, Kind.NEXT, Kind.MISSING) or port.dtype.is_handle
            if source.device is device or stays:
                return port
            if (port, device) not in copies:
                name = f"{source.name}/_copy_{port.output}"
                copy = Node(
                    name, "_Copy", [port.dtype], source.origin, inputs=[port], device=device
                )
                copies[port, device] = copy
            return Port(copies[port, device])

        for node in flat.nodes:
            if not (node.lowering and node.lowering.anywhere):
                node.inputs = [
                    on(
                        self.devices.host if (node.kind, i) == (Kind.SWITCH, 1) else node.device,
                        port,
                    )
                    for i, port in enumerate(node.inputs)
                ]
        fetches = [port if keep_on_device else on(self.devices.host, port) for port in flat.fetches]
        return FlatGraph([*flat.nodes, *copies.values()], flat.feeds, fetches)


def _needs_host(node: Node) -> bool:
    if node.kind is Kind.HOST:
        return True
    used = [*node.dtypes, *(port.dtype for port in node.inputs if port.node.dtypes)]
    is_anywhere = node.lowering and node.lowering.anywhere
    return not is_anywhere and any(dtype.base_dtype is dtypes.string for dtype in used)


def _is_run_by_script(node: Node) -> bool:
    """On a device it would need a program for each size, or a copy there and back."""
    return node.manner in (Manner.EAGER, Manner.FLEXIBLE)


def _is_shape_arithmetic(node: Node, known: set[Node]) -> bool:
    """Whether a node computes integers from shapes and constants alone."""
    if node.kind not in (Kind.OP, Kind.FORWARD) or not node.inputs or not node.dtypes:
        return False
    if not all(any(dtype is allowed for allowed in _SHAPE_DTYPES) for dtype in node.dtypes):
        return False
    if node.lowering and node.lowering.anywhere:
        return True
    sources = [port.node for port in node.inputs if port.node.kind is not Kind.CONSTANT]
    return bool(sources) and known.issuperset(sources)


def _colocation_groups(nodes: Iterable[Node]) -> dict[Node, list[Node]]:
    """The group of each node that must share a device: by `_class`, or through a variable."""
    parents: dict[object, object] = {}

    def root(key: object) -> object:
        while parents.setdefault(key, key) != key:
            parents[key] = parents[parents[key]]
            key = parents[key]
        return key

    nodes = list(nodes)
    for node in nodes:
        peers: list[object] = [
            port.node
            for port in node.inputs
            if port.node.dtypes and (port.dtype.is_ref or port.dtype is dtypes.resource)
        ]
        if "_class" in node.attrs:
            peers += [
                x.removeprefix(COLOCATION_PREFIX).decode(errors="replace")
                for x in node.attrs["_class"].list.s
            ]
        for peer in peers:
            parents[root(peer)] = root(node)
    for node in nodes:
        if node.name in parents:
            parents[root(node.name)] = root(node)
    members: dict[object, list[Node]] = defaultdict(list)
    for node in nodes:
        if node in parents:
            members[root(node)].append(node)
    return {node: group for group in members.values() for node in group}
