"""Static shapes, found by running each op's own function on symbolic values.

Those functions need concrete shapes. So a tensor with unknown extents is followed through several
worlds, each of which puts its own probe size for them, and its static shape is what the worlds
agree on. Such a shape is good advice, but only an exact one may refuse a feed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from gpusess.errors import InvalidArgumentError, OpError
from gpusess.formats import tensor_proto
from gpusess.graph import probing
from gpusess.graph.operators import Operators
from gpusess.primitives.value import SMALL, Value, constant, parameter
from gpusess.tensor_shape import TensorShape

if TYPE_CHECKING:
    from gpusess.graph.operation import Operation, Tensor

# The first shows clamping, as in `x[:5]`. The others have many divisors, for reshapes and splits.
_PROBE_SIZES = (1, 240, 720)
_LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS = 21
_MOST_FREED = 16  # Keeps an op with thousands of inputs from costing their square.
_HIGHEST_RANK_TRIED = 6
_UNKNOWN = TensorShape(None)

_WITH_SHAPE_ATTR = {
    *("Placeholder", "PlaceholderV2", "PlaceholderWithDefault"),
    *("Variable", "VariableV2", "TemporaryVariable"),
}
_FORWARDING = {
    *("Identity", "StopGradient", "PreventGradient", "Snapshot", "GuaranteeConst", "LoopCond"),
    *("Switch", "Enter", "Exit", "NextIteration", "Print"),
}
# The input that holds the shape of the result, for ops that cannot always be probed.
_SHAPE_INPUT = {"Reshape": 1, "BroadcastTo": 1, "Fill": 0} | {
    prefix + name: 0
    for prefix in ("", "Stateless")
    for name in ("RandomUniform", "RandomUniformInt", "RandomStandardNormal", "TruncatedNormal")
}
# If these accept any sizes for the unknown extents, they accept one that `_search` tries.
_SETTLED_BY_SEARCH = {"MatMul", "BiasAdd", "Add", "AddV2", "Sub", "Mul", "RealDiv"}


class Knowledge(NamedTuple):
    """worlds:   For each probe size, what stands for the tensor; none if its rank is unknown.
    is_exact: No probe size had a part in it.
    held:     For a resource variable, the shape of its value.
    """

    shape: TensorShape
    worlds: tuple[Value, ...] = ()
    is_exact: bool = False
    held: TensorShape = _UNKNOWN


def knowledge_of(tensor: Tensor) -> Knowledge:
    stack = [tensor]
    while stack:
        operation = stack[-1].op
        if stack[-1].knowledge is not None:
            stack.pop()
        elif waiting := [x for x in _deciding_inputs(operation) if x.knowledge is None]:
            stack += waiting
        else:
            infer(operation)
    assert tensor.knowledge is not None
    return tensor.knowledge


def feedable_shape(tensor: Tensor) -> TensorShape:
    """The shape that a feed must match."""
    if _deciding_inputs(tensor.op) and (known := knowledge_of(tensor)).is_exact:
        return known.shape
    return _declared_shape(tensor)


def constant_value(tensor: Any) -> Any:
    """The contents of a constant, or of a small tensor that follows from constants and known
    shapes. Otherwise None; but what is not symbolic is given back as it is."""
    if not isinstance(tensor, Operators):
        return tensor
    tensor = tensor.as_tensor()
    if tensor.op.type == "Const":
        return tensor_proto.make_ndarray(tensor.op.get_attr("value"))
    worlds = knowledge_of(tensor).worlds
    if len(set(worlds)) == 1 and isinstance(worlds[0], Value) and worlds[0].is_constant:
        return worlds[0].array
    return None


def infer(operation: Operation, must_fit: bool = False) -> None:
    """With `must_fit`, inputs that the op is certain to refuse are a ValueError."""
    inputs = [knowledge_of(tensor) for tensor in _deciding_inputs(operation)]
    try:
        found = _by_rule(operation, inputs) or _by_probing(operation, inputs)
    except (OpError, ValueError) as error:
        if must_fit:
            given = ", ".join(str(known.shape) for known in inputs)
            raise ValueError(
                f"Node {operation.name!r} ({operation.type}), with input shapes {given}: {error}"
            ) from None
        found = []
    for index, tensor in enumerate(operation.outputs):
        known = found[index] if index < len(found) else Knowledge(_UNKNOWN)
        declared = _declared_shape(tensor)
        fits = declared.is_compatible_with(known.shape)
        shape = declared.merge_with(known.shape) if fits else declared
        tensor.knowledge = known if shape == known.shape else of_shape(shape, tensor)


def _deciding_inputs(operation: Operation) -> Sequence[Tensor]:
    is_loop_head = any(x.op.type.endswith("NextIteration") for x in operation.inputs)
    return () if is_loop_head or operation.type in _WITH_SHAPE_ATTR else operation.inputs


def has_outdated_placeholder_shape(op: Operation) -> bool:
    """Old files say that a shape is unknown in a way that now means a scalar."""
    is_old = op.type == "Placeholder" and op.producer <= _LAST_PRODUCER_WITHOUT_SCALAR_PLACEHOLDERS
    return is_old and op.signature is not None and op.get_attr("shape").rank == 0


def _declared_shape(tensor: Tensor) -> TensorShape:
    """What the node's attributes and `set_shape` say."""
    op, attrs = tensor.op, tensor.op.node_def.attr
    claims = [tensor.given_shape or _UNKNOWN]
    if op.type == "Const" and op.signature:
        claims.append(TensorShape(attrs["value"].tensor.tensor_shape))
    elif op.type in _WITH_SHAPE_ATTR and "shape" in attrs:
        shape = TensorShape(attrs["shape"].shape)
        is_legacy_variable = op.type == "Variable" and shape.rank == 0
        if not is_legacy_variable and not has_outdated_placeholder_shape(op):
            claims.append(shape)
    for key in ("_output_shapes", "output_shapes"):
        is_about_outputs = key in attrs and len(attrs[key].list.shape) == len(op.outputs)
        if is_about_outputs and not (key == "output_shapes" and tensor.dtype.is_handle):
            claims.append(TensorShape(attrs[key].list.shape[tensor.value_index]))
    shape = _UNKNOWN
    for claim in claims:  # Tools that edit a graph leave stale `_output_shapes` behind.
        shape = shape.merge_with(claim) if shape.is_compatible_with(claim) else shape
    return shape


