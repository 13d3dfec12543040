"""A graph with its collections, to and from MetaGraphDef. Files and savers are `train`'s job."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from gpusess.formats import schema
from gpusess.formats.op_defs import find_signature
from gpusess.formats.schema import Message
from gpusess.graph.collection_defs import CollectionReader, write_collection
from gpusess.graph.collections import GraphKeys
from gpusess.graph.graph import Graph, get_default_graph
from gpusess.graph.importer import import_owned
from gpusess.graph.names import UNBOUND_PREFIX, is_in_scope, strip_scope, tensor_name
from gpusess.graph.operation import Operation, Tensor, referenced_node
from gpusess.graph.scopes import COLOCATION_PREFIX
from gpusess.graph.variables import Variable


class ImportedMetaGraph(NamedTuple):
    scope: str  # The prefix that the nodes got, without its slash; empty for none.
    variables: dict[str, Variable]  # The global ones, by their tensors' names in the file.
    elements: list[Tensor | Operation] | None


def import_scoped_meta_graph(
    meta_graph_def: Message,
    clear_devices: bool = False,
    graph: Graph | None = None,
    import_scope: str | None = None,
    input_map: Mapping[str, Any] | None = None,
    unbound_inputs_col_name: str | None = GraphKeys.UNBOUND_INPUTS,
    restore_collections_predicate: Callable[[str], bool] = lambda key: True,
    return_elements: Sequence[str] | None = None,
    *,
    control_dependency_map: Mapping[str, Any] | None = None,
    control_dependencies: Sequence[Any] = (),
    take_ownership: bool = False,
) -> ImportedMetaGraph:
    """Add a MetaGraph's nodes and collections to a graph.

    `input_map` must bind each input that an export left unbound. With `take_ownership` the message
    is not copied: the graph keeps its `graph_def`, and changes it.
    """
    graph = graph or get_default_graph()
    if not take_ownership:
        meta_graph_def = schema.adopt("MetaGraphDef", meta_graph_def)
    graph_def, collections = meta_graph_def.graph_def, meta_graph_def.collection_def
    input_map = dict(input_map or {})
    if unbound_inputs_col_name in collections:
        unbound = [name.decode() for name in collections[unbound_inputs_col_name].bytes_list.value]
        if missing := [name for name in unbound if name not in input_map]:
            raise ValueError(f"input_map must bind the unbound inputs {', '.join(missing)}")
    if clear_devices:
        _clear_devices(graph_def)
    with graph.lock:
        with graph.name_scope(import_scope) as prefix:
            controls = control_dependency_map, control_dependencies
            elements = import_owned(graph, graph_def, input_map, return_elements, prefix, *controls)
        scope = prefix.removesuffix("/")
        graph.files.never_saving.update(prefix + name for name in _never_saving(meta_graph_def))
        known = len(graph.get_collection(GraphKeys.GLOBAL_VARIABLES))
        reader = CollectionReader(graph, scope)
        for key in sorted(collections):
            if key != unbound_inputs_col_name and restore_collections_predicate(key):
                reader.read(key, collections[key])
        added = graph.get_collection(GraphKeys.GLOBAL_VARIABLES)[known:]
    return ImportedMetaGraph(scope, {strip_scope(x.name, scope): x for x in added}, elements)


def _never_saving(meta_graph: Message) -> list[str]:
    """Callers use these nodes by the names that the file gives, without seeing those names."""
    inputs = [x.name for s in meta_graph.signature_def.values() for x in s.inputs.values()]
    return list(map(referenced_node, [*inputs, meta_graph.saver_def.restore_op_name]))


def export_scoped_meta_graph(
    graph: Graph | None = None,
    export_scope: str | None = None,
    *,
    graph_def: Message = None,
    meta_info_def: Message = None,
    saver_def: Message = None,
    collection_list: Iterable[str] | None = None,
    unbound_inputs_col_name: str | None = GraphKeys.UNBOUND_INPUTS,
    clear_devices: bool = False,
    strip_default_attrs: bool = False,
) -> Message:
    """The MetaGraphDef of a graph, or of the nodes under `export_scope` with that prefix removed.

    An input from outside the scope gets the prefix `$unbound_inputs_`, and is listed in a
    collection. `graph_def` replaces the graph's own nodes.
    """
    graph = graph or get_default_graph()
    meta = schema.MetaGraphDef()
    nodes = graph.as_graph_def() if graph_def is None else schema.adopt("GraphDef", graph_def)
    unbound = _keep_scope(nodes, export_scope) if export_scope else []
    if clear_devices:
        _clear_devices(nodes)
    meta.graph_def.CopyFrom(nodes)
    if meta_info_def is not None:
        meta.meta_info_def.MergeFromString(meta_info_def.SerializeToString())
    if saver_def is not None:
        meta.saver_def.MergeFromString(saver_def.SerializeToString())
    _describe_ops(meta, strip_default_attrs)
    for key in graph.get_all_collection_keys() if collection_list is None else collection_list:
        stored = write_collection(key, graph.get_collection(key), export_scope)
        if stored is not None:
            meta.collection_def[key].CopyFrom(stored)
    if unbound and unbound_inputs_col_name:
        meta.collection_def[unbound_inputs_col_name].bytes_list.value[:] = map(str.encode, unbound)
    return meta


def copy_scoped_meta_graph(
    from_scope: str, to_scope: str, from_graph: Graph | None = None, to_graph: Graph | None = None
) -> dict[str, Variable]:
    """Copy a scope's nodes and collections. Within one graph, the copy shares outside inputs."""
    from_graph, to_graph = from_graph or get_default_graph(), to_graph or get_default_graph()
    if from_graph is to_graph and from_scope == to_scope:
        raise ValueError("Within one graph, from_scope and to_scope must differ")
    meta = export_scoped_meta_graph(from_graph, from_scope)
    input_map = {}
    for listed in meta.collection_def[GraphKeys.UNBOUND_INPUTS].bytes_list.value:
        name = listed.decode()
        source = name.replace(UNBOUND_PREFIX, "")
        if from_graph is to_graph:
            input_map[name] = source[1:] if source.startswith("^") else tensor_name(source)
    return import_scoped_meta_graph(meta, False, to_graph, to_scope, input_map).variables


