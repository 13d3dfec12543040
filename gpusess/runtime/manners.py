"""Decides which nodes stay out of ordinary programs, because their shapes depend on the data.

One program for the nine sparse features of a request would be traced again for each combination of
their sizes. The choice depends on the graph alone, and affects only speed.
"""

from __future__ import annotations

import enum
from collections import defaultdict
from collections.abc import Sequence

from gpusess.ops.eager import FORMS
from gpusess.runtime.nodes import Kind, Manner, Node, Port

# The starts of the names of the host ops whose outputs' shapes depend on their inputs' contents,
_UNEVEN = (
    *("CTC", "DenseToDenseSet", "DenseToSparse", "Deserialize", "DynamicPartition", "ListDiff"),
    *("NonMaxSuppression", "ParseExample", "ParseSequence", "ParseSingle", "Ragged", "Sparse"),
    *("StringNGrams", "StringSplit", "UnicodeDecode", "Unique", "Where"),
)
# and those that give a row for each example again.
_EVENING = ("SparseSegment", "SparseTensorDense", "SparseToDense", "RaggedTensorToTensor")

_SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank")
_SERIAL_OPS = ("Bincount", "Cumsum")  # They fuse with nothing.
_PICKING_OPS = ("Gather", "GatherV2", "GatherNd")


class _Tensor(enum.IntEnum):
    """How a tensor varies between runs whose feeds have the same shapes. The greatest prevails."""

    STATIC = 0  # Not at all.
    FED = 1  # In its contents, and it is a feed, or made from feeds by exact ops.
    EVEN = 2  # In its contents, and it comes from a host op.
    TRACED = 3  # In its contents, and it comes from a program.
    UNEVEN = 4  # In its shape, or it tells of such a shape.
    BULKY = 5  # In its shape, but programs have to be compiled for that anyway.


def assign_manners(order: Sequence[Node]) -> None:
    """`order` has the nodes with each after its inputs."""
    if not any(node.kind is Kind.HOST for node in order):
        return
    tensors: dict[Port, _Tensor] = defaultdict(lambda: _Tensor.STATIC)
    has_loops = any(node.kind is Kind.NEXT for node in order)
    for _ in range(1 + has_loops):  # The second sweep sees what comes round a loop.
        for node in order:
            inputs = [tensors[port] for port in node.inputs]
            node.manner, result = _judge(node, inputs)
            for index in range(len(node.dtypes)):
                tensors[Port(node, index)] = result
            for index in _dense_features(node):
                tensors[Port(node, index)] = _Tensor.EVEN
    _absorb_neighbours(order, tensors)


def _judge(node: Node, inputs: list[_Tensor]) -> tuple[Manner, _Tensor]:
    most = max(inputs, default=_Tensor.STATIC)
    if node.kind is Kind.FEED:
        return Manner.TRACED, _Tensor.FED
    if node.kind in (Kind.SWITCH, Kind.MERGE):
        return Manner.TRACED, max(inputs[0] if node.kind is Kind.SWITCH else most, _Tensor.FED)
    if node.kind not in (Kind.OP, Kind.HOST):
        return Manner.TRACED, most
    if not inputs and node.kind is Kind.OP:  # It names a resource.
        return Manner.STATIC, most
    is_shape = node.type in _SHAPE_OPS and most in (_Tensor.FED, _Tensor.TRACED)
    if is_shape or (most is _Tensor.STATIC and not node.is_stateful):
        return Manner.STATIC, _Tensor.STATIC
    if node.kind is Kind.HOST:
        is_uneven = most >= _Tensor.UNEVEN or node.type.startswith(_UNEVEN)
        is_uneven &= not node.type.startswith(_EVENING)
        return Manner.EAGER, _Tensor.UNEVEN if is_uneven else _Tensor.EVEN
    if node.takes_container:
        return Manner.EAGER if _has_strings(node) else Manner.TRACED, max(most, _Tensor.TRACED)
    if not has_form(node):
        return Manner.TRACED, _Tensor.BULKY if most >= _Tensor.UNEVEN else _Tensor.TRACED
    if most is _Tensor.UNEVEN or (node.type in _PICKING_OPS and inputs[1] is _Tensor.UNEVEN):
        return _outside_programs(node), _Tensor.UNEVEN
    if _has_strings(node):
        return Manner.EAGER, most
    return Manner.TRACED, max(most, _Tensor.TRACED if _rounds(node) else _Tensor.FED)


def _dense_features(node: Node) -> list[int]:
    """Those of a parser's outputs that have a row for each example."""
    if not node.type.startswith("Parse") or node.signature is None:
        return []
    signature = node.signature
    names = [x.name for x in signature.outputs for _ in range(signature.count(node.attrs, x))]
    return [index for index, name in enumerate(names) if name.endswith("dense_values")]


def has_form(node: Node) -> bool:
    if node.kind is not Kind.OP or node.type not in FORMS or not node.inputs:
        return False
    if any(port.node.kind is Kind.MISSING for port in node.inputs):
        return False
    if node.type == "ResourceGather":
        return True
    used = [*(port.dtype for port in node.inputs), *node.dtypes]
    if any(x.is_handle or x.is_quantized or x.storage.kind not in "biufO" for x in used):
        return False
    return used[0].storage.kind in FORMS[node.type].kinds


def _has_strings(node: Node) -> bool:
    """Generated code cannot hold strings, so a program gains nothing on them."""
    used = [*(port.dtype for port in node.inputs), *node.dtypes]
    return not (node.lowering and node.lowering.anywhere) and any(x.name == "string" for x in used)


def _rounds(node: Node) -> bool:
    """Whether NumPy may differ from generated code, which takes subnormal numbers for zero."""
    return FORMS[node.type].computes and node.inputs[0].dtype.is_floating


def _outside_programs(node: Node) -> Manner:
    is_eager = node.type in _SERIAL_OPS or _has_strings(node) or _rounds(node)
    return Manner.EAGER if is_eager else Manner.FLEXIBLE


def _absorb_neighbours(order: Sequence[Node], tensors: dict[Port, _Tensor]) -> None:
    """A few moves between host ops are not worth a program of their own."""
    serves_programs: set[Node] = set()
    for node in reversed(order):
        if node.manner is Manner.TRACED and node not in serves_programs and has_form(node):
            most = max(tensors[port] for port in node.inputs)
            if most in (_Tensor.FED, _Tensor.EVEN) and not _rounds(node):
                node.manner = _outside_programs(node)
        is_traced = node.manner in (Manner.TRACED, Manner.STATIC)
        if is_traced and (node.kind is not Kind.FORWARD or node in serves_programs):
            serves_programs.update(port.node for port in node.inputs)
