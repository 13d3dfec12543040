"""Tools for GraphDefs, as `tf.compat.v1.graph_util`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from gpusess.dtypes import as_dtype
from gpusess.formats import schema, tensor_proto
from gpusess.formats.schema import Message
from gpusess.graph.conversion import to_array
from gpusess.graph.freezing import Freezer, called_functions
from gpusess.graph.importer import import_graph_def
from gpusess.graph.operation import referenced_node
from gpusess.graph.scopes import COLOCATION_PREFIX
from gpusess.graph.variables import Variable

__all__ = ["convert_variables_to_constants", "extract_sub_graph", "import_graph_def"]

_VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


def extract_sub_graph(graph_def: Message, dest_nodes: Sequence[str]) -> Message:
    """The named nodes, with all the nodes and functions that they need, in their present order."""
    if isinstance(dest_nodes, str):
        raise TypeError("dest_nodes must be a list of names, not one name")
    graph_def = schema.adopt("GraphDef", graph_def)
    by_name = {node.name: node for node in graph_def.node}
    stack, needed = list(map(referenced_node, dest_nodes)), set()
    if missing := [name for name in stack if name not in by_name]:
        raise AssertionError(f"{missing[0]} is not in graph")  # The class is TensorFlow's choice.
    while stack:
        name = stack.pop()
        if name in by_name and name not in needed:
            needed.add(name)
            stack += map(referenced_node, by_name[name].input)
            if "_class" in by_name[name].attr:
                groups = by_name[name].attr["_class"].list.s
                stack += [group.removeprefix(COLOCATION_PREFIX).decode() for group in groups]
    nodes = [node for node in graph_def.node if node.name in needed]
    functions = {function.signature.name: function for function in graph_def.library.function}
    library = {"function": _functions_used(nodes, functions)}
    return schema.GraphDef(node=nodes, library=library, versions=graph_def.versions)


def _functions_used(nodes: Sequence[Message], functions: Mapping[str, Message]) -> list[Message]:
    used: dict[str, Message] = {}
    stack = list(nodes) if functions else []
    while stack:
        node = stack.pop()
        for name in [node.op, *(function.name for function in called_functions(node))]:
            if name in functions and name not in used:
                used[name] = functions[name]
                stack += used[name].node_def
    return list(used.values())


def convert_variables_to_constants(
    sess: Any,
    input_graph_def: Message,
    output_node_names: Sequence[str],
    variable_names_whitelist: Collection[str] | None = None,
    variable_names_blacklist: Collection[str] | None = None,
) -> Message:
    """The subgraph of the outputs, with the session's values in place of the variables.

    Function calls, as in a TF2 SavedModel, stay calls. An assignment to a variable that is frozen
    loses its effect, with a warning.
    """
    graph_def = extract_sub_graph(input_graph_def, output_node_names)
    nodes = [
        node
        for node in graph_def.node
        if node.op in _VARIABLE_OPS
        and (variable_names_whitelist is None or node.name in variable_names_whitelist)
        and node.name not in (variable_names_blacklist or ())
    ]
    values = sess.run([_reader(sess.graph, node.name) for node in nodes]) if nodes else []
    frozen = {}
    for node, value in zip(nodes, values, strict=True):
        dtype = as_dtype(node.attr["dtype"].type).base_dtype
        node.op = "Const"
        node.ClearField("attr")
        node.ClearField("experimental_type")
        frozen[node.name, 0] = node.attr["dtype"].type = dtype.as_datatype_enum
        array = to_array(np.asarray(value, object if isinstance(value, bytes) else None), dtype)
        node.attr["value"].tensor.CopyFrom(tensor_proto.from_ndarray(array, dtype))
    freezer = Freezer(graph_def.library.function)
    freezer.rewrite(graph_def.node, frozen)
    library = schema.GraphDef(
        library={"function": _functions_used(graph_def.node, freezer.functions)}
    ).library
    graph_def.library.CopyFrom(library)
    return graph_def


def _reader(graph: Any, name: str) -> Any:
    """A tensor with the variable's value. A read is added only if the graph has none."""
    handle = graph.get_tensor_by_name(f"{name}:0")
    if handle.op.type != "VarHandleOp":
        return handle
    for consumer in handle.consumers():
        if consumer.type == "ReadVariableOp" and not consumer.control_inputs:
            return consumer.outputs[0]
    return Variable.from_handle(handle)
