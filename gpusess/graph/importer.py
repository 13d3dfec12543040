"""Adds the nodes of a GraphDef to a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpusess import dtypes
from gpusess.backend.device_spec import DeviceSpec
from gpusess.formats import schema
from gpusess.formats.op_defs import OpSignature
from gpusess.formats.schema import Message
from gpusess.graph.graph import GRAPH_DEF_VERSION, Graph, get_default_graph
from gpusess.graph.operation import Operation, Tensor

COLOCATION_PREFIX = b"loc:@"


def import_graph_def(
    graph_def: Message,
    input_map: Mapping[str, Tensor] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
) -> list[Tensor | Operation] | None:
    """As `tf.import_graph_def`. If it fails, the graph has gained no node.

    An op that gpusess cannot run, or does not know at all, is an error only once a run needs it.
    """
    graph_def = schema.adopt("GraphDef", graph_def)
    return import_owned(get_default_graph(), graph_def, input_map, return_elements, name)


def import_owned(
    graph: Graph,
    graph_def: Message,
    input_map: Mapping[str, Tensor] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
) -> list[Tensor | Operation] | None:
    """`import_graph_def` without the copy: the graph takes over the message, and changes it."""
    if graph_def.versions.min_consumer > GRAPH_DEF_VERSION:
        raise ValueError(
            f"The GraphDef needs a reader of version {graph_def.versions.min_consumer} or later; "
            f"gpusess reads up to {GRAPH_DEF_VERSION}"
        )
    with graph.lock:
        for function in graph_def.library.function:
            if graph.functions.setdefault(function.signature.name, function) != function:
                raise ValueError(f"The graph has another function {function.signature.name!r}")
        scope = "import" if name is None else name.rstrip("/")
        prefix = f"{graph.unique_name(scope)}/" if scope else ""
        importer = _Importer(graph, graph_def, prefix)
        importer.connect(input_map or {})
        returned = None if return_elements is None else list(map(importer.find, return_elements))
        graph.add_operations(importer.operations.values())
    return returned


class _Importer:
    def __init__(self, graph: Graph, graph_def: Message, prefix: str) -> None:
        self.graph = graph
        self.prefix = prefix
        self.operations: dict[str, Operation] = {}  # By their names in the GraphDef.
        self.is_renamed = bool(prefix)
        producer = graph_def.versions.producer
        names = {node.name for node in graph_def.node}
        for node in graph_def.node:
            name = node.name
            if name in self.operations:
                raise ValueError(f"Node {name!r} is not unique")
            if prefix or name in graph:
                node.name = prefix + name
                while node.name in graph or (not prefix and node.name in names):
                    node.name = graph.unique_name(prefix + name)
                self.is_renamed = True
            try:
                DeviceSpec.from_string(node.device)
                self.operations[name] = Operation(graph, node, self._signature(node), producer)
            except ValueError as error:
                raise ValueError(f"Node {name!r} ({node.op}): {error}") from None

    def _signature(self, node: Message) -> OpSignature | None:
        """None, too, for a dtype that we lack: either way the node can be loaded but not run."""
        signature = self.graph.signature(node.op)
        if signature:
            attrs = node.attr
            for name in signature.attr_types:
                signature.attr(attrs, name)
            try:
                signature.dtypes(attrs, signature.inputs + signature.outputs)
            except TypeError:
                return None
        return signature

    def find(self, name: str) -> Tensor | Operation:
        op_name, colon, index = name.partition(":")
        operation = self.operations.get(op_name)
        if operation and not colon:
            return operation
        if operation and index.isdecimal() and int(index) < len(operation.outputs):
            return operation.outputs[int(index)]
        raise ValueError(f"{name!r} was not found in the GraphDef")

    def connect(self, input_map: Mapping[str, Tensor]) -> None:
        replacements = {
            self.find(name if ":" in name else f"{name}:0"): self.graph.as_graph_element(tensor)
            for name, tensor in input_map.items()
        }
        for name, operation in self.operations.items():
            try:
                self._connect(operation, replacements)
            except ValueError as error:
                raise ValueError(f"Node {name!r} ({operation.type}): {error}") from None
        if self.is_renamed or replacements:
            for operation in self.operations.values():
                self._update_references(operation)
        self._refuse_cycles()

    def _connect(self, operation: Operation, replacements: Mapping[Any, Any]) -> None:
        node, signature = operation.node_def, operation.signature
        expected = signature.dtypes(node.attr, signature.inputs) if signature else None
        inputs: list[Tensor] = []
        for reference in node.input:
            name, _, index = reference.lstrip("^").partition(":")
            source = self.operations.get(name)
            if source is None:
                raise ValueError(f"unknown input node {reference!r}")
            if reference[0] == "^":
                operation.control_inputs.append(source)
                continue
            wanted = expected[len(inputs)] if expected and len(inputs) < len(expected) else None
            tensor = _output(source, int(index or 0), wanted)
            replacement = replacements.get(tensor, tensor)
            assert isinstance(replacement, Tensor)
            # Reference types are not compared: freezing leaves constants in their place.
            mismatch = wanted and wanted.base_dtype is not replacement.dtype.base_dtype
            if wanted and mismatch and replacement.op.signature:
                raise ValueError(
                    f"input {len(inputs)} was passed {replacement.dtype.name} from "
                    f"{replacement.name}, incompatible with expected {wanted.name}"
                )
            inputs.append(replacement)
        if expected is not None and len(inputs) != len(expected):
            raise ValueError(f"expected {len(expected)} inputs, got {len(inputs)}")
        operation.inputs = tuple(inputs)

    def _update_references(self, operation: Operation) -> None:
        node = operation.node_def
        node.input[:] = input_references(operation.inputs, operation.control_inputs)
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            peers = [group.removeprefix(COLOCATION_PREFIX).decode() for group in groups]
            kept = [self.operations[peer].name for peer in peers if peer in self.operations]
            groups[:] = [COLOCATION_PREFIX + name.encode() for name in kept]
        if "frame_name" in node.attr:  # Two imports of one loop must not share its frame.
            frame = node.attr["frame_name"]
            frame.s = (self.prefix or f"{self.graph.version}/").encode() + frame.s

    def _refuse_cycles(self) -> None:
        """Only a loop's back edge may close a cycle."""
        waiting: dict[Operation, int] = dict.fromkeys(self.operations.values(), 0)
        followers: dict[Operation, list[Operation]] = {operation: [] for operation in waiting}
        for operation in followers:
            for source in [tensor.op for tensor in operation.inputs] + operation.control_inputs:
                if source in followers and not source.type.endswith("NextIteration"):
                    followers[source].append(operation)
                    waiting[operation] += 1
        ready = [operation for operation, count in waiting.items() if count == 0]
        for operation in ready:
            for follower in followers[operation]:
                waiting[follower] -= 1
                if waiting[follower] == 0:
                    ready.append(follower)
        if len(ready) < len(waiting):
            stuck = next(operation for operation, count in waiting.items() if count)
            raise ValueError(f"Node {stuck.name!r} is in a cycle, or depends on one")


_MOST_UNKNOWN_OUTPUTS = 1 << 16


def _output(source: Operation, index: int, wanted: dtypes.DType | None) -> Tensor:
    if source.signature is None and index < _MOST_UNKNOWN_OUTPUTS:
        # All that can be known of an unknown op's outputs is what their readers expect.
        while len(source.outputs) <= index:
            source.outputs.append(Tensor(source, len(source.outputs), dtypes.variant))
        if wanted:
            source.outputs[index].dtype = wanted.base_dtype
    if not 0 <= index < len(source.outputs):
        raise ValueError(f"{source.name!r} has {len(source.outputs)} outputs, so no output {index}")
    return source.outputs[index]


def input_references(inputs: Sequence[Tensor], controls: Sequence[Operation]) -> list[str]:
    """The `input` field of a NodeDef."""
    data = [tensor.name if tensor.value_index else tensor.op.name for tensor in inputs]
    return data + [f"^{operation.name}" for operation in controls]
