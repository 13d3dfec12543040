"""The Apply ops: each checks its arguments, and runs a rule of `update_rules` on its variables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess import primitives as p
from gpusess.formats.op_defs import find_signature, op_defs
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import NodeContext, op
from gpusess.ops.state import access
from gpusess.ops.state.access import Handle
from gpusess.ops.state.update_rules import RULES
from gpusess.primitives import Array, Value

# From the values of the variables, and the gradient, to their new values.
type Update = Callable[[Sequence[Value], Value], list[Value]]

_FORMS = ("Apply", "ResourceApply", "SparseApply", "ResourceSparseApply")
_RULE_OF = {form + name: rule for form in _FORMS for name, rule in RULES.items()}


@op(*(name for name in _RULE_OF if name in op_defs()))
def apply(
    *inputs: Any,
    node: NodeContext,
    use_nesterov: bool | None = None,
    update_slots: bool | None = None,
    multiply_linear_by_lr: bool | None = None,
) -> Handle | None:
    handles, scalars = _sort_inputs(node.type, inputs)
    grad = scalars.pop("delta" if "delta" in scalars else "grad")
    indices = scalars.pop("indices", None)
    values = [access.look_up(handle) for handle in handles]
    for handle, value in zip(handles, values, strict=True):
        access.require_dtype(handle, grad.dtype)
        require(
            value.shape == values[0].shape,
            f"{handle.name!r} has shape {list(value.shape)}, "
            f"but the variable has {list(values[0].shape)}",
        )
    for name, scalar in scalars.items():
        require_rank(scalar, 0, name)
    if "ProximalAdagrad" in node.type or "SparseApplyFtrl" in node.type:
        _check_signs(scalars, lr_may_be_zero=bool(multiply_linear_by_lr))
    attrs = {
        "use_nesterov": use_nesterov,
        "update_slots": update_slots,
        "multiply_linear_by_lr": multiply_linear_by_lr,
    }
    keywords: dict[str, Any] = {name: attr for name, attr in attrs.items() if attr is not None}
    keywords |= {name: p.widen(scalar) for name, scalar in scalars.items()}

    def update(present: Sequence[Value], grad: Value) -> list[Value]:
        updated = _RULE_OF[node.type](*map(p.widen, present), grad=p.widen(grad), **keywords)
        return [p.cast(x, grad.dtype) for x in updated]

    if indices is None:
        _require_gradient_shape(grad, values[0].shape)
        values = update(values, grad)
    else:
        values = _update_rows(update, values, grad, indices)
    for handle, value in zip(handles, values, strict=True):
        access.write(handle, value)
    return access.result(handles[0], node)


def _sort_inputs(op_type: str, inputs: Sequence[Any]) -> tuple[list[Handle], dict[str, Value]]:
    """The variables in order, and the tensors by name."""
    signature = find_signature(op_type)
    assert signature
    handles, tensors = [], {}
    for formal, given in zip(signature.inputs, inputs, strict=True):
        if formal.is_ref or formal.type == dtypes.resource.as_datatype_enum:
            handles.append(given)
        else:
            tensors[formal.name] = given
    return handles, tensors


def _check_signs(scalars: dict[str, Value], lr_may_be_zero: bool) -> None:
    """TensorFlow asks this of a few ops, and lets the others compute with whatever they get."""
    lr = scalars["lr"]
    effects.check(lr >= 0 if lr_may_be_zero else lr > 0, "lr must be positive")
    for name in sorted(scalars.keys() & {"l1", "l2", "l2_shrinkage"}):
        effects.check(scalars[name] >= 0, f"{name} must not be negative")
    if "lr_power" in scalars:
        effects.check(scalars["lr_power"] <= 0, "lr_power must not be positive")


def _require_gradient_shape(grad: Value, shape: p.Shape) -> None:
    require(
        grad.shape == shape, f"the gradient must have shape {list(shape)}, got {list(grad.shape)}"
    )


def _update_rows(update: Update, values: list[Value], grad: Value, indices: Value) -> list[Value]:
    require_rank(indices, 1, "indices")
    require(values[0].ndim >= 1, "the variable must have at least one axis")
    length, *row_shape = values[0].shape
    _require_gradient_shape(grad, (indices.size, *row_shape))
    effects.check(
        (indices >= 0) & (p.cast(indices, np.int64) < length),
        lambda: f"an index of {indices.array} is not in [0, {length})",
    )
    if indices.is_constant:
        rows, places = np.unique(indices.array, return_inverse=True)
        indices = p.constant(rows)
        updated = [p.take(x, indices) for x in values]
        for turn in _turns(places):
            updated = _update_distinct_rows(
                update, updated, p.take(grad, p.constant(turn)), p.constant(places[turn])
            )
        return [p.scatter("replace", x, indices, y) for x, y in zip(values, updated, strict=True)]
    # Optimizers sum the gradients of a repeated index beforehand, so programs assume that there is
    # none. If there is, this check has the op run again with constants, by the branch above.
    order = p.iota(indices.size, np.int32)
    last_use = p.scatter("replace", p.zeros((length,), np.int32), indices, order)
    effects.check(p.equal(p.take(last_use, indices), order), "an index is repeated")
    return _update_distinct_rows(update, values, grad, indices)


def _update_distinct_rows(
    update: Update, values: list[Value], grad: Value, indices: Value
) -> list[Value]:
    updated = update([p.take(x, indices) for x in values], grad)
    return [p.scatter("replace", x, indices, y) for x, y in zip(values, updated, strict=True)]


def _turns(indices: Array) -> list[Array]:
    """The positions of each index's first occurrence, then those of the second, and so on."""
    order = np.argsort(indices, kind="stable")
    occurrence = np.arange(len(order)) - np.searchsorted(indices[order], indices[order])
    by_occurrence = order[np.argsort(occurrence, kind="stable")]
    return np.split(by_occurrence, np.cumsum(np.bincount(occurrence))[:-1])
