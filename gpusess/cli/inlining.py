"""Writes a graph out with its functions inlined, so that every node in them can be fetched."""

from __future__ import annotations

from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph.graph import Graph
from gpusess.graph.importer import import_owned
from gpusess.model.freezing import Frozen
from gpusess.runtime.flatten import flatten
from gpusess.runtime.nodes import Kind, Node

_TENSORFLOW_NAMES = {"_Truth": "ToBool", "_ReadRef": "Identity"}


def inlined(frozen: Frozen) -> Message:
    """The nodes are the runtime's own, so they have the names that its errors and plans use."""
    if not frozen.graph_def.library.function:
        return frozen.graph_def
    graph = Graph()
    import_owned(graph, schema.adopt("GraphDef", frozen.graph_def), name="")
    fetches = [graph.get_tensor_by_name(name) for name in frozen.outputs.values()]
    kept = [*frozen.inputs.values(), *filter(None, [frozen.initializer])]
    nodes = flatten(graph, [], fetches, [graph.as_operation(name) for name in kept]).nodes
    if any(node.type == "_InRange" for node in nodes):  # TensorFlow has no op like it.
        return frozen.graph_def
    graph_def = schema.GraphDef(versions=frozen.graph_def.versions)
    for node in nodes:
        inputs = [f"{port.node.name}:{port.output}" for port in node.inputs]
        inputs += [f"^{source.name}" for source in node.controls]
        op = _TENSORFLOW_NAMES.get(node.type, node.type)
        written = graph_def.node.add(name=node.name, op=op, input=inputs, attr=dict(node.attrs))
        written.attr.pop("_class", None)
        if node.signature is None:
            _complete(written, node)
    return graph_def


def _complete(written: Message, node: Node) -> None:
    """Give one of the runtime's own nodes the attributes that TensorFlow wants."""
    attr = written.attr
    if node.kind is Kind.CONSTANT:
        attr["dtype"].type = attr["value"].tensor.dtype = node.dtypes[0].as_datatype_enum
    elif node.inputs:
        attr["T"].type = node.inputs[0].dtype.base_dtype.as_datatype_enum
    if node.kind is Kind.MERGE:
        attr["N"].i = len(node.inputs)
    elif node.kind is Kind.ENTER:
        attr["frame_name"].s, attr["is_constant"].b = node.frame_name, node.is_invariant
    elif node.type == "_SwitchN":
        attr["num_outs"].i = len(node.dtypes)
        if node.inputs[1].dtype.base_dtype.name == "bool":  # An If: the plain Switch takes that.
            written.op = "Switch"
            del attr["num_outs"]
