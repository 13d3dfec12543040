"""Prunes a graph to what a request needs, inlining function calls on the way.

Nodes are made on demand, from the fetches backward. A node's edges are looked up later, from a work
list, so that no graph is too deep and loops need no special care.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from gpusess.dtypes import DType
from gpusess.errors import (
    InvalidArgumentError,
    NotFoundError,
    OpError,
    ResourceExhaustedError,
    UnimplementedError,
)
from gpusess.formats.inlining import inlined_size
from gpusess.formats.schema import Message
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.limits import MAX_INLINED_NODES, MAX_NESTING, MAX_PLAN_TENSORS
from gpusess.runtime import functional
from gpusess.runtime.nodes import Kind, Node, Port


class FlatGraph(NamedTuple):
    nodes: list[Node]
    feeds: list[Node]
    fetches: list[Port]


class Expansion(Protocol):
    """What a NodeDef became."""

    def output(self, index: int) -> Port: ...

    def done(self) -> Node:
        """The node for a control edge to come from."""


class _Single(NamedTuple):
    node: Node

    def output(self, index: int) -> Port:
        if not 0 <= index < len(self.node.dtypes) and self.node.kind is not Kind.MISSING:
            raise InvalidArgumentError.of(f"{self.node.name!r} has no output {index}")
        return Port(self.node, index)

    def done(self) -> Node:
        return self.node


def flatten(
    graph: Graph, feeds: Sequence[Tensor], fetches: Sequence[Tensor], targets: Sequence[Operation]
) -> FlatGraph:
    builder = Builder(graph)
    scope = _GraphScope(builder, feeds)
    for target in targets:
        scope.expand(target).done()
    fetched = [builder.by_value(scope.port(tensor)) for tensor in fetches]
    builder.finish()
    return FlatGraph(builder.nodes, [port.node for port in scope.fed.values()], fetched)


Edges = Callable[[], tuple[list[Port], list[Node]]]


class LazyEdges(NamedTuple):
    """A NodeDef's edges. Looking one up makes the node at its other end a part of the plan."""

    input_count: int
    input: Callable[[int], Port]
    controls: Callable[[], list[Node]]

    def all(self) -> tuple[list[Port], list[Node]]:
        return [self.input(i) for i in range(self.input_count)], self.controls()