def _all_nodes(graph_def: Message) -> list[Message]:
    in_functions = [node for function in graph_def.library.function for node in function.node_def]
    return [*graph_def.node, *in_functions]


def _clear_devices(graph_def: Message) -> None:
    for node in _all_nodes(graph_def):
        node.ClearField("device")


def _keep_scope(graph_def: Message, scope: str) -> list[str]:
    """Drop the nodes outside the scope, and give the inputs that this leaves unbound."""
    unbound: dict[str, None] = {}

    def rename(reference: str) -> str:
        if is_in_scope(reference, scope):
            return strip_scope(reference, scope)
        caret = "^" if reference.startswith("^") else ""
        renamed = caret + UNBOUND_PREFIX + reference.removeprefix("^")
        unbound[renamed] = None
        return renamed

    kept = [node for node in graph_def.node if is_in_scope(node.name, scope)]
    for node in kept:
        node.name = strip_scope(node.name, scope)
        node.input[:] = [rename(reference) for reference in node.input]
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            peers = [group.removeprefix(COLOCATION_PREFIX).decode() for group in groups]
            inside = [strip_scope(peer, scope) for peer in peers if is_in_scope(peer, scope)]
            groups[:] = [COLOCATION_PREFIX + peer.encode() for peer in inside]
        for key in ("frame_name", "shared_name"):
            if key in node.attr:
                node.attr[key].s = strip_scope(node.attr[key].s.decode(), scope).encode()
    pruned = schema.GraphDef(node=kept)
    graph_def.ClearField("node")
    graph_def.MergeFrom(pruned)
    return list(unbound)


def _describe_ops(meta: Message, strip_default_attrs: bool) -> None:
    """List the ops in use, whose defaults a reader needs if the nodes leave them out."""
    info, nodes = meta.meta_info_def, _all_nodes(meta.graph_def)
    signatures = {node.op: found for node in nodes if (found := find_signature(node.op))}
    if not info.stripped_op_list.op:
        info.stripped_op_list.op.extend(signatures[name].op_def for name in sorted(signatures))
    info.stripped_default_attrs |= strip_default_attrs
    for node in nodes if strip_default_attrs else ():
        for key, default in signatures[node.op].defaults.items() if node.op in signatures else ():
            if key in node.attr and node.attr[key] == default:
                del node.attr[key]
