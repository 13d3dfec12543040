"""Adds one operation to a graph. The functions of `builders` are written with `op`."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess.dtypes import DType, as_dtype
from gpusess.errors import NotFoundError
from gpusess.formats import attrs as attr_values
from gpusess.formats import tensor_proto
from gpusess.formats.file_rules import FILE_OPS
from gpusess.formats.op_defs import Argument, OpSignature
from gpusess.formats.schema import Message, NodeDef, TensorProto
from gpusess.graph import shapes
from gpusess.graph.contexts import require_outermost
from gpusess.graph.conversion import natural_dtype, to_array
from gpusess.graph.graph import GRAPH_DEF_VERSION, Graph, get_default_graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.operators import Operators
from gpusess.tensor_shape import TensorShape

# The ops that lead into and out of a branch or a loop.
_CROSSING_OPS = ("Switch", "RefSwitch", "Enter", "RefEnter", "Merge")


def apply_op(
    graph: Graph,
    op_type: str,
    arguments: Sequence[Tensor | Sequence[Tensor]],
    attrs: Mapping[str, Any],
    name: str | None = None,
    control_inputs: Sequence[Operation] = (),
    check_shapes: bool = False,
) -> Operation:
    """Add a node. The attributes that give its inputs' types and counts are filled in."""
    graph.assert_not_finalized()
    signature = _signature(graph, op_type, arguments)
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
    if graph.scopes.container and "container" in signature.attr_types:
        attrs["container"] = attrs.get("container") or graph.scopes.container
    node = _node_def(signature, attrs)
    for tensor, wanted in zip(inputs, signature.dtypes(node.attr, signature.inputs), strict=True):
        if tensor.graph is not graph:
            raise ValueError(f"{tensor!r} is from another graph than this {op_type}")
        if not wanted.is_compatible_with(tensor.dtype):
            raise TypeError(f"{op_type} expected {wanted.name}, got {tensor!r}")
    with graph.lock:
        name = name or op_type
        node.name = name[:-1] if name.endswith("/") else graph.unique_name(name)
        if node.name in graph:
            raise ValueError(f"The graph has a node named {node.name!r} already")
        output_dtypes = signature.dtypes(node.attr, signature.outputs)
        operation = Operation(graph, node, signature, GRAPH_DEF_VERSION, output_dtypes)
        operation.inputs = tuple(inputs)
        controls = (*graph.scopes.control_inputs, *control_inputs)
        operation.control_inputs = list(dict.fromkeys(controls))
        operation.write_edges()
        if check_shapes:
            shapes.infer(operation, must_fit=True)
        graph.add_operations([operation])
        if op_type in FILE_OPS:
            graph.files.own_nodes.add(operation.name)
    return operation


def _signature(graph: Graph, op_type: str, arguments: Sequence[Any]) -> OpSignature:
    signature = graph.signature(op_type)
    if signature is None:
        raise NotFoundError.of(f"Op type not registered {op_type!r}")
    if len(arguments) != len(signature.inputs):
        raise TypeError(f"{op_type} takes {len(signature.inputs)} inputs, got {len(arguments)}")
    return signature


def _node_def(signature: OpSignature, attrs: Mapping[str, Any]) -> Message:
    node = NodeDef(op=signature.name)
    for key, value in attrs.items():
        if key not in signature.attr_types:
            raise TypeError(f"{signature.name} has no attribute {key!r}")
        node.attr[key].CopyFrom(attr_values.encode(signature.attr_types[key], value))
    for key in signature.attr_types.keys() - attrs.keys():
        if key not in signature.defaults:
            raise TypeError(f"{signature.name} needs the attribute {key!r}")
        node.attr[key].CopyFrom(signature.defaults[key])
    return node


