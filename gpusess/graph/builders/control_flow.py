"""`cond` and `while_loop`, built from Switch and Merge so that any variable can be used inside."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from gpusess import dtypes
from gpusess.graph.building import constant, convert_to_tensor, name_scope, op, operation
from gpusess.graph.contexts import Context
from gpusess.graph.graph import get_default_graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.tensor_shape import TensorShape

__all__ = ["Assert", "cond", "group", "no_op", "while_loop"]


def no_op(name: str | None = None) -> Operation:
    return operation("NoOp", name=name)


def group(*inputs: Any, name: str | None = None) -> Operation:
    """An operation that runs all of the inputs."""
    items = _flatten(inputs)
    graph = items[0].graph if items else get_default_graph()
    with graph.as_default(), graph.control_dependencies(items):
        return no_op(name or "group_deps")


def Assert(
    condition: Any, data: Sequence[Any], summarize: int | None = None, name: str | None = None
) -> Operation:
    return operation("Assert", condition, data, summarize=summarize, name=name)


def _flatten(nest: Any) -> list[Any]:
    if isinstance(nest, Mapping):
        nest = [nest[key] for key in sorted(nest)]
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in _flatten(item)]
    return [nest]


def _rebuild(nest: Any, leaves: Iterator[Any]) -> Any:
    """The same nesting, with other leaves."""
    kind: Any = type(nest)
    if isinstance(nest, Mapping):
        filled = {key: _rebuild(nest[key], leaves) for key in sorted(nest)}
        return kind((key, filled[key]) for key in nest)
    if isinstance(nest, list | tuple):
        return getattr(kind, "_make", kind)([_rebuild(item, leaves) for item in nest])
    return next(leaves)


def _gate_type(op_type: str, tensor: Tensor) -> str:
    return f"Ref{op_type}" if tensor.dtype.is_ref else op_type


def _predicate(value: Any, what: str) -> Tensor:
    tensor = convert_to_tensor(value)
    if tensor.dtype.base_dtype is not dtypes.bool:
        raise TypeError(f"{what} must be a bool, got {tensor!r}")
    if tensor.shape.rank:
        raise ValueError(f"{what} must be a scalar, got {tensor!r}")
    return tensor


def cond(
    pred: Any,
    true_fn: Callable[[], Any],
    false_fn: Callable[[], Any],
    strict: bool = False,
    name: str | None = None,
) -> Any:
    """What one of the functions gives. Only the nodes that they add are conditional."""
    if not callable(true_fn) or not callable(false_fn):
        raise TypeError("true_fn and false_fn must be callable")
    with name_scope(name, "cond", [pred]):
        pred = op("Identity", _predicate(pred, "pred"), name="pred_id")
        true_nest, if_true = _branch(pred, 1, true_fn)
        _, if_false = _branch(pred, 0, false_fn)
        if len(if_true) != len(if_false):
            raise ValueError(f"The branches give {len(if_true)} and {len(if_false)} values")
        merged = [_merge(pair) for pair in zip(if_false, if_true, strict=True)]
    result = _rebuild(true_nest, iter(merged))
    is_singleton = type(result) in (list, tuple) and len(result) == 1
    return result[0] if is_singleton and not strict else result


def _branch(pred: Tensor, port: int, function: Callable[[], Any]) -> tuple[Any, list[Tensor]]:
    scopes = pred.graph.scopes

    def gate(tensor: Tensor) -> Tensor:
        return operation(_gate_type("Switch", tensor), tensor, pred).outputs[port]

    context = Context(scopes.context, gate)
    with scopes.changed(context=context, control_inputs=()):
        context.pivot = op("Identity", pred, name="switch_t" if port else "switch_f").op
        nest = function()
        if nest is None:
            raise ValueError("Each branch of a cond must give a value")
        return nest, [_as_result(leaf) for leaf in _flatten(nest)]


def _as_result(leaf: Any, dtype: Any = None) -> Tensor:
    """A result of a branch or a loop body, as a tensor that is alive only when that has run."""
    if isinstance(leaf, Operation):
        with leaf.graph.control_dependencies([leaf]):
            return constant(True)
    return op("Identity", convert_to_tensor(leaf, dtype))


def _merge(inputs: Sequence[Tensor]) -> Tensor:
    """A Merge belongs to the outer context, and yet takes its inputs as they are."""
    scopes = inputs[0].graph.scopes
    outer = scopes.context
    with scopes.changed(context=None, control_inputs=()):
        merged = op("Merge", inputs)
    merged.op.context = outer
    return merged


def while_loop(
    cond: Callable[..., Any],
    body: Callable[..., Any],
    loop_vars: Any,
    shape_invariants: Any = None,
    parallel_iterations: int = 10,
    back_prop: bool = True,
    swap_memory: bool = False,
    name: str | None = None,
    maximum_iterations: Any = None,
    return_same_structure: bool = False,
) -> Any:
    """The loop variables once `cond` is false. Their shapes must keep to `shape_invariants`,
    which are by default their initial shapes."""
    if not callable(cond) or not callable(body):
        raise TypeError("cond and body must be callable")
    nest = loop_vars if isinstance(loop_vars, list | tuple) else [loop_vars]
    if not _flatten(nest):
        raise ValueError("A while_loop needs at least one loop variable")
    with name_scope(name, "while", _flatten(nest)) as scope:
        # The last variable counts the iterations.
        initial = [op("Identity", x, name="initial") for x in [*_flatten(nest), 0]]
        shapes = [x.shape for x in initial]
        if shape_invariants is not None:
            shapes[:-1] = map(TensorShape, _flatten(shape_invariants))

        def keeps_going(values: list[Tensor]) -> Tensor:
            result = _predicate(cond(*_rebuild(nest, iter(values))), "The result of cond")
            if maximum_iterations is None:
                return result
            return op("LogicalAnd", result, values[-1] < maximum_iterations)

        def step(values: list[Tensor]) -> list[Any]:
            results = _flatten(body(*_rebuild(nest, iter(values))))
            if len(results) != len(values) - 1:
                raise ValueError(
                    f"body gives {len(results)} values for {len(values) - 1} variables"
                )
            return [*results, values[-1] + 1]

        frame = {"frame_name": f"{scope}while_context", "parallel_iterations": parallel_iterations}
        result = _rebuild(nest, iter(_loop(initial, shapes, frame, keeps_going, step)))
    is_unwrapped = nest is not loop_vars or (len(nest) == 1 and not return_same_structure)
    return result[0] if is_unwrapped else result


def _loop(
    initial: list[Tensor],
    shapes: list[TensorShape],
    frame: dict[str, Any],
    keeps_going: Callable[[list[Tensor]], Tensor],
    step: Callable[[list[Tensor]], list[Any]],
) -> list[Tensor]:
    scopes = initial[0].graph.scopes

    def enter(tensor: Tensor, is_constant: bool = True) -> Tensor:
        return op(_gate_type("Enter", tensor), tensor, is_constant=is_constant, **frame)

    context = Context(scopes.context, enter)
    with scopes.changed(context=None, control_inputs=()):
        entered = [enter(tensor, is_constant=False) for tensor in initial]
    for tensor in entered:
        tensor.op.context = context
    with scopes.changed(context=context, control_inputs=()):
        merges = [op("Merge", [tensor, tensor]) for tensor in entered]
        for merge, tensor, shape in zip(merges, initial, shapes, strict=True):
            _require_invariant(tensor, shape)
            merge.assume_shape(shape)
        context.pivot = merges[0].op
        going_on = op("LoopCond", keeps_going(merges))
        switches = [operation("Switch", merge, going_on) for merge in merges]
        values = [op("Identity", switch.outputs[1]) for switch in switches]
        context.pivot = values[0].op
        for merge, result, shape in zip(merges, step(values), shapes, strict=True):
            # Without the pivot, a result that `cond` computed would go round forever.
            with merge.graph.control_dependencies([context.pivot]):
                updated = _as_result(result, merge.dtype)
            _require_invariant(updated, shape)
            merge.op.inputs = (merge.op.inputs[0], op("NextIteration", updated))
            merge.op.write_edges()
        exits = [op("Exit", switch.outputs[0]) for switch in switches]
    for tensor in exits:
        tensor.op.context = context.outer
    return exits


def _require_invariant(tensor: Tensor, shape: TensorShape) -> None:
    if not shape.is_compatible_with(tensor.shape):
        raise ValueError(
            f"A loop variable has the shape {tensor.shape} where {shape} is expected. "
            "Pass shape_invariants to let it change."
        )
