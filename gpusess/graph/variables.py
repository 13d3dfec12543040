"""Variables as a graph sees them. Their values belong to each session."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

from gpusess import dtypes
from gpusess.dtypes import DType
from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph import defaults
from gpusess.graph.building import convert_to_tensor, name_scope, op, operation
from gpusess.graph.collections import GraphKeys
from gpusess.graph.graph import Graph, get_default_graph
from gpusess.graph.names import is_in_scope, prepend_scope, strip_scope
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.operators import Operators
from gpusess.tensor_shape import TensorShape


class SaveSliceInfo(NamedTuple):
    """Where a variable lies within the partitioned variable that a checkpoint names."""

    full_name: str
    full_shape: Sequence[int]
    var_offset: Sequence[int]
    var_shape: Sequence[int]

    @property
    def spec(self) -> str:
        """The slice as SaveV2 and RestoreV2 take it."""
        extents = zip(self.var_offset, self.var_shape, strict=True)
        slices = ":".join(f"{start},{length}" for start, length in extents)
        return f"{' '.join(map(str, self.full_shape))} {slices}"


class Variable(Operators):
    """As `tf.compat.v1.Variable`: a resource variable, unless `use_resource` is False.

    `handle` is the output of the variable's own node: a resource, or a reference.
    """

    handle: Tensor
    initializer: Operation | None
    initial_value: Tensor | None
    trainable: bool
    save_slice_info: SaveSliceInfo | None = None
    _snapshot: Tensor

    def __init__(
        self,
        initial_value: Any = None,
        trainable: bool | None = None,
        collections: Iterable[str] | None = None,
        validate_shape: bool = True,
        name: str | None = None,
        dtype: Any = None,
        use_resource: bool | None = None,
        shape: Any = None,
    ) -> None:
        if initial_value is None:
            raise ValueError("A Variable needs an initial_value")
        self.trainable = trainable is None or trainable
        with name_scope(name, "Variable", [initial_value]) as scope:
            graph = get_default_graph()
            with graph.control_dependencies(None):
                value = initial_value() if callable(initial_value) else initial_value
                if isinstance(value, Variable):
                    value = value.initialized_value()
                self.initial_value = convert_to_tensor(value, dtype, "initial_value")
                if shape is None and validate_shape:
                    shape = self.initial_value.shape
                self._add_nodes(self.initial_value, TensorShape(shape), scope, use_resource)
        keys = [GraphKeys.GLOBAL_VARIABLES] if collections is None else list(collections)
        graph.add_to_collections(keys + [GraphKeys.TRAINABLE_VARIABLES] * self.trainable, self)

    def _add_nodes(
        self, initial: Tensor, shape: TensorShape, scope: str, use_resource: bool | None
    ) -> None:
        dtype = initial.dtype.base_dtype
        if use_resource is False:
            self.handle = op("VariableV2", name=scope, dtype=dtype, shape=shape)
            self.initializer = self.assign(initial, name="Assign").op
            with self.graph.colocate_with(self.op):
                self._snapshot = op("Identity", self.handle, name="read")
        else:
            self.handle = op(
                "VarHandleOp", name=scope, dtype=dtype, shape=shape, shared_name=scope[:-1]
            )
            self.initializer = self.assign(initial, name="Assign", read_value=False)
            with name_scope("Read"):
                self._snapshot = self.value()

    @classmethod
    def from_proto(
        cls, variable_def: Message, import_scope: str | None = None, graph: Graph | None = None
    ) -> Self:
        """The variable whose nodes are in the graph already."""
        graph = graph or get_default_graph()

        def find(name: str) -> Any:
            return graph.as_graph_element(prepend_scope(name, import_scope))

        def find_optional(name: str) -> Any:
            is_there = name and prepend_scope(name, import_scope).partition(":")[0] in graph
            return find(name) if is_there else None

        self = cls.__new__(cls)
        self.handle = graph.get_tensor_by_name(
            prepend_scope(variable_def.variable_name, import_scope)
        )
        self.initializer = find_optional(variable_def.initializer_name)
        self.initial_value = find_optional(variable_def.initial_value_name)
        snapshot = find_optional(variable_def.snapshot_name)
        self._snapshot = self._fresh_value() if snapshot is None else snapshot
        self.trainable = variable_def.trainable
        if variable_def.HasField("save_slice_info_def"):
            part = variable_def.save_slice_info_def
            self.save_slice_info = SaveSliceInfo(
                prepend_scope(part.full_name, import_scope),
                *map(list, (part.full_shape, part.var_offset, part.var_shape)),
            )
        return self

    @classmethod
    def from_handle(cls, handle: Tensor) -> Self:
        """The variable of a reference or of a VarHandleOp's output, which no collection lists."""
        if not handle.dtype.is_ref and handle.op.type != "VarHandleOp":
            raise TypeError(f"Expected a variable, got {handle!r}")
        definition = schema.message_class("VariableDef")(variable_name=handle.name)
        return cls.from_proto(definition, graph=handle.graph)

    def to_proto(self, export_scope: str | None = None) -> Message:
        """The VariableDef, or None if the variable is outside the scope."""
        if not is_in_scope(self.name, export_scope):
            return None
        elements = {
            "variable_name": self.handle,
            "initializer_name": self.initializer,
            "initial_value_name": self.initial_value,
            "snapshot_name": self._snapshot,
        }
        names = {
            key: strip_scope(x.name, export_scope) for key, x in elements.items() if x is not None
        }
        proto = schema.message_class("VariableDef")(
            **names, is_resource=self.is_resource, trainable=self.trainable
        )
        if part := self.save_slice_info:
            part = part._replace(full_name=strip_scope(part.full_name, export_scope))
            proto.save_slice_info_def.MergeFrom(type(proto.save_slice_info_def)(**part._asdict()))
        return proto

    @property
    def is_resource(self) -> bool:
        return self.handle.dtype is dtypes.resource

    @property
    def name(self) -> str:
        return self.handle.name

    @property
    def op(self) -> Operation:
        return self.handle.op

    @property
    def graph(self) -> Graph:
        return self.handle.graph

    @property
    def device(self) -> str:
        return self.handle.device

    @property
    def dtype(self) -> DType:
        return self.op.get_attr("dtype") if self.is_resource else self.handle.dtype

    @property
    def shape(self) -> TensorShape:
        return self.op.get_attr("shape") if self.is_resource else self.handle.shape

    def _as_graph_element(self) -> Tensor:
        """What a session fetches or feeds for the variable."""
        return self._snapshot if self.is_resource else self.handle

    def value(self) -> Tensor:
        return self._fresh_value() if self.is_resource else self._snapshot

    as_tensor = value

    def _fresh_value(self) -> Tensor:
        if self.is_resource:
            return op("ReadVariableOp", self.handle, dtype=self.dtype)
        return self.handle

    def read_value(self) -> Tensor:
        """A read that obeys the control dependencies around the call."""
        return op("Identity", self._fresh_value(), name="read")

    def is_initialized(self, name: str | None = None) -> Tensor:
        op_type = "VarIsInitializedOp" if self.is_resource else "IsVariableInitialized"
        return op(op_type, self.handle, name=name)

    def initialized_value(self) -> Tensor:
        """The value, or the initial value if there is none yet: for initializing others."""
        from gpusess.graph.builders.control_flow import cond

        result: Tensor = cond(self.is_initialized(), self.read_value, lambda: self.initial_value)
        return result

    def assign(
        self, value: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._update("Assign", value, name, read_value)

    def assign_add(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._update("AssignAdd", delta, name, read_value)

    def assign_sub(
        self, delta: Any, use_locking: Any = None, name: str | None = None, read_value: bool = True
    ) -> Any:
        return self._update("AssignSub", delta, name, read_value)

    def _update(self, op_type: str, value: Any, name: str | None, read_value: bool) -> Any:
        """The new value, or just the operation. Updates are atomic whatever `use_locking` says."""
        with self.graph.as_default():
            value = convert_to_tensor(value, self.dtype)
        if not self.shape.is_compatible_with(value.shape):
            raise ValueError(f"Cannot assign shape {value.shape} to {self!r}")
        if not self.is_resource:
            checks = {} if self.shape or op_type != "Assign" else {"validate_shape": False}
            updated = op(op_type, self.handle, value, name=name, **checks)
            return updated if read_value else updated.op
        update = operation(f"{op_type}VariableOp", self.handle, value, name=name)
        if not read_value:
            return update
        with self.graph.control_dependencies([update]):
            return self.value()

    def eval(self, session: Any = None) -> Any:
        return defaults.run_in(session, self, None)

    def load(self, value: Any, session: Any = None) -> None:
        """Give the variable a value without adding to the graph."""
        if self.initializer is None:
            raise ValueError(f"{self!r} has no initializer to load a value through")
        self.initializer.run({self.initializer.inputs[1]: value}, session)

    def __repr__(self) -> str:
        return f"<tf.Variable {self.name!r} shape={self.shape} dtype={self.dtype.name}>"
