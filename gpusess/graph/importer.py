"""Adds the nodes of a GraphDef to a graph."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from gpusess import dtypes
from gpusess.backend.device_spec import DeviceSpec
from gpusess.errors import printable
from gpusess.formats import schema
from gpusess.formats.op_defs import OpSignature, op_defs
from gpusess.formats.schema import Message
from gpusess.garbage import collection_paused
from gpusess.graph.building import convert_to_tensor
from gpusess.graph.graph import GRAPH_DEF_VERSION, Graph, get_default_graph
from gpusess.graph.names import UNBOUND_PREFIX, tensor_name
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.scopes import COLOCATION_PREFIX as COLOCATION_PREFIX
from gpusess.graph.variables import Variable
from gpusess.limits import MAX_EXTRA_OUTPUTS


def import_graph_def(
    graph_def: Message,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    *,
    control_dependency_map: Mapping[str, Any] | None = None,
    control_dependencies: Sequence[Any] = (),
) -> list[Tensor | Operation] | None:
    """As `tf.import_graph_def`. If it fails, the graph has gained no node.

    An op that gpusess cannot run, or does not know at all, is an error only once a run needs it.

    control_dependency_map: Control edges from these nodes come from the given operations instead.
    control_dependencies:   Every imported node runs after these.
    """
    return import_owned(
        get_default_graph(),
        schema.adopt("GraphDef", graph_def),
        input_map,
        return_elements,
        name,
        control_dependency_map,
        control_dependencies,
    )


def import_owned(
    graph: Graph,
    graph_def: Message,
    input_map: Mapping[str, Any] | None = None,
    return_elements: Sequence[str] | None = None,
    name: str | None = None,
    control_dependency_map: Mapping[str, Any] | None = None,
    control_dependencies: Sequence[Any] = (),
) -> list[Tensor | Operation] | None:
    """`import_graph_def` without the copy: the graph takes over the message, and changes it."""
    if isinstance(return_elements, str):
        raise TypeError("return_elements must be a list of names, not one name")
    controls = {f"^{key.lstrip('^')}": x for key, x in (control_dependency_map or {}).items()}
    with graph.lock, collection_paused():
        with graph.name_scope("import" if name is None else name) as prefix:
            importer = Importer(graph, graph_def, prefix)
        importer.connect({**(input_map or {}), **controls}, control_dependencies)
        returned = None if return_elements is None else list(map(importer.find, return_elements))
        importer.commit()
    return returned


def extend(graph: Graph, graph_def: Message) -> None:
    """Add nodes under their own names. Their inputs may be nodes that the graph has already."""
    with graph.lock:
        for node in graph_def.node:
            if node.name in graph:
                raise ValueError(f"The graph has a node named {node.name!r} already")
        importer = Importer(graph, graph_def, "", is_extension=True)
        importer.connect({})
        importer.commit()


class _Dtypes(NamedTuple):
    inputs: list[dtypes.DType]
    outputs: list[dtypes.DType]


@functools.lru_cache(maxsize=1024)
def _attr_names(signature: OpSignature) -> tuple[list[str], list[str]]:
    """The attributes that have no default, and those that decide the dtypes of the arguments."""
    required = [name for name in signature.attr_types if name not in signature.defaults]
    arguments = signature.inputs + signature.outputs
    named = {name for x in arguments for name in (x.type_attr, x.number_attr, x.type_list_attr)}
    return required, sorted(named - {""})


class Importer:
    """Make one, `connect` and `commit`, all under the graph's lock. Only `commit` adds nodes."""

    def __init__(
        self, graph: Graph, graph_def: Message, prefix: str, is_extension: bool = False
    ) -> None:
        graph.assert_not_finalized()
        if graph_def.versions.min_consumer > GRAPH_DEF_VERSION:
            raise ValueError(
                f"The GraphDef needs a reader of version {graph_def.versions.min_consumer} or "
                f"later; gpusess reads up to {GRAPH_DEF_VERSION}"
            )
        for function in graph_def.library.function:
            if function.signature.name in op_defs():
                raise ValueError(f"The function {function.signature.name!r} has the name of an op")
            known = graph.functions.setdefault(function.signature.name, function)
            if known is not function and known != function:
                raise ValueError(f"The graph has another function {function.signature.name!r}")
        self.graph = graph
        self.prefix = prefix
        self.operations: dict[str, Operation] = {}  # By their names in the GraphDef.
        self._is_extension = is_extension
        self._is_renamed = bool(prefix)
        self._input_dtypes: dict[Operation, list[dtypes.DType]] = {}
        self._extra_outputs = 0
        self._known_dtypes: dict[object, _Dtypes | None] = {}
        producer, nodes = graph_def.versions.producer, list(graph_def.node)
        names = [node.name for node in nodes]
        taken = set(names)
        for name, node in zip(names, nodes, strict=True):
            if name in self.operations:
                raise ValueError(f"Node {name!r} is not unique")
            if prefix or name in graph:
                node.name = prefix + name
                while node.name in graph or (not prefix and node.name in taken):
                    with graph.name_scope(prefix):
                        node.name = graph.unique_name(name)
                self._is_renamed = True
            try:
                self.operations[name] = self._operation(node, producer)
            except ValueError as error:
                raise ValueError(f"Node {name!r} ({printable(node.op)}): {error}") from None

    def _count_extra_outputs(self, count: int) -> None:
        self._extra_outputs += max(count, 0)
        if self._extra_outputs > MAX_EXTRA_OUTPUTS:
            raise ValueError(f"the nodes so far have over {MAX_EXTRA_OUTPUTS:,} extra outputs")

    def _operation(self, node: Message, producer: int) -> Operation:
        DeviceSpec.from_string(node.device)
        signature = self.graph.signature(node.op)
        found = signature and self._dtypes(signature, node.attr)
        if not found:  # An op or a dtype that we lack: the node can be loaded, but not run.
            return Operation(self.graph, node, None, producer)
        if len(found.inputs) > len(node.input):  # Before a long list is kept for each node.
            raise ValueError(f"expected {len(found.inputs)} inputs, got {len(node.input)}")
        if len(found.outputs) > 1:
            self._count_extra_outputs(len(found.outputs) - 1)
        operation = Operation(self.graph, node, signature, producer, found.outputs)
        self._input_dtypes[operation] = found.inputs
        return operation

    def _dtypes(self, signature: OpSignature, attrs: Message) -> _Dtypes | None:
        """Worked out once for all the nodes that are alike, which is most of them."""
        required, deciding = _attr_names(signature)
        for name in required:
            if name not in attrs:
                raise ValueError(f"the attribute {name!r} is missing")
        key = signature, *[name in attrs and attrs[name].SerializeToString() for name in deciding]
        if key not in self._known_dtypes:
            try:
                both = [signature.dtypes(attrs, x) for x in (signature.inputs, signature.outputs)]
                self._known_dtypes[key] = _Dtypes(*both)
            except TypeError:
                self._known_dtypes[key] = None
        return self._known_dtypes[key]

    def commit(self) -> None:
        self.graph.add_operations(list(self.operations.values()))

    def find(self, name: str) -> Tensor | Operation:
        op_name, colon, index = name.partition(":")
        operation = self.operations.get(op_name)
        if operation and not colon:
            return operation
        if operation and index.isdecimal() and int(index) < len(operation.outputs):
            return operation.outputs[int(index)]
        raise ValueError(f"{name!r} was not found in the GraphDef")

    def connect(self, input_map: Mapping[str, Any], after: Sequence[Any] = ()) -> None:
        """Keys of `input_map` are tensors, or `^node` for the source of a control edge."""
        replacements = dict(self._replacement(*item) for item in input_map.items())
        for name, operation in self.operations.items():
            try:
                self._connect(operation, replacements)
            except ValueError as error:
                raise ValueError(f"Node {name!r} ({printable(operation.type)}): {error}") from None
        self._refuse_cycles()
        if after:
            self._order_after([self.graph.as_operation(item) for item in after])
        if self._is_renamed or replacements or after:
            for operation in self.operations.values():
                self._update_references(operation)

    def _replacement(self, key: str, value: Any) -> tuple[str, Any]:
        if not isinstance(key, str):
            raise TypeError(f"The keys of input_map are names, not {key!r}")
        is_control, is_unbound = key.startswith("^"), UNBOUND_PREFIX in key
        replaced = None if is_unbound else self.find(key[1:] if is_control else tensor_name(key))
        if is_control:
            return key, self.graph.as_operation(value)
        if isinstance(value, Variable):
            wants_handle = isinstance(replaced, Tensor) and replaced.dtype.is_handle
            value = value.handle if wants_handle else value.value()
        elif not isinstance(value, str) and not hasattr(value, "graph"):
            with self.graph.as_default(), self.graph.name_scope(f"{self.prefix}inputs/"):
                value = convert_to_tensor(value)
        return tensor_name(key), self.graph.as_graph_element(value, allow_operation=False)

    def _order_after(self, sources: list[Operation]) -> None:
        """The other imported nodes wait through those that have no imported input."""
        imported = set(self.operations.values())
        for operation in imported:
            before = [tensor.op for tensor in operation.inputs] + operation.control_inputs
            if imported.isdisjoint(before):
                operation.control_inputs += [x for x in sources if x not in before]

    def _connect(self, operation: Operation, replacements: Mapping[Any, Any]) -> None:
        expected = self._input_dtypes.get(operation)
        inputs: list[Tensor] = []
        for reference in operation.node_def.input:
            if reference.startswith("^"):
                source = replacements.get(reference) or self._source(reference[1:])
                operation.control_inputs.append(source)
                continue
            wanted = expected[len(inputs)] if expected and len(inputs) < len(expected) else None
            replacement = replacements.get(tensor_name(reference)) if replacements else None
            if replacement is None:
                name, _, index = reference.partition(":")
                replacement = self._output(self._source(name), int(index or 0), wanted)
            # Reference types are not compared: freezing leaves constants in their place.
            found = replacement.dtype
            mismatch = wanted and wanted is not found and wanted.base_dtype is not found.base_dtype
            if wanted and mismatch and replacement.op.signature:
                raise ValueError(
                    f"input {len(inputs)} was passed {replacement.dtype.name} from "
                    f"{replacement.name}, incompatible with expected {wanted.name}"
                )
            inputs.append(replacement)
        if expected is not None and len(inputs) != len(expected):
            raise ValueError(f"expected {len(expected)} inputs, got {len(inputs)}")
        operation.inputs = tuple(inputs)

    def _output(self, source: Operation, index: int, wanted: dtypes.DType | None) -> Tensor:
        if source.signature is None and index >= 0:
            self._count_extra_outputs(index - max(len(source.outputs) - 1, 0))
            # All that can be known of an unknown op's outputs is what their readers expect.
            while len(source.outputs) <= index:
                source.outputs.append(Tensor(source, len(source.outputs), dtypes.variant))
            if wanted:
                source.outputs[index].dtype = wanted.base_dtype
        if not 0 <= index < len(source.outputs):
            raise ValueError(
                f"{source.name!r} has {len(source.outputs)} outputs, so no output {index}"
            )
        return source.outputs[index]

    def _source(self, name: str) -> Operation:
        source = self.operations.get(name)
        if source is None and self._is_extension and name in self.graph:
            source = self.graph.find_operation(name)
        if source is None:
            raise ValueError(f"unknown input node {name!r}")
        return source

    def _update_references(self, operation: Operation) -> None:
        node = operation.node_def
        operation.write_edges()
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            peers = [
                group.removeprefix(COLOCATION_PREFIX).decode(errors="replace") for group in groups
            ]
            kept = [self.operations[peer].name for peer in peers if peer in self.operations]
            groups[:] = [COLOCATION_PREFIX + name.encode() for name in kept]
        if operation.type == "VarHandleOp" and "shared_name" in node.attr:
            shared_name = node.attr["shared_name"]  # Two imports must not share their variables.
            if shared_name.s and shared_name.s not in self._shared_with_functions:
                shared_name.s = self.prefix.encode() + shared_name.s
        if "frame_name" in node.attr:  # Two imports of one loop must not share its frame.
            frame = node.attr["frame_name"]
            frame.s = (self.prefix or f"{self.graph.version}/").encode() + frame.s

    @functools.cached_property
    def _shared_with_functions(self) -> set[bytes]:
        """The variables that functions find by name. Imports share functions, so those too."""
        nodes = (node for function in self.graph.functions.values() for node in function.node_def)
        return {node.attr["shared_name"].s for node in nodes if "shared_name" in node.attr}

    def _refuse_cycles(self) -> None:
        """Only a loop's back edge may close a cycle."""
        # A node that is listed after all its sources is in no cycle, and most are.
        doubtful = set(self.operations.values())
        for operation in self.operations.values():
            sources = [tensor.op for tensor in operation.inputs]
            if doubtful.isdisjoint(sources) and doubtful.isdisjoint(operation.control_inputs):
                doubtful.remove(operation)
        waiting = {operation: 0 for operation in self.operations.values() if operation in doubtful}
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
