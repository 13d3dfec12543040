"""Ops that read a tensor's shape, or present the same elements in another one."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_int, static_ints, static_shape
from gpusess.ops.registry import op
from gpusess.ops.resources import Composite
from gpusess.primitives import Dtype, Shape, Value
from gpusess.tensor_shape import TensorShape


def _shape_of(x: Any) -> Shape:
    return x.shape if isinstance(x, Value | Composite) else ()  # A handle is a scalar.


def _extents(sizes: Sequence[int], dtype: Dtype) -> Value:
    require(max(sizes, default=0) <= np.iinfo(dtype).max, f"{list(sizes)} does not fit in {dtype}")
    return p.constant(sizes, dtype)


@op("Shape", anywhere=True)
def shape(x: Any, *, out_type: Dtype) -> Value:
    return _extents(_shape_of(x), out_type)


@op("ShapeN", anywhere=True)
def shape_n(tensors: list[Any], *, out_type: Dtype) -> list[Value]:
    return [shape(x, out_type=out_type) for x in tensors]


@op("Size", anywhere=True)
def size(x: Any, *, out_type: Dtype) -> Value:
    return p.reshape(_extents([math.prod(_shape_of(x))], out_type), ())


@op("Rank", anywhere=True)
def rank(x: Any) -> Value:
    return p.constant(len(_shape_of(x)), np.int32)


@op("EnsureShape", anywhere=True)
def ensure_shape(x: Any, *, shape: TensorShape) -> Any:
    require(
        shape.is_compatible_with(_shape_of(x)),
        f"Shape of tensor {list(_shape_of(x))} is not compatible with expected shape {shape}",
    )
    return x


@op("Reshape")
def reshape(x: Value, shape: Value) -> Value:
    sizes = static_ints(shape, "shape")
    if x.size == 0 and 0 in sizes and sizes.count(-1) == 1:
        # TensorFlow infers the open extent from the extents that are not zero.
        missing = math.prod(n for n in x.shape if n) // math.prod(n for n in sizes if n > 0)
        sizes = tuple(missing if n == -1 else n for n in sizes)
    return p.reshape(x, sizes)


@op("ExpandDims")
def expand_dims(x: Value, axis: Value) -> Value:
    return p.expand_dims(x, static_int(axis, "dim"))


@op("Squeeze")
def squeeze(x: Value, *, squeeze_dims: list[int]) -> Value:
    axes = {p.normalize_axis(axis, x.ndim) for axis in squeeze_dims}
    for axis in axes:
        require(
            x.shape[axis] == 1,
            f"Can not squeeze dim[{axis}], expected a dimension of 1, got {x.shape[axis]}",
        )
    if not axes:
        return p.reshape(x, [n for n in x.shape if n != 1])
    return p.reshape(x, [n for axis, n in enumerate(x.shape) if axis not in axes])


@op("Transpose")
def transpose(x: Value, perm: Value) -> Value:
    require_rank(perm, 1, "perm")
    return p.transpose(x, [p.normalize_axis(axis, x.ndim) for axis in static_ints(perm, "perm")])


@op("ConjugateTranspose")
def conjugate_transpose(x: Value, perm: Value) -> Value:
    return p.conj(transpose(x, perm))


@op("BroadcastTo")
def broadcast_to(x: Value, shape: Value) -> Value:
    return p.broadcast_to(x, static_shape(shape, "shape"))


def _shape_pair(first: Value, second: Value) -> tuple[Shape, Shape]:
    require_rank(first, 1, "s0")
    require_rank(second, 1, "s1")
    return static_shape(first, "s0"), static_shape(second, "s1")


@op("BroadcastArgs")
def broadcast_args(first: Value, second: Value) -> Value:
    return p.constant(p.broadcast_shapes(*_shape_pair(first, second)), first.dtype)


@op("BroadcastGradientArgs")
def broadcast_gradient_args(first: Value, second: Value) -> list[Value]:
    """For each operand of a broadcasting op, the axes over which its gradient is summed."""
    shapes = _shape_pair(first, second)
    if shapes[0] == shapes[1]:
        return [p.constant([], first.dtype)] * 2
    result_rank = len(p.broadcast_shapes(*shapes))
    padded = [(1,) * (result_rank - len(sizes)) + sizes for sizes in shapes]
    return [p.constant(np.flatnonzero(np.equal(sizes, 1)), first.dtype) for sizes in padded]
