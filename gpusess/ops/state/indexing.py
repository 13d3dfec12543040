"""Gathering from a variable, and updating parts of it."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.array import indexing, slicing
from gpusess.ops.registry import NodeContext, op
from gpusess.ops.state import access
from gpusess.ops.state.access import Handle
from gpusess.primitives import Dtype, Value

# By the last word of the op's name. Subtraction adds the negated updates.
_UPDATES: dict[str, indexing.Update] = {
    "Update": "replace",
    "Add": "sum",
    "Sub": "sum",
    "Mul": "prod",
    "Min": "min",
    "Max": "max",
}


def _both_forms(*names: str) -> list[str]:
    return [form + name for name in names for form in ("", "Resource")]


def _present(handle: Handle, dtype: Dtype) -> Value:
    access.require_dtype(handle, dtype)
    return access.look_up(handle)


@op("ResourceGather")
def resource_gather(resource: Handle, indices: Value, *, batch_dims: int, dtype: Dtype) -> Value:
    require(batch_dims >= 0, f"batch_dims must not be negative, got {batch_dims}")
    return indexing.gather(_present(resource, dtype), indices, batch_dims, batch_dims)


@op("ResourceGatherNd")
def resource_gather_nd(resource: Handle, indices: Value, *, dtype: Dtype) -> Value:
    return indexing.gather_nd(_present(resource, dtype), indices)


@op(*_both_forms("ScatterDiv", *(f"Scatter{verb}" for verb in _UPDATES)))
def scatter(handle: Handle, indices: Value, updates: Value, *, node: NodeContext) -> Handle | None:
    x = _present(handle, updates.dtype)
    require(x.ndim >= 1, "the variable must have at least one axis")
    shape = (*indices.shape, *x.shape[1:])
    require(
        updates.shape in ((), shape),
        f"updates must be a scalar or have shape {list(shape)}, got {list(updates.shape)}",
    )
    indexing.check_indices(indices, x.shape[0])
    rows = p.reshape(indices, [indices.size])
    updates = p.reshape(p.broadcast_to(updates, shape), (rows.size, *x.shape[1:]))
    verb = node.type.partition("Scatter")[2]
    if verb == "Div":
        x = _divide_rows(x, rows, updates)
    else:
        x = p.scatter(_UPDATES[verb], x, rows, -updates if verb == "Sub" else updates)
    access.write(handle, x)
    return access.result(handle, node)


def _divide_rows(x: Value, rows: Value, divisors: Value) -> Value:
    """Dividing by each in turn is dividing by their product, also where division truncates."""
    if x.dtype.kind not in "iu":
        precise = "complex128" if x.dtype.kind == "c" else "float64"
        product = p.scatter("prod", p.full(x.shape, 1, precise), rows, p.cast(divisors, precise))
        return p.cast(p.cast(x, precise) / product, x.dtype)
    effects.check(p.not_equal(divisors, 0), "updates must not contain 0")
    wide = "uint64" if x.dtype.kind == "u" else "int64"
    product = p.scatter("prod", p.full(x.shape, 1, wide), rows, p.cast(divisors, wide))
    estimate = p.scatter("prod", p.full(x.shape, 1, "float64"), rows, p.cast(divisors, "float64"))
    has_wrapped = p.absolute(estimate) > (2.0**64 if x.dtype.kind == "u" else 2.0**63)
    return p.cast(p.select(has_wrapped, 0, p.cast(x, wide) / product), x.dtype)


@op(*_both_forms(*(f"ScatterNd{verb}" for verb in _UPDATES if verb != "Mul")))
def scatter_nd(
    handle: Handle, indices: Value, updates: Value, *, node: NodeContext, bad_indices_policy: str
) -> Handle | None:
    x = _present(handle, updates.dtype)
    verb = node.type.partition("ScatterNd")[2]
    updates = -updates if verb == "Sub" else updates
    updated = indexing.scatter_nd(_UPDATES[verb], x, indices, updates, bad_indices_policy)
    access.write(handle, updated)
    return access.result(handle, node)


@op(*_both_forms("StridedSliceAssign"))
def strided_slice_assign(
    handle: Handle,
    begin: Value,
    end: Value,
    strides: Value,
    part: Value,
    *,
    node: NodeContext,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Handle | None:
    x = _present(handle, part.dtype)
    masks = slicing.Masks(begin_mask, end_mask, ellipsis_mask, new_axis_mask, shrink_axis_mask)
    selection = slicing.select(x.shape, begin, end, strides, masks)
    access.write(handle, slicing.write_selection(x, selection, part))
    return access.result(handle, node)