def op(op_type: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Tensor:
    """As `operation`, giving the first output."""
    return operation(op_type, *arguments, name=name, **attrs).outputs[0]


def operation(op_type: str, /, *arguments: Any, name: str | None = None, **attrs: Any) -> Operation:
    """Add a node to its inputs' graph, converting the inputs that are not tensors yet.

    An attribute that is None takes its default. Wrong dtypes are a TypeError, and wrong shapes a
    ValueError.
    """
    attrs = {key: value for key, value in attrs.items() if value is not None}
    with name_scope(name, op_type, arguments) as scope:
        graph = get_default_graph()
        signature = _signature(graph, op_type, arguments)
        pairs = list(zip(signature.inputs, arguments, strict=True))
        for formal, given in pairs:  # Tensors decide the dtypes of the values beside them.
            tensor = next(tensors_in(given), None)
            if formal.type_attr and tensor is not None:
                attrs.setdefault(formal.type_attr, tensor.dtype.base_dtype)
        inputs = [_convert_argument(signature, formal, given, attrs) for formal, given in pairs]
        _check_allowed_values(signature, attrs)
        if graph.scopes.context is None and op_type not in _CROSSING_OPS:
            for tensor in tensors_in(inputs):
                require_outermost(tensor)
        return apply_op(graph, op_type, inputs, attrs, scope, check_shapes=True)


def _convert_argument(
    signature: OpSignature, formal: Argument, given: Any, attrs: dict[str, Any]
) -> Tensor | list[Tensor]:
    tensors = []
    for index, item in enumerate(given if formal.is_list else [given]):
        dtype = formal.type or attrs.get(formal.type_attr)
        default = signature.defaults.get(formal.type_attr)
        preferred = None if default is None else default.type
        name = f"{formal.name}_{index}" if formal.is_list else formal.name
        if formal.is_ref or (dtype and as_dtype(dtype) is dtypes.resource):
            item = getattr(item, "handle", item)
        try:
            tensors.append(convert_to_tensor(item, dtype, name, preferred))
        except ValueError as error:
            raise TypeError(f"Input {formal.name!r} of {signature.name}: {error}") from None
        if formal.type_attr:
            attrs.setdefault(formal.type_attr, tensors[0].dtype.base_dtype)
    return tensors if formal.is_list else tensors[0]


def _check_allowed_values(signature: OpSignature, attrs: Mapping[str, Any]) -> None:
    for attr in signature.op_def.attr:
        allowed = attr.allowed_values.list
        if attr.name not in attrs:
            continue
        value = attrs[attr.name]
        is_restricted_type = attr.type == "type" and allowed.type
        if is_restricted_type and as_dtype(value).as_datatype_enum not in allowed.type:
            raise TypeError(f"{signature.name} does not take {attr.name}={as_dtype(value).name}")
        is_restricted_text = attr.type == "string" and allowed.s
        if is_restricted_text and attr_values.encode("string", value).s not in allowed.s:
            choices = b", ".join(allowed.s).decode()
            raise ValueError(f"{attr.name} of {signature.name} is one of {choices}, not {value!r}")


def tensors_in(value: Any) -> Iterator[Any]:
    """The tensors and variables in a value, which may be nested lists."""
    if isinstance(value, Operators):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from tensors_in(item)


@contextlib.contextmanager
def name_scope(
    name: str | None, default_name: str | None = None, values: Any = None
) -> Iterator[str]:
    """As `tf.name_scope`. The graph of the tensors among `values` is the default within."""
    first = next(tensors_in(values), None)
    graph = get_default_graph() if first is None else first.graph
    with graph.as_default(), graph.name_scope(default_name if name is None else name) as scope:
        yield scope


def convert_to_tensor(
    value: Any, dtype: Any = None, name: str | None = None, preferred_dtype: Any = None
) -> Tensor:
    """A tensor as it is, a variable's value, a stack of a list with tensors, or a constant."""
    if isinstance(value, Operators):
        tensor = value.as_tensor()
        if dtype and as_dtype(dtype).base_dtype is not tensor.dtype.base_dtype:
            raise ValueError(f"expected {as_dtype(dtype).name}, got {tensor!r}")
        return tensor
    if next(tensors_in(value), None) is not None:
        return op("Pack", value, name=name or "packed", T=dtype)
    if not dtype and preferred_dtype and not isinstance(value, np.ndarray | np.generic):
        with contextlib.suppress(TypeError):
            return constant(value, preferred_dtype, name=name)
    return constant(value, dtype, name=name)


def make_tensor_proto(values: Any, dtype: Any = None, shape: Any = None) -> Message:
    """Too few values for the shape are followed by copies of the last."""
    if values is None:
        raise ValueError("None cannot be converted to a tensor")
    if isinstance(values, TensorShape):
        values = np.array(values.as_list(), np.int32)
    natural = natural_dtype(values)
    dtype = as_dtype(dtype).base_dtype if dtype else natural
    is_numeric_array = isinstance(values, np.ndarray) and natural is not dtypes.string
    if _rank_of_kind(natural) > _rank_of_kind(dtype) and np.size(values) and not is_numeric_array:
        raise TypeError(f"Expected {dtype.name}, got {natural.name} values")
    array = to_array(values, dtype)
    extents = array.shape if shape is None else tuple(map(int, shape))
    size = math.prod(extents)
    if array.size > max(size, 1):
        raise ValueError(f"{array.size} values are too many for the shape {list(extents)}")
    if array.size == 1 and dtype in _REPEATABLE:  # Stays small, however large the shape.
        proto = TensorProto(dtype=dtype.as_datatype_enum, **{_REPEATABLE[dtype]: [array.item()]})
        proto.tensor_shape.CopyFrom(attr_values.shape_proto(TensorShape(extents)))
        return proto
    flat = array.reshape(-1)[:size]
    if flat.size < size:
        flat = np.pad(flat, (0, size - flat.size), mode="edge")
    return tensor_proto.from_ndarray(flat.reshape(extents), dtype)


_REPEATABLE = {
    dtypes.float32: "float_val",
    dtypes.float64: "double_val",
    dtypes.int32: "int_val",
    dtypes.int64: "int64_val",
    dtypes.bool: "bool_val",
}


def _rank_of_kind(dtype: DType) -> int:
    """Values convert to their own kind or a later one: integers, floats, complex, strings."""
    if dtype is dtypes.string:
        return 3
    return 2 if dtype.is_complex else 1 if dtype.is_floating else 0


def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Tensor:
    proto = make_tensor_proto(value, dtype, shape)
    return op("Const", name=name, value=proto, dtype=proto.dtype)
