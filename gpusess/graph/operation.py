"""The nodes and edges of a graph."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from gpusess.dtypes import DType
from gpusess.formats import attrs
from gpusess.formats.op_defs import OpSignature
from gpusess.formats.schema import Message
from gpusess.tensor_shape import TensorShape

if TYPE_CHECKING:
    from gpusess.graph.graph import Graph

_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21


class Operation:
    """A node, as `tf.Operation`. `signature` is None for an op type that nobody defines."""

    def __init__(
        self, graph: Graph, node_def: Message, signature: OpSignature | None, producer: int
    ) -> None:
        self.graph = graph
        self.node_def = node_def
        self.name: str = node_def.name
        self.type: str = node_def.op
        self.signature = signature
        self.producer = producer  # The GraphDef version that the node was written for.
        self.inputs: tuple[Tensor, ...] = ()
        self.control_inputs: list[Operation] = []
        dtypes = signature.dtypes(node_def.attr, signature.outputs) if signature else []
        self.outputs = [Tensor(self, index, dtype) for index, dtype in enumerate(dtypes)]

    @property
    def device(self) -> str:
        return str(self.node_def.device)

    def values(self) -> tuple[Tensor, ...]:
        return tuple(self.outputs)

    def get_attr(self, name: str) -> Any:
        if name in self.node_def.attr:
            return attrs.decode(self.node_def.attr[name])
        if self.signature and name in self.signature.defaults:
            return attrs.decode(self.signature.defaults[name])
        raise ValueError(f"Operation {self.name!r} has no attr named {name!r}.")

    def __repr__(self) -> str:
        return f"<tf.Operation {self.name!r} type={self.type}>"


class Tensor:
    """An output of an operation, as the symbolic `tf.Tensor`."""

    __slots__ = ("dtype", "op", "value_index")

    def __init__(self, op: Operation, value_index: int, dtype: DType) -> None:
        self.op = op
        self.value_index = value_index
        self.dtype = dtype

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
        """The shape that the node declares, which a feed must match."""
        op = self.op
        if op.type == "Const":
            return TensorShape(op.get_attr("value").tensor_shape)
        if not op.type.startswith("Placeholder"):
            return TensorShape(None)
        shape: TensorShape = op.get_attr("shape")
        is_old = (
            op.type == "Placeholder" and op.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
        )
        return TensorShape(None) if is_old and shape.rank == 0 else shape

    def get_shape(self) -> TensorShape:
        return self.shape

    def __repr__(self) -> str:
        return f"<tf.Tensor {self.name!r} shape={self.shape} dtype={self.dtype.name}>"
