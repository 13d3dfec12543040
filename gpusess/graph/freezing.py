"""Rewrites the users of variables that have become constants, in functions too.

A frozen tensor is one that was a reference or a resource handle, and now carries the value.
"""

from __future__ import annotations

import graphlib
import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from gpusess import dtypes
from gpusess.formats import attrs
from gpusess.formats.op_defs import find_signature
from gpusess.formats.schema import Message, NodeDef
from gpusess.graph.operation import referenced_node

_logger = logging.getLogger("gpusess")

type Frozen = Mapping[int, int]  # From the position of an input or output to its dtype's enum.

_PASSING_ON = ("Identity", "Enter", "Switch", "Exit")
_REF_WRITES = {"Assign": "Identity", "AssignAdd": "AddV2", "AssignSub": "Sub"}
_RESOURCE_WRITES = ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
# For each op that calls functions: the attribute with the types of the arguments, the input that
# is the first argument, and the attribute with the types of the results.
_CALLERS = {
    prefix + name: layout
    for name, prefixes, layout in (
        ("PartitionedCall", ("", "Stateful"), ("Tin", 0, "Tout")),
        ("If", ("", "Stateless"), ("Tin", 1, "Tout")),
        ("Case", ("", "Stateless"), ("Tin", 1, "Tout")),
        ("While", ("", "Stateless"), ("T", 0, "T")),
    )
    for prefix in prefixes
}


def called_functions(node: Message) -> list[Message]:
    """The NameAttrLists among a node's attributes."""
    values = node.attr.values()
    single = [value.func for value in values if value.HasField("func")]
    return single + [function for value in values for function in value.list.func]


def _port(reference: str) -> tuple[str, int]:
    """For `node`, `node:1`, and in functions `node:output:1`."""
    name, *rest = reference.split(":")
    return name, int(rest[-1]) if rest and rest[-1].isdecimal() else 0


def _become(node: Message, op_type: str, data_inputs: Sequence[str], **values: object) -> None:
    """Turn a node into another op, with the same name and control inputs."""
    signature = find_signature(op_type)
    assert signature
    node.input[:] = [*data_inputs, *(x for x in node.input if x.startswith("^"))]
    node.op = op_type
    node.ClearField("attr")
    for key, value in values.items():
        node.attr[key].CopyFrom(attrs.encode(signature.attr_types[key], value))


class Freezer:
    """`functions` gains a copy of each function for each set of frozen arguments."""

    def __init__(self, functions: Iterable[Message]) -> None:
        self.functions = {function.signature.name: function for function in functions}
        self._copies: dict[object, tuple[str, Frozen]] = {}

    def rewrite(
        self, nodes: Message, frozen: dict[tuple[str, int], int], in_function: bool = False
    ) -> None:
        """Change the nodes in place, and add their frozen outputs to `frozen`."""
        by_name = {node.name: node for node in nodes}
        back_edges = {node.name for node in nodes if node.op.endswith("NextIteration")}
        sources = {node.name: set(map(referenced_node, node.input)) - back_edges for node in nodes}
        for name in graphlib.TopologicalSorter(sources).static_order():
            node = by_name.get(name)
            ports = enumerate(map(_port, node.input if node else ()))
            inputs = {position: frozen[port] for position, port in ports if port in frozen}
            if node and inputs:
                outputs = self._rewrite_node(node, inputs, nodes, in_function)
                frozen |= {(name, index): dtype for index, dtype in outputs.items()}
                if outputs:  # They describe the handle.
                    for key in ("_output_shapes", "_read_only_resource_inputs", "output_shapes"):
                        node.attr.pop(key, None)
                    node.ClearField("experimental_type")

    def _rewrite_node(
        self, node: Message, inputs: Frozen, siblings: Message, in_function: bool
    ) -> Frozen:
        """Gives the node's frozen outputs."""
        op_type = node.op.removeprefix("Ref")
        if op_type in _PASSING_ON:
            if 0 not in inputs:
                return {}
            node.op, node.attr["T"].type = op_type, inputs[0]
            return {0: inputs[0], 1: inputs[0]}
        if op_type == "IdentityN":
            _retype(node.attr["T"].list.type, inputs)
            return inputs
        if op_type in _CALLERS:
            return self._rewrite_call(node, inputs)
        if op_type in self.functions:
            node.op, results = self._specialize(op_type, inputs)
            return results
        if self._needs_variable(node, inputs):
            return _rewrite_access(node, inputs[min(inputs)], siblings, in_function)
        return {}

    def _needs_variable(self, node: Message, inputs: Frozen) -> bool:
        signature = find_signature(node.op)
        wanted = signature.dtypes(node.attr, signature.inputs) if signature else None
        return wanted is not None and any(wanted[position].is_handle for position in inputs)

    def _rewrite_call(self, node: Message, inputs: Frozen) -> Frozen:
        argument_types, first, result_types = _CALLERS[node.op]
        arguments = {position - first: x for position, x in inputs.items() if position >= first}
        types = node.attr[argument_types].list.type
        # A reference that is passed to a function is read on the way.
        arguments = {i: x for i, x in arguments.items() if types[i] != x}
        if not arguments:
            return {}
        results: dict[int, int] = {}
        for function in called_functions(node):
            function.name, frozen_results = self._specialize(function.name, arguments)
            results |= frozen_results
        _retype(types, arguments)
        _retype(node.attr[result_types].list.type, results)
        node.attr.pop("_read_only_resource_inputs", None)
        return results

    def _specialize(self, name: str, arguments: Frozen) -> tuple[str, Frozen]:
        """The name of the function's copy, and its frozen results."""
        key = name, frozenset(arguments.items())
        if key not in self._copies:
            function = type(self.functions[name])()
            function.CopyFrom(self.functions[name])
            results = self._rewrite_function(function, arguments)
            function.signature.name = f"{name}_frozen_{len(self._copies)}"
            self.functions[function.signature.name] = function
            self._copies[key] = function.signature.name, results
        return self._copies[key]

    def _rewrite_function(self, function: Message, arguments: Frozen) -> Frozen:
        signature, frozen = function.signature, {}
        function.attr.pop("_input_shapes", None)
        for position, dtype in arguments.items():
            frozen[signature.input_arg[position].name, 0] = dtype
            _retype_formal(signature.input_arg[position], dtype)
            function.arg_attr.pop(position, None)
            function.resource_arg_unique_id.pop(position, None)
        old_types = {node.name: node.op for node in function.node_def}
        self.rewrite(function.node_def, frozen, in_function=True)
        _rename_outputs(function, old_types)
        results = {}
        for position, formal in enumerate(signature.output_arg):
            dtype = frozen.get(_port(function.ret[formal.name]), 0)
            if dtype:
                results[position] = dtype
                _retype_formal(formal, dtype)
        return results


