"""The nodes and edges of a graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from gpusess.dtypes import DType
from gpusess.formats import attrs
from gpusess.formats.op_defs import OpSignature
from gpusess.formats.schema import Message
from gpusess.graph import defaults, shapes
from gpusess.graph.operators import Operators
from gpusess.graph.scopes import COLOCATION_PREFIX
from gpusess.tensor_shape import TensorShape

if TYPE_CHECKING:
    from gpusess.graph.contexts import Context
    from gpusess.graph.graph import Graph


class Operation:
    """A node, as `tf.Operation`. `signature` is None for an op type that nobody defines."""

    context: Context | None = None  # The `cond` branch or `while_loop` that it was built in.

    def __init__(
        self,
        graph: Graph,
        node_def: Message,
        signature: OpSignature | None,
        producer: int,
        output_dtypes: Sequence[DType] = (),
    ) -> None:
        self.graph = graph
        self.node_def = node_def
        self.name: str = node_def.name
        self.type: str = node_def.op
        self.signature = signature
        self.producer = producer  # The GraphDef version that the node was written for.
        self.inputs: tuple[Tensor, ...] = ()
        self.control_inputs: list[Operation] = []
        self.outputs = [Tensor(self, index, dtype) for index, dtype in enumerate(output_dtypes)]

    @property
    def device(self) -> str:
        return str(self.node_def.device)

    @property
    def op_def(self) -> Message:
        return self.signature.op_def if self.signature else None

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        if self.signature and name in self.signature.attr_types:
            return attrs.decode(self.signature.attr(self.node_def.attr, name))
        if name in self.node_def.attr:
            return attrs.decode(self.node_def.attr[name])
        raise ValueError(f"Operation {self.name!r} has no attr named {name!r}.")

    def colocation_groups(self) -> list[bytes]:
        listed = self.get_attr("_class") if "_class" in self.node_def.attr else []
        return listed or [COLOCATION_PREFIX + self.name.encode()]

    def write_edges(self) -> None:
        """Make the NodeDef say what `inputs` and `control_inputs` do."""
        self.node_def.input[:] = input_references(self.inputs, self.control_inputs)

    def run(self, feed_dict: Any = None, session: Any = None) -> None:
        defaults.run_in(session, self, feed_dict)

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"

    def __str__(self) -> str:
        return str(self.node_def)


class Tensor(Operators):
    """An output of an operation, as the symbolic `tf.Tensor`."""

    __slots__ = ("dtype", "given_shape", "knowledge", "op", "value_index")

    def __init__(self, op: Operation, value_index: int, dtype: DType) -> None:
        self.op = op
        self.value_index = value_index
        self.dtype = dtype
        self.given_shape: TensorShape | None = None  # By `set_shape`.
        self.knowledge: shapes.Knowledge | None = None  # Inferred when it is first needed.

    @property
    def name(self) -> str:
        return f"{self.op.name}:{self.value_index}"

    @property
    def graph(self) -> Graph:
        return self.op.graph

    @property
    def device(self) -> str:
        return self.op.device

    @property
    def shape(self) -> TensorShape:
        return shapes.knowledge_of(self).shape

    def as_tensor(self) -> Tensor:
        return self

    def set_shape(self, shape: Any) -> None:
        """Add to what is known of the shape. Feeds are checked against it; runs are not."""
        self.shape.merge_with(shape)
        self.given_shape = TensorShape(shape).merge_with(self.given_shape)
        self.knowledge = None

    def assume_shape(self, shape: TensorShape) -> None:
        """Replace what is known of the shape, as for a variable that a loop may change."""
        self.knowledge = shapes.of_shape(shape, self, is_exact=False)

    def consumers(self) -> list[Operation]:
        return self.graph.consumers(self)

    def eval(self, feed_dict: Any = None, session: Any = None) -> Any:
        return defaults.run_in(session, self, feed_dict)

    def __bool__(self) -> NoReturn:
        raise TypeError(f"{self!r} is symbolic, and has no truth value; use cond() or `is None`")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NoReturn:
        raise TypeError(f"{self!r} is symbolic, and has no value until a session runs it")

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"

    def __str__(self) -> str:
        shape = f", shape={self.shape}" if self.shape else ""
        device = f", device={self.device}" if self.device else ""
        return f'Tensor("{self.name}"{shape}, dtype={self.dtype.name}{device})'


def input_references(inputs: Sequence[Tensor], controls: Sequence[Operation]) -> list[str]:
    """The `input` field of a NodeDef."""
    data = [tensor.name if tensor.value_index else tensor.op.name for tensor in inputs]
    return data + [f"^{operation.name}" for operation in controls]


def referenced_node(reference: str) -> str:
    """The name of the node in `node`, `node:1` or `^node`."""
    return reference.lstrip("^").partition(":")[0]