def _stand_in(shape: TensorShape, dtype: Any, size: int) -> Value:
    return parameter(tuple(size if extent is None else extent for extent in shape), dtype)


def of_shape(shape: TensorShape, tensor: Tensor, is_exact: bool = True) -> Knowledge:
    if not shape or tensor.dtype.base_dtype.is_handle:
        return Knowledge(shape)
    if shape.is_fully_defined():
        worlds = (_stand_in(shape, tensor.dtype.storage, 1),) * len(_PROBE_SIZES)
        return Knowledge(shape, worlds, is_exact)
    return Knowledge(shape, tuple(_stand_in(shape, tensor.dtype.storage, n) for n in _PROBE_SIZES))


def _by_rule(operation: Operation, inputs: list[Knowledge]) -> list[Knowledge] | None:
    """For the nodes that make, pass on or steer tensors, and compute nothing."""
    outputs, op_type = operation.outputs, operation.type.removeprefix("Ref")
    if not outputs or operation.signature is None:
        return None
    if op_type == "Const":
        proto = operation.get_attr("value")
        if math.prod(tensor_proto.shape_of(proto)) > SMALL or outputs[0].dtype.is_handle:
            return None
        value = constant(tensor_proto.make_ndarray(proto))
        return [Knowledge(TensorShape(value.shape), (value,) * len(_PROBE_SIZES), True)]
    if op_type == "VarHandleOp":
        return [Knowledge(TensorShape([]), held=operation.get_attr("shape"))]
    if not inputs:
        return None
    if op_type in _FORWARDING:
        return inputs[:1] * len(outputs)
    if op_type == "ReadVariableOp":
        return [of_shape(inputs[0].held, outputs[0], False)]
    if op_type in ("VarIsInitializedOp", "IsVariableInitialized"):
        return [of_shape(TensorShape([]), outputs[0])]
    if op_type == "IdentityN":
        return inputs
    if op_type == "Merge":
        shape = _agreed([known.shape for known in inputs])
        return [of_shape(shape, outputs[0], False), of_shape(TensorShape([]), outputs[1])]
    if outputs[0].dtype.is_ref and operation.inputs[0].dtype.is_ref:
        may_change = op_type == "Assign" and not (
            inputs[0].shape and operation.get_attr("validate_shape")
        )
        source = inputs[1] if may_change else inputs[0]
        return [of_shape(source.shape, outputs[0], False)]
    return None


def _agreed(shapes: Sequence[TensorShape]) -> TensorShape:
    if len({shape.rank for shape in shapes}) != 1 or not shapes[0]:
        return _UNKNOWN
    return TensorShape([x[0] if len(set(x)) == 1 else None for x in zip(*shapes, strict=True)])


