"""Gathering and scattering by indices that are data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_int, static_shape
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value

type Update = p.Combiner | Literal["replace"]


def _as_positions(indices: Value, size: int) -> Value:
    """The indices in a type that can count to `size`."""
    return indices if indices.dtype == np.int32 and size < 2**31 else p.cast(indices, np.int64)


def _first_failure(holds: Value) -> tuple[int, ...]:
    return tuple(np.argwhere(~holds.array)[0].tolist())


def check_indices(indices: Value, size: int, name: str = "indices") -> None:
    """Fail the run unless every index is in `[0, size)`."""
    positions = _as_positions(indices, size)
    inside = (positions >= 0) & (positions < size)

    def complaint() -> str:
        where = _first_failure(inside)
        return f"{name}{list(where) or ''} = {indices.array[where]} is not in [0, {size})"

    effects.check(inside, complaint)


def take_per_example(x: Value, indices: Value, axis: int, batch_dims: int) -> Value:
    """`take`, with other indices for each example: the leading axes, which both operands share."""
    shape = (*x.shape[:axis], *indices.shape[batch_dims:], *x.shape[axis + 1 :])
    if math.prod(shape) == 0:
        return p.zeros(shape, x.dtype)
    if batch_dims == 0:
        return p.take(x, indices, axis)
    examples, outer = math.prod(x.shape[:batch_dims]), math.prod(x.shape[batch_dims:axis])
    size, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
    # With the examples joined to the gathered axis, a single `take` serves them all.
    by_outer = p.move_axis(p.reshape(x, (examples, outer, size, inner)), 1, 0)
    positions = p.reshape(_as_positions(indices, examples * size), (examples, -1))
    positions += p.expand_dims(p.iota(examples, positions.dtype) * size, 1)
    taken = p.take(p.reshape(by_outer, (outer, examples * size, inner)), positions, 1)
    return p.reshape(p.move_axis(taken, 0, 1), shape)


def gather(params: Value, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
    """`tf.gather`, with its checks."""
    require(params.ndim >= 1, "params must be at least 1 dimensional")
    axis = p.normalize_axis(axis, params.ndim)
    require(
        abs(batch_dims) <= indices.ndim,
        f"batch_dims must be in [{-indices.ndim}, {indices.ndim}], got {batch_dims}",
    )
    if batch_dims < 0:
        batch_dims += indices.ndim
    require(batch_dims <= axis, f"batch_dims ({batch_dims}) must not exceed axis ({axis})")
    require(
        indices.shape[:batch_dims] == params.shape[:batch_dims],
        f"params of shape {list(params.shape)} and indices of shape {list(indices.shape)} "
        f"must share their first {batch_dims} axes",
    )
    taken = take_per_example(params, indices, axis, batch_dims)
    if taken.size:
        check_indices(indices, params.shape[axis])
    return taken


@op("Gather")
def gather_rows(params: Value, indices: Value) -> Value:
    return gather(params, indices)


@op("GatherV2")
def gather_v2(params: Value, indices: Value, axis: Value, *, batch_dims: int) -> Value:
    require_rank(axis, 0, "axis")
    return gather(params, indices, static_int(axis, "axis"), batch_dims)


def _flat_positions(indices: Value, shape: Sequence[int], bad_indices_policy: str) -> Value:
    """The row-major position of each coordinate on the last axis; -1 for an ignored bad one."""
    require(
        bad_indices_policy in ("", "DEFAULT", "ERROR", "IGNORE"),
        f"Invalid bad_indices_policy: {bad_indices_policy!r}",
    )
    coordinates = _as_positions(indices, math.prod(n + 1 for n in shape))
    positions = p.zeros(indices.shape[:-1], coordinates.dtype)
    inside = p.full(indices.shape[:-1], True, bool)
    for axis, size in enumerate(shape):
        coordinate = p.index_axis(coordinates, -1, axis)
        positions = positions * size + coordinate if axis else coordinate
        inside &= (coordinate >= 0) & (coordinate < size)
    if bad_indices_policy == "IGNORE":
        return p.select(inside, positions, -1)

    def complaint() -> str:
        where = _first_failure(inside)
        coordinate = indices.array[where].tolist()
        return f"indices{list(where) or ''} = {coordinate} does not index into shape {list(shape)}"

    effects.check(inside, complaint)
    return positions


def _index_depth(x: Value, indices: Value) -> int:
    """How many axes of `x` each coordinate names."""
    require(x.ndim >= 1 and indices.ndim >= 1, "the tensor and its indices must not be scalars")
    depth = indices.shape[-1]
    require(depth <= x.ndim, f"{depth} indices are too many for shape {list(x.shape)}")
    return depth


def _as_rows(x: Value, depth: int) -> Value:
    return p.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))


@op("GatherNd")
def gather_nd(params: Value, indices: Value, *, bad_indices_policy: str = "") -> Value:
    depth = _index_depth(params, indices)
    require(
        params.size or math.prod(indices.shape[:-1]) == 0,
        f"Requested more than 0 entries, but params is empty: {list(params.shape)}",
    )
    positions = _flat_positions(indices, params.shape[:depth], bad_indices_policy)
    taken = p.take(_as_rows(params, depth), positions)
    if bad_indices_policy == "IGNORE":
        found = p.reshape(positions >= 0, positions.shape + (1,) * (params.ndim - depth))
        return p.select(found, taken, p.zeros((), params.dtype))
    return taken


def scatter_nd(
    update: Update, x: Value, indices: Value, updates: Value, bad_indices_policy: str = ""
) -> Value:
    """`x` with the slice at each coordinate combined with its update, with TensorFlow's checks."""
    if indices.size == 0 and updates.size == 0 and x.ndim and indices.ndim:
        return x
    require(x.size, f"Indices and updates specified for empty output shape {list(x.shape)}")
    if indices.ndim == 1:  # A vector lists rows; it is not one coordinate.
        indices = p.expand_dims(indices, 1)
    depth = _index_depth(x, indices)
    require(depth >= 1, "the last axis of indices must not be empty")
    expected = (*indices.shape[:-1], *x.shape[depth:])
    require(
        updates.shape == expected,
        f"updates must have shape {list(expected)} for indices of shape {list(indices.shape)} "
        f"into shape {list(x.shape)}, got {list(updates.shape)}",
    )
    positions = p.reshape(_flat_positions(indices, x.shape[:depth], bad_indices_policy), [-1])
    if x.dtype == bool and update == "sum":
        update = "max"
    rows = p.scatter(update, _as_rows(x, depth), positions, _as_rows(updates, indices.ndim - 1))
    return p.reshape(rows, x.shape)