def _retype(types: Message, frozen: Frozen) -> None:
    for position, dtype in frozen.items():
        types[position] = dtype


def _retype_formal(formal: Message, dtype: int) -> None:
    formal.type = dtype
    formal.ClearField("handle_data")
    formal.ClearField("experimental_full_type")


def _rewrite_access(node: Message, dtype: int, siblings: Message, in_function: bool) -> Frozen:
    """Rewrite an op that reads or writes a variable. Gives its frozen outputs."""
    data = [reference for reference in node.input if not reference.startswith("^")]
    signature = find_signature(node.op)
    assert signature

    def attr(name: str) -> object:
        return attrs.decode(signature.attr(node.attr, name))

    if node.op == "ReadVariableOp":
        _become(node, "Identity", data, T=dtype)
    elif node.op == "ResourceGather":
        axis = NodeDef(name=f"{node.name}/frozen_axis", input=[f"^{_port(data[1])[0]}"])
        _become(axis, "Const", [], dtype=dtypes.int32, value=np.array(attr("batch_dims"), np.int32))
        data.append(axis.name + ":output:0" * in_function)
        types = {"Tparams": dtype, "Tindices": attr("Tindices"), "Taxis": dtypes.int32}
        _become(node, "GatherV2", data, batch_dims=attr("batch_dims"), **types)
        siblings.append(axis)
    elif node.op == "ResourceGatherNd":
        _become(node, "GatherNd", data, Tparams=dtype, Tindices=attr("Tindices"))
    elif node.op == "VariableShape":
        _become(node, "Shape", data, T=dtype, out_type=attr("out_type"))
    elif node.op in ("VarIsInitializedOp", "IsVariableInitialized"):
        node.input.append(f"^{_port(data[0])[0]}")  # Keeps it in its branch or loop.
        _become(node, "Const", [], dtype=dtypes.bool, value=np.array(True))
    elif node.op in _REF_WRITES or node.op in _RESOURCE_WRITES:
        _logger.warning("%r no longer changes its variable, which is now a constant", node.name)
        if node.op in _REF_WRITES:
            _become(node, _REF_WRITES[node.op], data[1:] if node.op == "Assign" else data, T=dtype)
            return {0: dtype}
        node.input.append(f"^{_port(data[1])[0]}")
        _become(node, "NoOp", [])
    else:
        raise ValueError(
            f"Cannot freeze a variable that {node.name!r} ({node.op}) uses. "
            "Leave it out through variable_names_blacklist, or choose other outputs."
        )
    return {}


def _rename_outputs(function: Message, old_types: Mapping[str, str]) -> None:
    """Within a function, a tensor is named after its op's output, which differs between ops."""
    names = {
        node.name: signature.outputs[0].name
        for node in function.node_def
        if node.op != old_types.get(node.name, node.op)
        and (signature := find_signature(node.op))
        and len(signature.outputs) == 1
    }

    def rename(reference: str) -> str:
        name = reference.partition(":")[0]
        return f"{name}:{names[name]}:0" if name in names else reference

    for node in function.node_def:
        node.input[:] = [rename(reference) for reference in node.input]
    for result, reference in list(function.ret.items()):
        function.ret[result] = rename(reference)
