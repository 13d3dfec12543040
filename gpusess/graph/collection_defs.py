"""Collections to and from CollectionDef."""

from __future__ import annotations

import logging
import numbers
from collections.abc import Callable, Sequence
from typing import Any

from google.protobuf.message import DecodeError

from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph.collections import GraphKeys
from gpusess.graph.graph import Graph
from gpusess.graph.names import is_in_scope, prepend_scope, strip_scope
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.variables import Variable

_logger = logging.getLogger("gpusess")

_VARIABLE_KEYS = (
    GraphKeys.GLOBAL_VARIABLES,
    GraphKeys.LOCAL_VARIABLES,
    GraphKeys.METRIC_VARIABLES,
    GraphKeys.MODEL_VARIABLES,
    GraphKeys.TRAINABLE_VARIABLES,
    GraphKeys.MOVING_AVERAGE_VARIABLES,
    GraphKeys.GLOBAL_STEP,
)
# Messages that name nodes. We keep them as bytes, which stay true only under the same names.
_OPAQUE_KEYS = (GraphKeys.COND_CONTEXT, GraphKeys.WHILE_CONTEXT, GraphKeys.QUEUE_RUNNERS)

_readers: dict[str, tuple[str, Callable[..., Any]]] = {}


def register_proto_function(key: str, message_name: str, from_proto: Callable[..., Any]) -> None:
    """Have a collection hold objects that are stored as the message `tensorflow.<message_name>`.

    They are read by `from_proto(message, import_scope=...)` with their graph as the default, and
    written by their own `to_proto(export_scope)`, which gives None for one outside the scope.
    """
    _readers[key] = message_name, from_proto


for _key in _VARIABLE_KEYS:
    register_proto_function(_key, "VariableDef", Variable.from_proto)


def write_collection(key: str, items: Sequence[Any], scope: str | None) -> Message:
    """The CollectionDef, or None if the items are of mixed kinds or cannot be stored."""
    if scope and key in _OPAQUE_KEYS:
        return None
    stored = [_stored_form(key, item, scope) for item in items]
    fields = {field for field, _ in stored}
    if len(fields) != 1 or None in fields:
        if items:
            _logger.warning("The collection %r cannot be stored, and is left out", key)
        return None
    values = [value for _, value in stored if value is not None]
    contents = {str(fields.pop()): {"value": values}}
    return schema.message_class("CollectionDef")(**contents) if values else None


def _stored_form(key: str, item: Any, scope: str | None) -> tuple[str | None, Any]:
    if key in _readers and hasattr(item, "to_proto"):
        proto = item.to_proto(scope)
        return "bytes_list", None if proto is None else proto.SerializeToString()
    if isinstance(item, Tensor | Operation | Variable):
        return "node_list", strip_scope(item.name, scope) if is_in_scope(item.name, scope) else None
    if isinstance(item, str | bytes):
        return "bytes_list", item.encode() if isinstance(item, str) else item
    if isinstance(item, numbers.Integral):
        return "int64_list", int(item)
    if isinstance(item, numbers.Real):
        return "float_list", float(item)
    return None, None


class CollectionReader:
    """Reads the collections of one MetaGraph. An object in several is the same in all."""

    def __init__(self, graph: Graph, scope: str) -> None:
        self._graph, self._scope = graph, scope
        self._objects: dict[tuple[str, bytes], Any] = {}

    def read(self, key: str, collection_def: Message) -> None:
        """Real files list nodes that have since been pruned. Such items are left out."""
        kind = collection_def.WhichOneof("kind")
        if kind is None or (self._scope and key in _OPAQUE_KEYS):
            return
        for value in getattr(collection_def, kind).value:
            try:
                self._graph.add_to_collection(key, self._item(key, kind, value))
            except (DecodeError, LookupError, TypeError, ValueError) as error:
                _logger.info("An item of the collection %r is left out: %s", key, error)

    def _item(self, key: str, kind: str, value: Any) -> Any:
        if kind == "node_list":
            name = prepend_scope(value, self._scope)
            if name.partition(":")[0] not in self._graph:
                raise LookupError(f"the graph has no {name!r}")
            return self._graph.as_graph_element(name)
        if kind != "bytes_list" or key not in _readers:
            return value
        message_name, from_proto = _readers[key]
        if (message_name, value) not in self._objects:
            message = schema.message_class(message_name).FromString(value)
            with self._graph.as_default():
                self._objects[message_name, value] = from_proto(message, import_scope=self._scope)
        return self._objects[message_name, value]