def _require_coordinates(indices: Value) -> None:
    """Only the ops that were made for variables take a vector of indices."""
    require(indices.ndim > 1 or indices.size == 0, "indices must have rank 2 or more")


@op("ScatterNd")
def scatter_into_zeros(
    indices: Value, updates: Value, shape: Value, *, bad_indices_policy: str
) -> Value:
    require_rank(shape, 1, "shape")
    _require_coordinates(indices)
    zeros = p.zeros(static_shape(shape, "shape"), updates.dtype)
    return scatter_nd("sum", zeros, indices, updates, bad_indices_policy)


_UPDATES: dict[str, Update] = {
    "TensorScatterUpdate": "replace",
    "TensorScatterAdd": "sum",
    "TensorScatterSub": "sum",
    "TensorScatterMin": "min",
    "TensorScatterMax": "max",
    "ScatterNdNonAliasingAdd": "sum",
}


@op(*_UPDATES)
def tensor_scatter(
    x: Value, indices: Value, updates: Value, *, node: NodeContext, bad_indices_policy: str = ""
) -> Value:
    if node.type != "ScatterNdNonAliasingAdd":
        _require_coordinates(indices)
    if node.type == "TensorScatterSub":
        updates = -updates
    return scatter_nd(_UPDATES[node.type], x, indices, updates, bad_indices_policy)


@op("InplaceUpdate", "InplaceAdd", "InplaceSub")
def update_rows(x: Value, rows: Value, updates: Value, *, node: NodeContext) -> Value:
    """Despite the names, the result is a new tensor. Row numbers wrap around."""
    require_rank(rows, 1, "i")
    require(x.ndim >= 1, "x must not be a scalar")
    count = x.shape[0]
    if node.type == "InplaceSub":
        updates = -updates
    update: Update = "replace" if node.type == "InplaceUpdate" else "sum"
    return p.scatter(update, x, p.fmod(p.fmod(rows, count) + count, count), updates)
