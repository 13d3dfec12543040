"""Making, shaping, joining and picking from tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from gpusess import dtypes
from gpusess.graph.builders import math
from gpusess.graph.building import constant, convert_to_tensor, name_scope, op, operation
from gpusess.graph.operation import Tensor
from gpusess.graph.sparse import SparseTensor
from gpusess.tensor_shape import TensorShape

__all__ = [
    "as_string", "bitcast", "broadcast_to", "check_numerics", "concat", "expand_dims", "fill",
    "gather", "gather_nd", "identity", "one_hot", "ones", "ones_like", "pad", "placeholder",
    "placeholder_with_default", "rank", "reshape", "reverse", "shape", "size", "slice",
    "sparse_placeholder", "split", "squeeze", "stack", "stop_gradient", "tile", "transpose",
    "unstack", "where", "where_v2", "zeros", "zeros_like",
]  # fmt: skip


def placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> Tensor:
    return op("Placeholder", dtype=dtype, shape=TensorShape(shape), name=name)


def placeholder_with_default(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("PlaceholderWithDefault", input, shape=TensorShape(shape), name=name)


def sparse_placeholder(dtype: Any, shape: Any = None, name: str | None = None) -> SparseTensor:
    rank = TensorShape(shape).rank
    return SparseTensor(
        placeholder(dtypes.int64, [None, rank], name and f"{name}/indices"),
        placeholder(dtype, [None], name and f"{name}/values"),
        placeholder(dtypes.int64, [rank], name and f"{name}/shape"),
    )


def identity(input: Any, name: str | None = None) -> Tensor:
    return op("Identity", input, name=name)


def stop_gradient(input: Any, name: str | None = None) -> Tensor:
    return op("StopGradient", input, name=name)


def check_numerics(tensor: Any, message: str, name: str | None = None) -> Tensor:
    return op("CheckNumerics", tensor, message=message, name=name)


def as_string(input: Any, precision: int = -1, name: str | None = None, **format: Any) -> Tensor:
    return op("AsString", input, precision=precision, name=name, **format)


def bitcast(input: Any, type: Any, name: str | None = None) -> Tensor:
    return op("Bitcast", input, type=type, name=name)


def fill(dims: Any, value: Any, name: str | None = None) -> Tensor:
    return op("Fill", dims, value, name=name)


def _filled(shape: Any, number: int, dtype: Any, name: str) -> Tensor:
    dtype = dtypes.as_dtype(dtype).base_dtype
    with name_scope(name, None, [shape]) as scope:
        element = b"" if dtype is dtypes.string and not number else number
        return fill([shape] if isinstance(shape, int) else shape, constant(element, dtype), scope)


def zeros(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    return _filled(shape, 0, dtype, name or "zeros")


def ones(shape: Any, dtype: Any = dtypes.float32, name: str | None = None) -> Tensor:
    return _filled(shape, 1, dtype, name or "ones")


def zeros_like(tensor: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    tensor = convert_to_tensor(tensor)
    return zeros(shape(tensor), dtype or tensor.dtype, name or "zeros_like")


def ones_like(tensor: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    tensor = convert_to_tensor(tensor)
    return ones(shape(tensor), dtype or tensor.dtype, name or "ones_like")


def shape(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    return op("Shape", input, out_type=out_type, name=name)


def size(input: Any, name: str | None = None, out_type: Any = dtypes.int32) -> Tensor:
    return op("Size", input, out_type=out_type, name=name)


def rank(input: Any, name: str | None = None) -> Tensor:
    return op("Rank", input, name=name)


def reshape(tensor: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("Reshape", tensor, shape, name=name)


def broadcast_to(input: Any, shape: Any, name: str | None = None) -> Tensor:
    return op("BroadcastTo", input, shape, name=name)


def expand_dims(input: Any, axis: Any = None, name: str | None = None, dim: Any = None) -> Tensor:
    return op("ExpandDims", input, dim if axis is None else axis, name=name)


def squeeze(input: Any, axis: Any = None, name: str | None = None) -> Tensor:
    return op("Squeeze", input, squeeze_dims=[axis] if isinstance(axis, int) else axis, name=name)


def transpose(a: Any, perm: Any = None, name: str = "transpose") -> Tensor:
    with name_scope(name, None, [a]) as scope:
        a = convert_to_tensor(a, name="a")
        if perm is None:
            perm = math.range((rank(a) if a.shape.rank is None else a.shape.rank) - 1, -1, -1)
        return op("Transpose", a, perm, name=scope)


def reverse(tensor: Any, axis: Any, name: str | None = None) -> Tensor:
    return op("ReverseV2", tensor, axis, name=name)


def tile(input: Any, multiples: Any, name: str | None = None) -> Tensor:
    return op("Tile", input, multiples, name=name)


def pad(
    tensor: Any,
    paddings: Any,
    mode: str = "CONSTANT",
    name: str | None = None,
    constant_values: Any = 0,
) -> Tensor:
    if mode.upper() != "CONSTANT":
        return op("MirrorPad", tensor, paddings, mode=mode.upper(), name=name)
    if isinstance(constant_values, int) and constant_values == 0:
        return op("Pad", tensor, paddings, name=name)
    return op("PadV2", tensor, paddings, constant_values, name=name)


def concat(values: Sequence[Any], axis: Any, name: str = "concat") -> Tensor:
    if len(values) == 1:
        return identity(values[0], name)
    return op("ConcatV2", values, axis, name=name)


def stack(values: Sequence[Any], axis: int = 0, name: str = "stack") -> Tensor:
    return op("Pack", values, axis=axis, name=name)


def unstack(
    value: Any, num: int | None = None, axis: int = 0, name: str = "unstack"
) -> list[Tensor]:
    value = convert_to_tensor(value)
    num = value.shape[axis] if num is None else num
    if num is None:
        raise ValueError(f"Cannot tell from the shape {value.shape} how many tensors to unstack")
    return list(operation("Unpack", value, num=num, axis=axis, name=name).outputs)


def split(
    value: Any, num_or_size_splits: Any, axis: Any = 0, num: int | None = None, name: str = "split"
) -> list[Tensor]:
    sizes = num_or_size_splits
    if isinstance(sizes, int):
        return list(operation("Split", axis, value, num_split=sizes, name=name).outputs)
    num = num or (sizes.shape[0] if isinstance(sizes, Tensor) else len(sizes))
    return list(operation("SplitV", value, sizes, axis, num_split=num, name=name).outputs)


def slice(input_: Any, begin: Any, size: Any, name: str | None = None) -> Tensor:
    return op("Slice", input_, begin, size, name=name)


def gather(
    params: Any,
    indices: Any,
    validate_indices: Any = None,
    name: str | None = None,
    axis: Any = None,
    batch_dims: int = 0,
) -> Tensor:
    axis = batch_dims if axis is None else axis
    return op("GatherV2", params, indices, axis, batch_dims=batch_dims, name=name)


def gather_nd(params: Any, indices: Any, name: str | None = None) -> Tensor:
    return op("GatherNd", params, indices, name=name)


def _where(op_type: str, condition: Any, x: Any, y: Any, name: str | None) -> Tensor:
    if x is None and y is None:
        return op("Where", condition, name=name)
    if x is None or y is None:
        raise ValueError("x and y must both be given, or neither")
    return op(op_type, condition, x, y, name=name)


def where(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    """A vector condition picks rows. `where_v2` broadcasts instead."""
    return _where("Select", condition, x, y, name)


def where_v2(condition: Any, x: Any = None, y: Any = None, name: str | None = None) -> Tensor:
    return _where("SelectV2", condition, x, y, name)


def one_hot(
    indices: Any,
    depth: Any,
    on_value: Any = None,
    off_value: Any = None,
    axis: int | None = None,
    dtype: Any = None,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "one_hot", [indices, depth, on_value, off_value]) as scope:
        given = [convert_to_tensor(x, dtype) for x in (on_value, off_value) if x is not None]
        dtype = dtype or (given[0].dtype if given else dtypes.float32)
        on_value = 1 if on_value is None else given[0]
        off_value = 0 if off_value is None else given[-1]
        indices = convert_to_tensor(indices, name="indices")
        return op("OneHot", indices, depth, on_value, off_value, axis=axis, T=dtype, name=scope)
