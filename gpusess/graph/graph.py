"""The graph, and the default graph of each thread."""

from __future__ import annotations

import contextlib
import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from gpusess.formats.attrs import shape_proto
from gpusess.formats.file_rules import FileRules
from gpusess.formats.op_defs import OpSignature, find_signature
from gpusess.formats.schema import GraphDef, Message
from gpusess.graph import shapes
from gpusess.graph.collections import Collections
from gpusess.graph.defaults import DefaultStack
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.scopes import Scopes, as_device_spec
from gpusess.primitives import Value

GRAPH_DEF_VERSION = 2474  # TensorFlow 2.22's.

_ROOT_NAME = re.compile(r"[A-Za-z0-9.][A-Za-z0-9_.\\/>-]*")
_NESTED_NAME = re.compile(r"[A-Za-z0-9_.\\/>-]*")


class Graph(Collections):
    """A dataflow graph, as `tf.Graph`. Nodes can be added, and never change afterward."""

    def __init__(self) -> None:
        super().__init__()
        self.scopes = Scopes()
        self.files = FileRules()
        self.seed: int | None = None
        self.next_op_seed = itertools.count().__next__
        self.finalized = False
        self.closed = False
        self.functions: dict[str, Message] = {}
        self.requested_devices: dict[str, Operation] = {}  # With the first node to ask for each.
        # Decoded constants, by operation or by (function, node name). Sessions share them, and
        # with them all that is derived from them.
        self.constants: dict[Any, Value] = {}
        self._operations: dict[str, Operation] = {}
        self._names_in_use: dict[str, int] = {}  # In lower case, with the next suffix to try.
        self._function_signatures: dict[str, OpSignature] = {}
        self._consumers: dict[Tensor, list[Operation]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        from gpusess.graph.pickling import reduce_graph  # It imports this module.

        return reduce_graph(self)

    # Life cycle

    def finalize(self) -> None:
        """Refuse new nodes and changes to collections. Sessions go on working."""
        self.finalized = True

    def unfinalize(self) -> None:
        self.finalized = False

    def close(self) -> None:
        """Let go of the nodes and weights. Only requests that a session knows already still run."""
        with self.lock:
            self.closed = True
            self._operations, self.functions, self.constants = {}, {}, {}
            self._collections, self.requested_devices, self._consumers = {}, {}, None

    def assert_open(self) -> None:
        if self.closed:
            raise RuntimeError("Attempted to use a closed Graph.")

    def assert_not_finalized(self) -> None:
        self.assert_open()
        if self.finalized:
            raise RuntimeError("Graph is finalized and cannot be modified.")

    # Scopes

    def as_default(self) -> AbstractContextManager[Graph]:
        return _defaults.pushed(self)

    def device(self, device_name_or_function: Any) -> AbstractContextManager[None]:
        """Ask for a device for the nodes added within. Scopes merge; None clears them."""
        request = device_name_or_function
        if request is None:
            return self.scopes.changed(devices=())
        request = request if callable(request) else as_device_spec(request)
        return self.scopes.changed(devices=(request, *self.scopes.devices))

    @contextlib.contextmanager
    def name_scope(self, name: str | None) -> Iterator[str]:
        """Prefix the names of new nodes. A name that ends in a slash is taken as it is."""
        if name and not (_NESTED_NAME if self.scopes.name else _ROOT_NAME).fullmatch(name):
            raise ValueError(f"{name!r} is not a valid name for a scope or an operation")
        scope = name or ""
        if scope and not scope.endswith("/"):
            scope = f"{self.unique_name(scope)}/"
        with self.scopes.changed(name=scope):
            yield scope

    def get_name_scope(self) -> str:
        return self.scopes.name.removesuffix("/")

    def control_dependencies(
        self, control_inputs: Iterable[Any] | None
    ) -> AbstractContextManager[None]:
        """Make the nodes added within wait for these. None clears the outer scopes."""
        if control_inputs is None:
            return self.scopes.changed(control_inputs=(), context=None)
        added = map(self.as_operation, control_inputs)
        return self.scopes.changed(control_inputs=(*self.scopes.control_inputs, *added))

    def colocate_with(self, op: Any, ignore_existing: bool = False) -> AbstractContextManager[None]:
        """Keep the nodes added within on the device of `op`, whatever outer scopes ask for."""
        if op is None and not ignore_existing:
            raise ValueError("colocate_with(None) needs ignore_existing=True")
        peers = [] if ignore_existing else list(self.scopes.colocated)
        if op is not None:
            peers.append(self.as_operation(getattr(op, "op", op)))
        return self.scopes.changed(colocated=peers, devices=())

    def container(self, container_name: str) -> AbstractContextManager[None]:
        """Put the variables and tables made within in a container; see `Session.reset`."""
        return self.scopes.changed(container=container_name)

    # Adding nodes

    def signature(self, op_type: str) -> OpSignature | None:
        """The signature of a function in the graph's library, or of an op."""
        if op_type not in self.functions:
            return find_signature(op_type)
        if op_type not in self._function_signatures:
            self._function_signatures[op_type] = OpSignature(self.functions[op_type].signature)
        return self._function_signatures[op_type]

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
        """The name within the current scope, with a suffix if it is taken."""
        name = self.scopes.name + name
        with self.lock:
            key = name.lower()
            suffix = self._names_in_use.get(key, 0)
            while suffix and f"{key}_{suffix}" in self._names_in_use:
                suffix += 1
            unique = f"{name}_{suffix}" if suffix else name
            if mark_as_used:
                self._names_in_use[key] = suffix + 1
                self._names_in_use.setdefault(unique.lower(), 1)
            return unique

    def add_operations(self, operations: Sequence[Operation]) -> None:
        """Take in connected operations, whose names are new, under the thread's scopes."""
        scopes = self.scopes
        with self.lock:
            self.assert_not_finalized()
            if context := scopes.context:
                for operation in operations:
                    operation.context = context
                for operation in operations:
                    context.adopt(operation)
                    operation.write_edges()
            if scopes.devices or scopes.colocated:
                for operation in operations:
                    scopes.place(operation)
            for operation in operations:
                self.requested_devices.setdefault(operation.node_def.device, operation)
                self._names_in_use.setdefault(operation.name.lower(), 1)
                self._operations[operation.name] = operation
            self._consumers = None

    # Looking up

    def __contains__(self, name: str) -> bool:
        return name in self._operations

    @property
    def version(self) -> int:
        """A number that grows whenever a node is added."""
        return len(self._operations)

    def get_operations(self) -> list[Operation]:
        with self.lock:
            self.assert_open()
            return list(self._operations.values())

    def find_operation(self, name: str) -> Operation | None:
        return self._operations.get(name)

    def get_operation_by_name(self, name: str) -> Operation:
        if not isinstance(name, str):
            raise TypeError(f"Operation names are strings, not {type(name).__name__}.")
        if ":" in name:
            raise ValueError(f"The name {name!r} refers to a Tensor, not an Operation.")
        operation = self.find_operation(name)
        if operation is None:
            raise KeyError(f"The graph has no operation named {name!r}.{self._suggestion(name)}")
        return operation

    def _suggestion(self, name: str) -> str:
        """The commonest mistake is a missing import prefix; the next, a slip of the fingers."""
        names = [operation.name for operation in self.get_operations()]
        near = [other for other in names if other.endswith(f"/{name}")][:3]
        if not near:
            alike = [other for other in names if abs(len(other) - len(name)) <= 3]
            near = difflib.get_close_matches(name, alike[:5000])
        return f" Did you mean {' or '.join(map(repr, near))}?" if near else ""

    def get_tensor_by_name(self, name: str) -> Tensor:
        if not isinstance(name, str):
            raise TypeError(f"Tensor names are strings, not {type(name).__name__}.")
        op_name, colon, index = name.partition(":")
        if not colon or not index.isdecimal():
            raise ValueError(
                f"{name!r} is not the name of a Tensor. Those have the form "
                f"'<op_name>:<output_index>', such as '{op_name}:0'."
            )
        operation = self.get_operation_by_name(op_name)
        if int(index) >= len(operation.outputs):
            raise KeyError(
                f"The graph has no tensor {name!r}: the operation {op_name!r} "
                f"has {len(operation.outputs)} outputs."
            )
        return operation.outputs[int(index)]

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Tensor | Operation:
        """The Tensor or Operation of this graph that an object or a name stands for."""
        if hasattr(obj, "_as_graph_element"):
            obj = obj._as_graph_element()
        if isinstance(obj, bytes):
            obj = obj.decode()
        if isinstance(obj, str):
            if allow_tensor and (":" in obj or not allow_operation):
                return self.get_tensor_by_name(obj)
            return self.get_operation_by_name(obj)
        if (isinstance(obj, Tensor) and allow_tensor) or (
            isinstance(obj, Operation) and allow_operation
        ):
            if obj.graph is not self:
                raise ValueError(f"{obj!r} is not an element of this graph.")
            return obj
        wanted = " or ".join(["Tensor"] * allow_tensor + ["Operation"] * allow_operation)
        raise TypeError(f"Can not convert a {type(obj).__name__} into a {wanted}.")

    def as_operation(self, obj: Any) -> Operation:
        """As `as_graph_element`, with a tensor standing for its operation."""
        element = self.as_graph_element(obj)
        return element.op if isinstance(element, Tensor) else element

    def consumers(self, tensor: Tensor) -> list[Operation]:
        with self.lock:
            if self._consumers is None:
                self._consumers = {}
                for operation in self._operations.values():
                    for source in operation.inputs:
                        self._consumers.setdefault(source, []).append(operation)
            return list(self._consumers.get(tensor, ()))

    def as_graph_def(self, from_version: int | None = None, add_shapes: bool = False) -> Message:
        operations = self.get_operations()[from_version or 0 :]
        graph_def = GraphDef(versions={"producer": GRAPH_DEF_VERSION})
        graph_def.library.function.extend(self.functions.values())
        for operation in operations:
            node = graph_def.node.add()
            node.CopyFrom(operation.node_def)
            if shapes.has_outdated_placeholder_shape(operation):
                node.attr["shape"].shape.unknown_rank = True
            if add_shapes and operation.outputs:
                listed = node.attr["_output_shapes"].list
                listed.Clear()
                listed.shape.extend(shape_proto(tensor.shape) for tensor in operation.outputs)
        return graph_def


_defaults = DefaultStack[Graph]()
_fallback = Graph()  # Shared by all threads, unlike the stack.


def get_default_graph() -> Graph:
    return _defaults.top or _fallback


def reset_default_graph() -> None:
    global _fallback
    if _defaults.top:
        raise AssertionError(
            "reset_default_graph() cannot be used inside `with graph.as_default()`"
        )
    _fallback = Graph()


def device(device_name_or_function: Any) -> AbstractContextManager[None]:
    return get_default_graph().device(device_name_or_function)