def _by_probing(operation: Operation, inputs: list[Knowledge]) -> list[Knowledge]:
    is_exact = all(known.is_exact for known in inputs)
    if probing.can_probe(operation) and all(known.worlds for known in inputs):
        if is_exact:
            outputs = probing.probe(operation, [known.worlds[0] for known in inputs])
            results = [outputs] * len(_PROBE_SIZES)
        else:
            worlds = zip(*(known.worlds for known in inputs), strict=True)
            results = [_attempt(operation, world) for world in worlds]
        if sum(result is not None for result in results) > 1:
            return [_combine(x, results, is_exact) for x in operation.outputs]
        if operation.type not in _SHAPE_INPUT and not is_exact:
            return _retry(operation, inputs)
    if operation.type in _SHAPE_INPUT:
        source = inputs[_SHAPE_INPUT[operation.type]]
        return [of_shape(_shape_held_by(source), operation.outputs[0], False)]
    unranked = [index for index, known in enumerate(inputs) if not known.worlds]
    if len(unranked) == 1 and probing.can_probe(operation):
        return _over_ranks(operation, inputs, unranked[0])
    return []


def _attempt(operation: Operation, inputs: Sequence[Any]) -> list[Any] | None:
    try:
        return probing.probe(operation, inputs)
    except InvalidArgumentError:
        return None


def _shape_of(tensor: Tensor, results: Sequence[list[Any] | None]) -> TensorShape:
    values = [result[tensor.value_index] for result in results if result is not None]
    return _agreed([TensorShape(x.shape) if isinstance(x, Value) else _UNKNOWN for x in values])


def _combine(tensor: Tensor, results: Sequence[list[Any] | None], is_exact: bool) -> Knowledge:
    fresh = of_shape(_shape_of(tensor, results), tensor, is_exact)
    worlds = []
    for result, spare in zip(results, fresh.worlds, strict=False):
        value = spare if result is None else result[tensor.value_index]
        is_kept = value.is_constant and value.size <= SMALL  # It may turn out to be a shape.
        worlds.append(value if is_kept else parameter(value.shape, value.dtype))
    return Knowledge(fresh.shape, tuple(worlds), is_exact and bool(worlds))


def _retry(operation: Operation, inputs: list[Knowledge]) -> list[Knowledge]:
    results = _search(operation, inputs)
    if not results and operation.type in _SETTLED_BY_SEARCH:
        raise ValueError("no sizes for the unknown dimensions make these shapes fit")
    return [of_shape(_shape_of(x, results), x, False) for x in operation.outputs]


def _search(operation: Operation, inputs: list[Knowledge]) -> list[list[Any] | None]:
    """The unknown extents may have to equal known ones, as in adding (None, 3) to (5, 3)."""
    unknown = [
        (index, axis)
        for index, known in enumerate(inputs)
        for axis, extent in enumerate(known.shape)
        if extent is None
    ]

    def attempt(size: int, freed: tuple[int, int] | None = None) -> list[Any] | None:
        world = []
        for index, known in enumerate(inputs):
            extents = [size if extent is None else extent for extent in known.shape]
            if freed and freed[0] == index:
                extents[freed[1]] = _PROBE_SIZES[-1]
            first = known.worlds[0]
            is_same = len(set(known.worlds)) == 1
            world.append(first if is_same else parameter(tuple(extents), first.dtype))
        return _attempt(operation, world)

    sizes = {1, *(extent for known in inputs for extent in known.shape if extent is not None)}
    passed = {size: result for size in sorted(sizes) if (result := attempt(size)) is not None}
    # Some of the unknown extents may be free all the same.
    freed = [attempt(max(passed), axis) for axis in unknown[:_MOST_FREED] if passed]
    return [*passed.values(), *freed]


def _over_ranks(operation: Operation, inputs: list[Knowledge], index: int) -> list[Knowledge]:
    """For one input of unknown rank. Many ops take one rank only, or give one whatever it is."""
    results: list[list[Any] | None] = []
    highest = max(_HIGHEST_RANK_TRIED, *((known.shape.rank or 0) + 1 for known in inputs))
    for rank in range(highest, -1, -1):
        guess = of_shape(TensorShape([None] * rank), operation.inputs[index])
        results += _search(operation, [*inputs[:index], guess, *inputs[index + 1 :]])
        if results and not any(_shape_of(x, results) for x in operation.outputs):
            break
    return [of_shape(_shape_of(x, results), x, False) for x in operation.outputs]


def _shape_held_by(vector: Knowledge) -> TensorShape:
    if vector.shape.rank != 1 or vector.shape[0] is None:
        return _UNKNOWN
    if not vector.worlds or not all(world.is_constant for world in vector.worlds):
        return TensorShape([None] * vector.worlds[0].size) if vector.worlds else _UNKNOWN
    listed = [world.array.tolist() for world in vector.worlds]
    return _agreed([TensorShape([None if n < 0 else n for n in sizes]) for sizes in listed])
