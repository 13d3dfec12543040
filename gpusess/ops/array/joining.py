"""Joining tensors, and cutting them into pieces."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_int, static_ints
from gpusess.ops.registry import op
from gpusess.primitives import Value
from gpusess.tensor_shape import TensorShape


@op("ConcatV2")
def concat(pieces: list[Value], axis: Value) -> Value:
    require(axis.ndim <= 1, f"the axis must be a scalar, got shape {list(axis.shape)}")
    return p.concat(pieces, static_int(axis, "axis"))


@op("Concat")
def concat_axis_first(axis: Value, pieces: list[Value]) -> Value:
    return concat(pieces, axis)


@op("ParallelConcat")
def parallel_concat(pieces: list[Value], *, shape: TensorShape) -> Value:
    joined = p.concat(pieces, 0)
    require(
        shape.is_compatible_with(joined.shape),
        f"the pieces join to shape {list(joined.shape)}, not to {shape}",
    )
    return joined


@op("ConcatOffset")
def concat_offset(concat_dim: Value, shapes: list[Value]) -> list[Value]:
    require_rank(concat_dim, 0, "concat_dim")
    first = static_ints(shapes[0], "shape")
    axis = p.normalize_axis(static_int(concat_dim, "concat_dim"), len(first))
    offsets, start = [], 0
    for shape in shapes:
        require_rank(shape, 1, "each shape")
        sizes = static_ints(shape, "shape")
        require(
            len(sizes) == len(first)
            and all(n == first[i] for i, n in enumerate(sizes) if i != axis),
            f"shapes {list(first)} and {list(sizes)} must match except on axis {axis}",
        )
        offset = [start if i == axis else 0 for i in range(len(first))]
        offsets.append(p.constant(offset, shape.dtype))
        start += sizes[axis]
    return offsets


@op("Pack")
def pack(pieces: list[Value], *, axis: int) -> Value:
    return p.stack(pieces, axis)


@op("Unpack")
def unpack(x: Value, *, num: int, axis: int) -> list[Value]:
    axis = p.normalize_axis(axis, x.ndim)
    require(x.shape[axis] == num, f"axis {axis} must have {num} items, got shape {list(x.shape)}")
    return [p.index_axis(x, axis, i) for i in range(num)]


def _cut(x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [p.index_axis(x, axis, slice(start, stop)) for start, stop in bounds]


@op("Split")
def split(split_dim: Value, x: Value, *, num_split: int) -> list[Value]:
    require_rank(split_dim, 0, "split_dim")
    axis = p.normalize_axis(static_int(split_dim, "split_dim"), x.ndim)
    require(
        num_split > 0 and x.shape[axis] % num_split == 0,
        f"cannot split axis {axis} of shape {list(x.shape)} evenly into {num_split} pieces",
    )
    return _cut(x, axis, [x.shape[axis] // num_split] * num_split)


@op("SplitV")
def split_v(x: Value, size_splits: Value, split_dim: Value, *, num_split: int) -> list[Value]:
    require(
        size_splits.shape == (num_split,),
        f"size_splits must have shape [{num_split}], got {list(size_splits.shape)}",
    )
    axis = p.normalize_axis(static_int(split_dim, "split_dim"), x.ndim)
    given = static_ints(size_splits, "size_splits")
    require(given.count(-1) <= 1, "There can only be one -1 in size_splits")
    rest = x.shape[axis] - sum(n for n in given if n != -1)
    sizes = [rest if n == -1 else n for n in given]
    require(
        min(sizes) >= 0 and sum(sizes) == x.shape[axis],
        f"cannot split axis {axis} of shape {list(x.shape)} into sizes {list(given)}",
    )
    return _cut(x, axis, sizes)
