"""The graph, and the default graph of each thread."""

from __future__ import annotations

import contextlib
import difflib
import threading
from collections.abc import Iterable, Iterator
from typing import Any

from gpusess.backend.device_spec import DeviceSpec
from gpusess.formats.op_defs import OpSignature, find_signature
from gpusess.formats.schema import GraphDef, Message
from gpusess.graph.operation import Operation, Tensor
from gpusess.primitives import Value

GRAPH_DEF_VERSION = 2700


class _Scopes(threading.local):
    """What the `with` blocks around the current thread have set for one graph."""

    device = DeviceSpec()


class Graph:
    """A dataflow graph, as `tf.Graph`. Nodes can be added, and never change afterward."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # Held while nodes are added.
        self.scopes = _Scopes()
        self.functions: dict[str, Message] = {}
        self.requested_devices: dict[str, Operation] = {}  # With the first node to ask for each.
        # Decoded constants, by operation or by (function, node name). Sessions share them, and
        # with them all that is derived from them.
        self.constants: dict[Any, Value] = {}
        self._operations: dict[str, Operation] = {}
        self._names_in_use: dict[str, int] = {}  # In lower case, with the next suffix to try.
        self._function_signatures: dict[str, OpSignature] = {}

    @contextlib.contextmanager
    def as_default(self) -> Iterator[Graph]:
        _defaults.stack.append(self)
        try:
            yield self
        finally:
            _defaults.stack.pop()

    @contextlib.contextmanager
    def device(self, device_name_or_function: str | DeviceSpec | None) -> Iterator[None]:
        """Ask for a device for the nodes added within. Scopes merge; None clears them."""
        spec, outer = device_name_or_function, self.scopes.device
        if isinstance(spec, str):
            spec = DeviceSpec.from_string(spec)
        self.scopes.device = DeviceSpec() if spec is None else outer.make_merged_spec(spec)
        try:
            yield
        finally:
            self.scopes.device = outer

    def signature(self, op_type: str) -> OpSignature | None:
        """The signature of a function in the graph's library, or of an op."""
        if op_type not in self.functions:
            return find_signature(op_type)
        if op_type not in self._function_signatures:
            self._function_signatures[op_type] = OpSignature(self.functions[op_type].signature)
        return self._function_signatures[op_type]

    def unique_name(self, name: str, mark_as_used: bool = True) -> str:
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

    def add_operations(self, operations: Iterable[Operation]) -> None:
        """Take in finished operations, whose names are new."""
        with self.lock:
            scope = self.scopes.device
            for operation in operations:
                if scope != DeviceSpec():
                    merged = scope.make_merged_spec(DeviceSpec.from_string(operation.device))
                    operation.node_def.device = merged.to_string()
                self.requested_devices.setdefault(operation.device, operation)
                self._names_in_use.setdefault(operation.name.lower(), 1)
                self._operations[operation.name] = operation

    def __contains__(self, name: str) -> bool:
        return name in self._operations

    @property
    def version(self) -> int:
        """A number that grows whenever a node is added."""
        return len(self._operations)

    def get_operations(self) -> list[Operation]:
        with self.lock:
            return list(self._operations.values())

    def get_operation_by_name(self, name: str) -> Operation:
        if not isinstance(name, str):
            raise TypeError(f"Operation names are strings, not {type(name).__name__}.")
        if ":" in name:
            raise ValueError(f"The name {name!r} refers to a Tensor, not an Operation.")
        if name not in self._operations:
            near = difflib.get_close_matches(name, [op.name for op in self.get_operations()])
            hint = f" Did you mean {' or '.join(map(repr, near))}?" if near else ""
            raise KeyError(f"The graph has no operation named {name!r}.{hint}")
        return self._operations[name]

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

    def as_graph_def(self) -> Message:
        return GraphDef(
            node=[operation.node_def for operation in self.get_operations()],
            library={"function": self.functions.values()},
            versions={"producer": GRAPH_DEF_VERSION},
        )


class _Defaults(threading.local):
    fallback = Graph()  # Shared by all threads, unlike the stack.

    def __init__(self) -> None:
        self.stack: list[Graph] = []


_defaults = _Defaults()


def get_default_graph() -> Graph:
    return _defaults.stack[-1] if _defaults.stack else _Defaults.fallback


def reset_default_graph() -> None:
    if _defaults.stack:
        raise AssertionError(
            "reset_default_graph() cannot be used inside `with graph.as_default()`"
        )
    _Defaults.fallback = Graph()


def device(device_name: str | DeviceSpec | None) -> contextlib.AbstractContextManager[None]:
    return get_default_graph().device(device_name)
