"""A plan: the straight-line instructions, with a jump for each loop, that answer one request.

Instructions pass tensors through numbered slots. Control flow is TensorFlow's: a Switch makes all
but one of its outputs DEAD, an instruction with a dead input is skipped and its outputs are dead,
a Merge passes on the input that is alive, and a loop goes round while a NextIteration is alive.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Final

from gpusess import dtypes
from gpusess import primitives as p
from gpusess.backend import Device
from gpusess.errors import InvalidArgumentError, OpError
from gpusess.formats import tensor_proto
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.ops.eager import FORMS
from gpusess.ops.registry import Bound, Lowering, NodeContext
from gpusess.ops.resources import ResourceManager
from gpusess.primitives.value import Value, deferred_constant
from gpusess.runtime.duplicates import merge_duplicates
from gpusess.runtime.flatten import flatten
from gpusess.runtime.manners import assign_manners
from gpusess.runtime.missing_ops import missing_ops_error
from gpusess.runtime.nodes import Kind, Manner, Node, Port
from gpusess.runtime.placement import Placer
from gpusess.runtime.schedule import Frame, dependency_order, schedule

# For fewer ops than this, finding and entering a program takes as long as NumPy does.
MIN_FLEXIBLE_OPS = 6

_GATED_READERS = (Kind.OP, Kind.HOST, Kind.FORWARD)


class Dead:
    """The type of DEAD."""


DEAD: Final = Dead()
ALIVE: Final = p.constant(True)  # What a control edge carries.


@dataclass(eq=False)
class Instruction:
    """`gates` are the slots of those control inputs that can be dead. If other instructions have
    this one as a gate, the last of `outputs` is a slot for that."""

    kind: Kind
    node: Node
    resources: ResourceManager
    inputs: Sequence[int] = ()
    gates: Sequence[int] = ()
    outputs: Sequence[int] = ()
    loop: Loop | None = None  # For LOOP_START and LOOP_END.
    is_in_loop: bool = False
    # If a step starts here, a script can run it up to this position. Otherwise it is 0.
    script_end: int = 0
    # The latest constants that a trace gave it, and those that it made of them.
    last_folded: tuple[Sequence[Value], Sequence[Value]] | None = None

    def _bind(self, lowering: Lowering | None) -> Bound:
        assert lowering
        node = self.node
        context = NodeContext(node.name, node.type, node.dtypes, self.resources)
        return lowering.bind(node.signature, node.attrs, context)

    @cached_property
    def call(self) -> Bound:
        return self._bind(self.node.lowering)

    @property
    def form(self) -> Bound:
        return self._bind(FORMS[self.node.type].lowering)

    @property
    def uses_form(self) -> bool:
        return self.kind is Kind.OP and self.is_scripted and not self.node.takes_container

    @property
    def is_scripted(self) -> bool:
        """Whether ordinary programs leave it out."""
        return self.kind is Kind.HOST or self.node.manner in (Manner.EAGER, Manner.FLEXIBLE)

    @cached_property
    def is_stateful(self) -> bool:
        return self.node.is_stateful


@dataclass(eq=False)
class Loop:
    start: int
    end: int
    carried: list[tuple[int, int]]  # What a NextIteration writes, and where its Merge reads that.
    first_only: list[int]  # Entered values that are dead after the first iteration.
    exits: list[int]


class Plan:
    """The feeds arrive in the first slots, in order."""

    def __init__(
        self,
        graph: Graph,
        placer: Placer,
        resources: ResourceManager,
        feeds: Sequence[Tensor],
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
        keep_on_device: bool = False,
    ) -> None:
        self.keep_on_device = keep_on_device  # Whether fetches stay where they are computed.
        self.graph, self.resources, self.devices = graph, resources, placer.devices
        self.instructions: list[Instruction] = []
        self.constants: dict[int, Value] = {}
        self.homes: list[Device] = []  # For each slot, the device of its readers.
        self.varying: dict[int, Loop] = {}  # Slots that may differ between iterations of a loop.

        placer.check_graph(graph)
        flat = flatten(graph, feeds, fetches, targets)
        order = dependency_order(flat.nodes)
        merge_duplicates(order)
        assign_manners(order)
        flat = placer.place(flat, order, keep_on_device)
        for node in order:
            if node.manner is not Manner.STATIC and node.device and not node.device.is_host:
                node.manner = Manner.TRACED
        self.nodes, self.feed_count = flat.nodes, len(flat.feeds)
        self._slots = {Port(node): self._new_slot(node) for node in flat.feeds}
        self._gating = {source for node in flat.nodes for source in node.controls}
        self._tokens: dict[Node, int] = {}
        self._mortal: set[Node] = set()  # Nodes whose outputs can be dead.
        # A node that only forwards has no instruction: the ops that read it take over its gates.
        self._handed_on: dict[Node, list[int]] = {}
        self._needs_own_slots = {port.node for port in flat.fetches} | {
            port.node
            for node in flat.nodes
            if node.kind not in _GATED_READERS
            for port in node.inputs
        }
        self._born: dict[int, int] = dict.fromkeys(self._slots.values(), -1)
        self._last_use: dict[int, int] = {}
        self._emit_frame(schedule(flat.nodes), None)
        for port, tensor in zip(flat.fetches, fetches, strict=True):
            if self._slot(port) in self.varying and port.node.kind is not Kind.EXIT:
                raise InvalidArgumentError.of(f"{tensor.name!r} is in a loop, so cannot be fetched")
        self.fetch_names = [tensor.name for tensor in fetches]
        self.fetch_slots = [self._slot(port) for port in flat.fetches]
        self._last_use |= dict.fromkeys(self.fetch_slots, len(self.instructions))
        self._mark_scripts()
        if any(node.kind is Kind.MISSING and node not in self._mortal for node in flat.nodes):
            raise missing_ops_error(flat.nodes)

    @cached_property
    def uses_resources(self) -> bool:
        return any(dtype.is_handle for node in self.nodes for dtype in node.dtypes)

    def is_live(self, slot: int, position: int) -> bool:
        """Whether the slot holds something that is read at `position` or later."""
        return self._born.get(slot, -1) < position <= self._last_use.get(slot, -1)

    def spent(self, slots: Iterable[int], position: int) -> list[int]:
        """Those of the slots whose arrays a run can let go of when it gets to `position`."""
        return [x for x in slots if x not in self.constants and not self.is_live(x, position)]

    def _mark_scripts(self) -> None:
        for is_flexible, group in itertools.groupby(self.instructions, _is_flexible):
            stretch = list(group)
            if is_flexible and len(stretch) < MIN_FLEXIBLE_OPS:
                for instruction in stretch:
                    instruction.node.manner = Manner.EAGER
        end = 0
        for lane, group in itertools.groupby(self.instructions, _script_lane):
            stretch = list(group)
            end += len(stretch)
            for instruction in stretch if lane else ():
                # A trace keeps a forwarded constant known to the segments to come.
                instruction.script_end = 0 if instruction.kind is Kind.FORWARD else end

    def _new_slot(self, node: Node) -> int:
        self.homes.append(node.device or self.devices.host)
        return len(self.homes) - 1

    def _slot(self, port: Port) -> int:
        if port not in self._slots:
            self._slots[port] = self._new_slot(port.node)
        return self._slots[port]

    def _written(self, node: Node) -> list[int]:
        slots = [self._slot(Port(node, i)) for i in range(len(node.dtypes))]
        return [*slots, self._tokens[node]] if node in self._tokens else slots

    def _constant(self, node: Node) -> int:
        slot = self._new_slot(node)
        if node.signature is None:
            self.constants[slot] = ALIVE
            return slot
        value = self.graph.constants.get(node.identity)
        if value is None:
            try:
                value = _decode_constant(node)
            except OpError as error:
                raise node.blame(error) from None
            if node.identity is not None:
                value = self.graph.constants.setdefault(node.identity, value)
        self.constants[slot] = value
        return slot

    def _append(self, instruction: Instruction) -> None:
        position = len(self.instructions)
        self.instructions.append(instruction)
        for slot in (*instruction.inputs, *instruction.gates):
            self._last_use[slot] = position
        for slot in instruction.outputs:
            self._born.setdefault(slot, position)

    def _emit_node(self, node: Node, loop: Loop | None) -> None:
        kind = node.kind
        if kind is Kind.FEED:
            return
        is_gated = kind not in (Kind.MERGE, Kind.TRIGGER)
        gates = [self._tokens[x] for x in node.controls if x in self._tokens and is_gated]
        gates += [gate for port in node.inputs for gate in self._handed_on.get(port.node, ())]
        gates = list(dict.fromkeys(gates))
        if kind is Kind.CONSTANT:
            kind, inputs = Kind.FORWARD, [self._constant(node)]
        else:
            inputs = [self._slot(port) for port in node.inputs]
        has_mortal_input = any(port.node in self._mortal for port in node.inputs)
        if gates or has_mortal_input or kind in (Kind.SWITCH, Kind.ENTER):
            self._mortal.add(node)
            if node in self._gating:
                self._tokens[node] = self._new_slot(node)
        is_alias = node not in self._tokens and not (gates and node in self._needs_own_slots)
        if kind in (Kind.FORWARD, Kind.TRIGGER) and is_alias:
            self._handed_on[node] = gates
            self._slots |= {Port(node, i): slot for i, slot in enumerate(inputs)}
            return
        outputs = self._written(node)
        if kind is Kind.NEXT:  # Its Merge must not see the new value before the next iteration.
            assert loop
            staged = [self._new_slot(node) for _ in outputs]
            loop.carried += zip(staged, outputs, strict=True)
            outputs = staged
        if loop and kind is Kind.EXIT:
            loop.exits += outputs
        if loop and (kind is Kind.MERGE or any(slot in self.varying for slot in inputs)):
            self.varying |= dict.fromkeys(outputs, loop)
        self._append(
            Instruction(kind, node, self.resources, inputs, gates, outputs, None, bool(loop))
        )

    def _emit_frame(self, frame: Frame, loop: Loop | None) -> None:
        for item in frame.items:
            if isinstance(item, Node):
                self._emit_node(item, loop)
            else:
                self._emit_loop(item, loop)

    def _emit_loop(self, frame: Frame, outer: Loop | None) -> None:
        first_only = [s for x in frame.enters if not x.is_invariant for s in self._written(x)]
        loop = Loop(len(self.instructions), 0, [], first_only, [])
        self._append(Instruction(Kind.LOOP_START, frame.enters[0], self.resources, loop=loop))
        self._emit_frame(frame, loop)
        loop.end = len(self.instructions)
        staged = [source for source, _ in loop.carried]
        self._append(
            Instruction(Kind.LOOP_END, frame.enters[0], self.resources, staged, (), (), loop, True)
        )
        carried = [destination for _, destination in loop.carried]
        self.varying |= dict.fromkeys(carried, loop)
        self._born |= dict.fromkeys(carried + loop.exits, loop.start)
        entered = [slot for node in frame.enters for slot in self._written(node)]
        self._last_use |= dict.fromkeys(carried + entered, loop.end)
        for slot in loop.exits:
            self.varying.pop(slot, None)
            if outer:
                self.varying[slot] = outer


def _is_flexible(instruction: Instruction) -> bool:
    return instruction.kind is Kind.OP and instruction.node.manner is Manner.FLEXIBLE


def _script_lane(instruction: Instruction) -> Manner | None:
    node = instruction.node
    if instruction.kind is Kind.FORWARD or node.takes_container:
        return Manner.EAGER
    is_op = instruction.kind in (Kind.OP, Kind.HOST)
    return node.manner if is_op and node.manner in (Manner.EAGER, Manner.FLEXIBLE) else None


def _decode_constant(node: Node) -> Value:
    proto = node.attrs["value"].tensor if "value" in node.attrs else None
    dtype = node.dtypes[0]
    if proto is None or proto.dtype != dtype.as_datatype_enum:
        raise InvalidArgumentError.of(f"its value is not a tensor of its dtype, {dtype.name}")
    shape = tensor_proto.shape_of(proto)
    if not proto.tensor_content or dtype is dtypes.string:
        array = tensor_proto.make_ndarray(proto)
        if array.size and not any(array.strides):  # One element, repeated: keep it that way.
            return p.full(shape, array.flat[0], array.dtype)
        return p.constant(array)

    def load() -> p.Array:
        try:
            return tensor_proto.make_ndarray(proto)
        except OpError as error:
            raise node_for_errors.blame(error) from None

    # The graph keeps the constant, and must not keep this plan's nodes alive through it.
    node_for_errors = Node(node.name, node.type, node.dtypes, node.origin)
    return deferred_constant(shape, dtype.storage, load)
