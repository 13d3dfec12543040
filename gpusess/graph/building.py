"""Adds one operation to a graph."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from gpusess.errors import NotFoundError
from gpusess.formats import attrs as attr_values
from gpusess.formats.schema import NodeDef
from gpusess.graph.graph import GRAPH_DEF_VERSION, Graph
from gpusess.graph.importer import input_references
from gpusess.graph.operation import Operation, Tensor


def apply_op(
    graph: Graph,
    op_type: str,
    arguments: Sequence[Tensor | Sequence[Tensor]],
    attrs: Mapping[str, Any],
    name: str | None = None,
    control_inputs: Sequence[Operation] = (),
) -> Operation:
    """Add a node. The attributes that give its inputs' types and counts are filled in."""
    signature = graph.signature(op_type)
    if signature is None:
        raise NotFoundError.of(f"Op type not registered {op_type!r}")
    if len(arguments) != len(signature.inputs):
        raise TypeError(f"{op_type} takes {len(signature.inputs)} inputs, got {len(arguments)}")
    attrs, inputs = dict(attrs), list[Tensor]()
    for formal, given in zip(signature.inputs, arguments, strict=True):
        tensors = [given] if isinstance(given, Tensor) else list(given)
        inputs += tensors
        if formal.number_attr:
            attrs.setdefault(formal.number_attr, len(tensors))
        if formal.type_list_attr:
            attrs.setdefault(formal.type_list_attr, [x.dtype.base_dtype for x in tensors])
        if formal.type_attr and tensors:
            attrs.setdefault(formal.type_attr, tensors[0].dtype.base_dtype)
    node = NodeDef(op=op_type, input=input_references(inputs, control_inputs))
    for key, value in attrs.items():
        if key not in signature.attr_types:
            raise TypeError(f"{op_type} has no attribute {key!r}")
        node.attr[key].CopyFrom(attr_values.encode(signature.attr_types[key], value))
    for tensor, wanted in zip(inputs, signature.dtypes(node.attr, signature.inputs), strict=True):
        if not wanted.is_compatible_with(tensor.dtype):
            raise TypeError(f"{op_type} expected {wanted.name}, got {tensor!r}")
    node.name = graph.unique_name(name or op_type)
    operation = Operation(graph, node, signature, GRAPH_DEF_VERSION)
    operation.inputs, operation.control_inputs = tuple(inputs), list(control_inputs)
    graph.add_operations([operation])
    return operation