class Builder:
    """Collects nodes, and looks up their edges."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.nodes: list[Node] = []
        self._pending: list[tuple[Node, Edges]] = []
        self._inlined = self._tensors = 0
        self._function_sizes: dict[str, int] = {}

    def count_call(self, caller: Node, name: str, is_outermost: bool) -> None:
        """Refuse the nodes that calls within calls would multiply to, before they are made."""
        if is_outermost:
            self._inlined += inlined_size(name, self.graph.functions, self._function_sizes)
        if self._inlined > MAX_INLINED_NODES:
            message = f"inlining {name!r} gives over {MAX_INLINED_NODES:,} nodes"
            raise caller.blame(ResourceExhaustedError.of(message))

    def add(self, node: Node, edges: Edges) -> Node:
        self._tensors += len(node.dtypes) or 1
        if self._tensors > MAX_PLAN_TENSORS:
            message = f"the run needs over {MAX_PLAN_TENSORS:,} tensors"
            raise node.blame(ResourceExhaustedError.of(message))
        self.nodes.append(node)
        self._pending.append((node, edges))
        return node

    def by_value(self, port: Port, reader: Node | None = None) -> Port:
        """The port itself, or a read of the reference that it gives."""
        source = port.node
        if source.kind is Kind.MISSING or not port.dtype.is_ref:
            return port
        read = Node(f"{source.name}/_read", "_ReadRef", [port.dtype.base_dtype], source.origin)
        read.inputs = [port]
        if reader and reader.kind is not Kind.MERGE:
            # The reader must see every write that it is ordered after.
            read.controls, read.after = reader.controls, [x.node for x in reader.inputs]
        self.nodes.append(read)
        return Port(read)

    def finish(self) -> None:
        while self._pending:
            node, edges = self._pending.pop()
            try:
                node.inputs, node.controls = edges()
            except OpError as error:
                raise node.blame(error) from None
            takes_ref = []
            for formal in node.signature.inputs if node.signature else ():
                assert node.signature
                takes_ref += [formal.is_ref] * node.signature.count(node.attrs, formal)
            if node.signature and len(takes_ref) != len(node.inputs):
                message = f"expected {len(takes_ref)} inputs, got {len(node.inputs)}"
                raise node.blame(InvalidArgumentError.of(message))
            node.inputs = [
                port if takes_ref and takes_ref[i] else self.by_value(port, node)
                for i, port in enumerate(node.inputs)
            ]


class Scope:
    """The graph, or one inlined copy of a function."""

    def __init__(self, builder: Builder, depth: int) -> None:
        self.builder = builder
        self.depth = depth

    def lower(self, node: Node, edges: LazyEdges) -> Expansion:
        if node.signature is None:
            node.kind = Kind.MISSING
        elif node.type in functional.EXPANSIONS:
            return functional.EXPANSIONS[node.type](self, node, edges)
        elif node.type in self.builder.graph.functions:
            return functional.Call(self, node, edges)
        elif node.kind is Kind.ENTER:
            node.frame_name = node.signature.attr(node.attrs, "frame_name").s
            node.is_invariant = node.signature.attr(node.attrs, "is_constant").b
        return _Single(self.builder.add(node, edges.all))

    def inline(
        self,
        caller: Node,
        label: str,
        function: tuple[str, Mapping[str, Message]],
        arguments: Callable[[int], Port],
        pivot: Node,
    ) -> FunctionScope:
        """A copy of a function (its name and attributes) that runs if and after `pivot` does."""
        name, attrs = function
        if name not in self.builder.graph.functions:
            raise caller.blame(NotFoundError.of(f"the function {name!r} is not in the graph"))
        if self.depth >= MAX_NESTING:
            raise caller.blame(
                UnimplementedError.of(
                    f"the function {name!r} is recursive, or calls nest over {MAX_NESTING} deep"
                )
            )
        self.builder.count_call(caller, name, self.depth == 0)
        return FunctionScope(self, caller, label, name, attrs, arguments, pivot)


class _GraphScope(Scope):
    def __init__(self, builder: Builder, feeds: Sequence[Tensor]) -> None:
        super().__init__(builder, 0)
        self._expansions: dict[Operation, Expansion] = {}
        self.fed = {
            x: Port(
                builder.add(Node(x.name, "_Feed", [x.dtype.base_dtype], x.op), lambda: ([], []))
            )
            for x in feeds
        }

    def port(self, tensor: Tensor) -> Port:
        return self.fed.get(tensor) or self.expand(tensor.op).output(tensor.value_index)

    def _control(self, op: Operation) -> Node:
        if op.type in ("Placeholder", "PlaceholderV2") and op.outputs[0] in self.fed:
            return self.fed[op.outputs[0]].node
        return self.expand(op).done()

    def expand(self, op: Operation) -> Expansion:
        if op not in self._expansions:
            dtypes = [tensor.dtype for tensor in op.outputs]
            node = Node(op.name, op.type, dtypes, op, op.device, op.signature, op.node_def.attr, op)
            edges = LazyEdges(
                len(op.inputs),
                lambda index: self.port(op.inputs[index]),
                lambda: list(map(self._control, op.control_inputs)),
            )
            self._expansions[op] = self.lower(node, edges)
        return self._expansions[op]


class FunctionScope(Scope):
    def __init__(
        self,
        parent: Scope,
        caller: Node,
        label: str,
        name: str,
        attrs: Mapping[str, Message],
        arguments: Callable[[int], Port],
        pivot: Node,
    ) -> None:
        super().__init__(parent.builder, parent.depth + 1)
        self.name = name
        self._caller, self._attrs, self._arguments, self._pivot = caller, attrs, arguments, pivot
        self._prefix = f"{caller.name}/{label}"
        self._function = self.builder.graph.functions[name]
        signature = self._function.signature
        self._definitions = {node.name: node for node in self._function.node_def}
        self._parameters = {formal.name: i for i, formal in enumerate(signature.input_arg)}
        self._results = [self._function.ret.get(formal.name, "") for formal in signature.output_arg]
        self._expansions: dict[str, Expansion] = {}

    def result(self, index: int) -> Port:
        if index >= len(self._results):
            raise InvalidArgumentError.of(f"the function {self.name!r} has no result {index}")
        return self._port(self._results[index])

    def passes_through(self, index: int) -> bool:
        """Whether result `index` is argument `index`, unchanged."""
        reference = self._results[index] if index < len(self._results) else ""
        for _ in self._definitions:
            definition = self._definitions.get(reference.partition(":")[0])
            if definition is None or definition.op != "Identity" or not definition.input:
                break
            reference = definition.input[0]
        return self._parameters.get(reference) == index

    def effects(self, only_declared: bool) -> list[Node]:
        """The nodes that must run whichever results are used."""
        names = sorted(self._function.control_ret.values())
        if names or only_declared:
            return [self._expand(name).done() for name in names]
        if not any(node.op == "Enter" for node in self._definitions.values()):
            # Functions from before control_ret ran all their stateful nodes.
            signatures = {
                name: self.builder.graph.signature(node.op)
                for name, node in self._definitions.items()
            }
            names = [name for name, found in signatures.items() if found and found.is_stateful]
        return [self._expand(name).done() for name in names]

    def _port(self, reference: str) -> Port:
        """References are `parameter`, or `node:output_argument:index`."""
        name, *rest = reference.split(":")
        if name in self._parameters and name not in self._definitions:
            return self._expand(name).output(0)
        expansion, definition = self._expand(name), self._definitions[name]
        signature = self.builder.graph.signature(definition.op)
        index = int(rest[-1]) if rest and rest[-1].isdecimal() else 0
        for formal in signature.outputs if signature and rest else ():
            if formal.name == rest[0] or rest[0].isdecimal():
                break
            assert signature
            index += signature.count(self._attrs_of(definition), formal)
        return expansion.output(index)

    def _attrs_of(self, definition: Message) -> Mapping[str, Message]:
        attrs: Mapping[str, Message] = definition.attr
        if not self._function.signature.attr:
            return attrs
        return {key: self._attrs.get(attr.placeholder, attr) for key, attr in attrs.items()}

    def _edges(self, definition: Message) -> LazyEdges:
        references = list(definition.input)
        inputs = [name for name in references if name[:1] != "^"]

        def controls() -> list[Node]:
            named = [self._expand(name[1:]).done() for name in references if name[:1] == "^"]
            return named if references else [self._pivot]

        return LazyEdges(len(inputs), lambda index: self._port(inputs[index]), controls)

    def _expand(self, name: str) -> Expansion:
        if name not in self._expansions:
            self._expansions[name] = self._lower(name)
        return self._expansions[name]

    def _lower(self, name: str) -> Expansion:
        caller, full_name = self._caller, self._prefix + name
        if name not in self._definitions:
            if name not in self._parameters:
                raise InvalidArgumentError.of(f"the function {self.name!r} has no node {name!r}")
            argument = self._arguments(self._parameters[name])
            node = Node(full_name, "Identity", [argument.dtype], caller.origin)
            return _Single(self.builder.add(node, lambda: ([argument], [self._pivot])))
        definition = self._definitions[name]
        attrs, signature = self._attrs_of(definition), self.builder.graph.signature(definition.op)
        dtypes: list[DType] = []
        try:
            dtypes = signature.dtypes(attrs, signature.outputs) if signature else []
        except TypeError:
            signature = None
        except ValueError as error:
            raise InvalidArgumentError.of(f"{full_name!r}: {error}") from None
        device = definition.device or caller.requested_device
        identity = None if self._function.signature.attr else (self.name, name)
        node = Node(
            full_name, definition.op, dtypes, caller.origin, device, signature, attrs, identity
        )
        expansion = self.lower(node, self._edges(definition))
        node.frame_name = self._prefix.encode() + node.frame_name
        return expansion
