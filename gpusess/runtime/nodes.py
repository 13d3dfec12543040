"""The nodes of a flattened graph, which has no calls and only Switch-style control flow."""

from __future__ import annotations

import enum
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gpusess.backend import Device
from gpusess.dtypes import DType
from gpusess.errors import OpError
from gpusess.formats.op_defs import OpSignature
from gpusess.formats.schema import Message
from gpusess.graph.operation import Operation
from gpusess.ops.registry import Lowering, find_lowering


class Kind(enum.Enum):
    OP = enum.auto()  # Has a function over Values.
    HOST = enum.auto()  # Has a function over NumPy arrays.
    MISSING = enum.auto()  # Has neither.
    FEED = enum.auto()
    CONSTANT = enum.auto()
    FORWARD = enum.auto()  # Its outputs are its inputs.
    COPY = enum.auto()  # The same, on another device.
    TRIGGER = enum.auto()  # Runs even if its control inputs are dead.
    SWITCH = enum.auto()
    MERGE = enum.auto()
    ENTER = enum.auto()
    EXIT = enum.auto()
    NEXT = enum.auto()
    LOOP_START = enum.auto()  # These two are instructions only, not nodes.
    LOOP_END = enum.auto()


class Manner(enum.Enum):
    """How an op runs. The last two are traced too if their inputs turn out to be constants."""

    TRACED = enum.auto()
    STATIC = enum.auto()  # Traced, and its outputs are constants.
    FLEXIBLE = (
        enum.auto()
    )  # In a program for shapes that recur, else by a script, to the same bits.
    EAGER = enum.auto()  # By a script.


_OPS_BY_KIND = {
    Kind.FEED: "_Feed",
    Kind.COPY: "_Copy",
    Kind.CONSTANT: "Const HostConst",
    Kind.FORWARD: "Identity IdentityN RefIdentity StopGradient PreventGradient Snapshot NoOp "
    "PlaceholderWithDefault GuaranteeConst LoopCond DeepCopy DebugGradientIdentity",
    Kind.TRIGGER: "ControlTrigger",
    Kind.SWITCH: "Switch RefSwitch _SwitchN",
    Kind.MERGE: "Merge RefMerge",
    Kind.ENTER: "Enter RefEnter",
    Kind.EXIT: "Exit RefExit",
    Kind.NEXT: "NextIteration RefNextIteration",
}
_CONTAINER_OPS = ("TensorArray", "TensorList", "StackPush", "StackPop")  # The starts of names.
STRUCTURAL_OPS = {name: kind for kind, names in _OPS_BY_KIND.items() for name in names.split()}


class Port(NamedTuple):
    node: Node
    output: int = 0

    @property
    def dtype(self) -> DType:
        return self.node.dtypes[self.output]


@dataclass(eq=False, slots=True)
class Node:
    """`origin` is the graph's operation that the node is, or was inlined from."""

    name: str
    type: str
    dtypes: Sequence[DType]
    origin: Operation
    requested_device: str = ""
    signature: OpSignature | None = None
    attrs: Mapping[str, Message] = field(default_factory=dict)
    identity: Any = None  # The same for every inlined copy of one node of a function.
    inputs: list[Port] = field(default_factory=list)
    controls: list[Node] = field(default_factory=list)
    after: list[Node] = field(default_factory=list)  # Run first, but their deadness is ignored.
    frame_name: bytes = b""  # For an Enter, the loop that it enters,
    is_invariant: bool = False  # and whether every iteration sees its value.
    device: Device | None = None
    placed_because: str = ""
    manner: Manner = Manner.TRACED
    kind: Kind = field(init=False)
    lowering: Lowering | None = field(init=False)

    def __post_init__(self) -> None:
        self.lowering = None if self.type in STRUCTURAL_OPS else find_lowering(self.type)
        if self.lowering:
            self.kind = Kind.HOST if self.lowering.on_host else Kind.OP
        else:
            self.kind = STRUCTURAL_OPS.get(self.type, Kind.MISSING)

    def __repr__(self) -> str:
        return f"<Node {self.name!r} {self.type}>"

    @property
    def is_stateful(self) -> bool:
        if (self.signature and self.signature.is_stateful) or (
            self.lowering and self.lowering.stateful
        ):
            return True
        return any(port.node.kind is Kind.MISSING or port.dtype.is_handle for port in self.inputs)

    @property
    def takes_container(self) -> bool:
        if self.kind is not Kind.OP or not self.type.startswith(_CONTAINER_OPS):
            return False
        return self.inputs[0].node.kind is not Kind.MISSING and self.inputs[0].dtype.is_handle

    def predecessors(self) -> list[Node]:
        """The nodes that run before this one within an iteration."""
        sources = [port.node for port in self.inputs if port.node.kind is not Kind.NEXT]
        return sources + self.controls + self.after

    def blame(self, error: OpError) -> OpError:
        """Name this node in an error that names none yet."""
        if error.op is None:
            error.op, error.node_def = self.origin, self.origin.node_def
            error.message = f"Node {self.name!r} ({self.type}): {error.message}"
            error.args = (error.message,)
        return error
