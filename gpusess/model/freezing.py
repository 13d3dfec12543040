"""Makes one self-contained GraphDef of a model, which TensorFlow runs too."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from gpusess.formats import tensor_proto
from gpusess.formats.attrs import shape_proto
from gpusess.formats.schema import Message
from gpusess.graph import building
from gpusess.graph.names import tensor_name
from gpusess.graph.operation import referenced_node
from gpusess.graph_util import convert_variables_to_constants, extract_sub_graph
from gpusess.model.interface import short_name
from gpusess.model.model import Model

TABLE_INITIALIZER = "init_all_tables"  # What `tf.tables_initializer` calls its op.
_TABLE_TYPE = re.compile(r"(Mutable(Dense)?)?HashTable(OfTensors)?(V2)?")


class Frozen(NamedTuple):
    """`inputs` and `outputs` give the graph's tensor for each of the model's names."""

    graph_def: Message
    inputs: dict[str, str]
    outputs: dict[str, str]
    initializer: str | None  # An op to run first, if the graph has tables.


def freeze(model: Model) -> Frozen:
    """Where a name is free, a tensor is called as the model calls it."""
    graph_def = model.graph.as_graph_def()
    taken = {node.name for node in graph_def.node}
    inputs, outputs = {}, {}
    for key, signature in model.inputs.items():
        tensor = model.feeds[key]
        if key == tensor.op.name and tensor.op.type == "Placeholder":
            inputs[key] = tensor.name
            continue
        node = graph_def.node.add(name=_free_name(key, taken), op="Placeholder")
        node.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
        node.attr["shape"].shape.CopyFrom(shape_proto(signature.shape))
        inputs[key] = tensor_name(node.name)
    for key, tensor in zip(model.outputs, model.fetches, strict=True):
        if key == short_name(tensor.name) and tensor not in model.feeds.values():
            outputs[key] = tensor.name
            continue
        node = graph_def.node.add(name=_free_name(key, taken), op="Identity", input=[tensor.name])
        node.attr["T"].type = tensor.dtype.base_dtype.as_datatype_enum
        outputs[key] = tensor_name(node.name)
    _redirect(graph_def, {model.feeds[key].name: name for key, name in inputs.items()})
    kept = [referenced_node(name) for name in (*inputs.values(), *outputs.values())]
    graph_def = extract_sub_graph(graph_def, kept)
    graph_def = convert_variables_to_constants(model.session, graph_def, kept)
    return Frozen(graph_def, inputs, outputs, _embed_tables(model, graph_def, taken))


def _free_name(wanted: str, taken: set[str]) -> str:
    stem = name = re.sub(r"[^A-Za-z0-9_./-]", "_", wanted).lstrip("_/-") or "tensor"
    suffix = 0
    while name in taken:
        suffix += 1
        name = f"{stem}_{suffix}"
    taken.add(name)
    return name


def _redirect(graph_def: Message, replacements: Mapping[str, str]) -> None:
    """Make nodes read the new inputs, and drop what would tie them to devices or to other nodes."""
    placeholders = {node.name for node in graph_def.node if node.op == "Placeholder"}
    controls = {
        f"^{referenced_node(old)}": f"^{referenced_node(new)}"
        for old, new in replacements.items()
        if referenced_node(old) in placeholders
    }
    for node in graph_def.node:
        node.ClearField("device")
        node.attr.pop("_class", None)
        for index, name in enumerate(node.input):
            if replacement := controls.get(name) or replacements.get(tensor_name(name)):
                node.input[index] = short_name(replacement)


def _embed_tables(model: Model, graph_def: Message, taken: set[str]) -> str | None:
    """A table's contents become constants, so that the graph needs no vocabulary file."""
    imports = []
    for table in [node for node in graph_def.node if _TABLE_TYPE.fullmatch(node.op)]:
        handle = model.graph.get_tensor_by_name(tensor_name(table.name))
        version = "V2" if table.op.endswith("V2") else ""
        keys, values = (handle.op.get_attr(name) for name in ("key_dtype", "value_dtype"))
        export = building.operation(
            f"LookupTableExport{version}", handle, Tkeys=keys, Tvalues=values
        )
        fill = graph_def.node.add(name=_free_name(f"{table.name}/import", taken))
        fill.op = f"LookupTableImport{version}"
        fill.input.append(table.name)
        for attr, array in zip(("Tin", "Tout"), model.session.run(export.outputs), strict=True):
            constant = graph_def.node.add(name=_free_name(f"{fill.name}/data", taken), op="Const")
            proto = tensor_proto.from_ndarray(array)
            constant.attr["value"].tensor.CopyFrom(proto)
            constant.attr["dtype"].type = fill.attr[attr].type = proto.dtype
            fill.input.append(constant.name)
        imports.append(f"^{fill.name}")
    if not imports:
        return None
    name = _free_name(TABLE_INITIALIZER, {node.name for node in graph_def.node})
    graph_def.node.add(name=name, op="NoOp", input=imports)
    return name
