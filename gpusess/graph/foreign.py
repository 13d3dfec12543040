"""Stands in for a graph that TensorFlow built, so that a session here can run it."""

from __future__ import annotations

import weakref
from typing import Any

from gpusess.formats import schema
from gpusess.graph.graph import Graph
from gpusess.graph.importer import extend
from gpusess.graph.operation import Operation, Tensor
from gpusess.locks import fork_safe_lock

_mirrors: weakref.WeakKeyDictionary[Any, Mirror] = weakref.WeakKeyDictionary()
_mirrors_lock = fork_safe_lock()


class Mirror(Graph):
    """Copies the nodes that the original has gained, whenever one is asked for.

    The original's tensors, operations and variables stand for those of the same name here.
    """

    def __init__(self, original: Any) -> None:
        super().__init__()
        self._original = weakref.ref(original)
        self._copied_version = -1
        self._catch_up()

    def _catch_up(self) -> None:
        original = self._original()
        with self.lock:
            if original is None or original.version == self._copied_version:
                return
            version, whole = original.version, schema.adopt("GraphDef", original.as_graph_def())
            if self.version:
                functions = whole.library.function
                whole = schema.GraphDef(
                    node=[node for node in whole.node if node.name not in self],
                    library={
                        "function": [x for x in functions if x.signature.name not in self.functions]
                    },
                    versions=whole.versions,
                )
            with self.scopes.changed(devices=(), colocated=(), context=None):
                extend(self, whole)
            self._copied_version = version

    def find_operation(self, name: str) -> Operation | None:
        if name not in self:
            self._catch_up()
        return super().find_operation(name)

    def get_operations(self) -> list[Operation]:
        self._catch_up()
        return super().get_operations()

    def as_graph_element(
        self, obj: Any, allow_tensor: bool = True, allow_operation: bool = True
    ) -> Tensor | Operation:
        original = self._original()
        if original is not None and getattr(obj, "graph", None) is original:
            obj = obj.graph.as_graph_element(obj, allow_tensor, allow_operation).name
        return super().as_graph_element(obj, allow_tensor, allow_operation)


def as_graph(graph: Any) -> Graph:
    """Our graph as it is, or the one mirror of TensorFlow's, so that sessions share its weights."""
    if isinstance(graph, Graph):
        return graph
    if not hasattr(graph, "as_graph_def") or not hasattr(graph, "version"):
        raise TypeError(f"graph must be a Graph, not {type(graph).__name__}")
    with _mirrors_lock:
        if graph not in _mirrors:
            _mirrors[graph] = Mirror(graph)
        return _mirrors[graph]
