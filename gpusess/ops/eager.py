"""NumPy spellings of the ops that round at most once, for tensors whose shapes keep changing.

A program serves one set of shapes. What follows a `Where` or a parser has new shapes on most calls,
and a trace costs as much as thousands of calls to NumPy. So such ops have a second form, on arrays.

A form gives the op's own result, or raises any exception. The runtime then runs the op itself, so
validation, messages and rare cases are all left to that.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpusess.ops.array.partitioning import are_indices, filled, zeros
from gpusess.ops.registry import Lowering
from gpusess.primitives import Array, Combiner, Dtype, identity_of
from gpusess.primitives.reduction import COMBINING_PRIMITIVE

_ANY, _NUMBERS, _INTEGERS = "biufO", "iuf", "iu"


class Form(NamedTuple):
    lowering: Lowering
    kinds: str  # Those of the first input's dtype that it serves.
    computes: bool  # Whether it looks at the numbers in its first input, or only moves them.


FORMS: dict[str, Form] = {}


def form[Function: Callable[..., Any]](
    *op_types: str, kinds: str = _ANY, computes: bool = False
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        lowering = Lowering(function, on_host=True)
        FORMS.update(dict.fromkeys(op_types, Form(lowering, kinds, computes)))
        return function

    return register


class Declined(Exception):
    """The inputs are for the op itself to judge."""


def _expect(condition: object) -> None:
    if not condition:
        raise Declined


def _sizes(x: Array, least: int = 0) -> list[int]:
    sizes: list[int] = x.tolist()
    if x.ndim != 1 or (sizes and min(sizes) < least):
        raise Declined
    return sizes


_scalar = operator.index  # It refuses any array but one integer of rank 0.

for _op_types, _kinds, _function in (
    ("Add AddV2", _NUMBERS, np.add),
    ("Sub", _NUMBERS, np.subtract),
    ("Mul", _NUMBERS, np.multiply),
    ("Div RealDiv", "f", np.divide),
    ("Maximum", _NUMBERS, np.maximum),
    ("Minimum", _NUMBERS, np.minimum),
    ("Neg", _NUMBERS, np.negative),
    ("Abs", _NUMBERS, np.absolute),
    ("Square", _NUMBERS, np.square),
    ("Sqrt", "f", np.sqrt),
    ("Floor", "f", np.floor),
    ("Ceil", "f", np.ceil),
    ("Round Rint", "f", np.rint),
    ("Less", _NUMBERS, np.less),
    ("LessEqual", _NUMBERS, np.less_equal),
    ("Greater", _NUMBERS, np.greater),
    ("GreaterEqual", _NUMBERS, np.greater_equal),
    ("LogicalAnd", "b", np.logical_and),
    ("LogicalOr", "b", np.logical_or),
    ("LogicalNot", "b", np.logical_not),
    ("SelectV2", "b", np.where),
):
    form(*_op_types.split(), kinds=_kinds, computes=True)(_function)


@form("NotEqual", computes=True)
def not_equal(x: Array, y: Array) -> Any:
    if not x.dtype.hasobject or x.size < 256 or y.ndim:
        return np.not_equal(x, y)
    # Padding repeats one object, which its address gives away without a look at the string.
    differs = np.frombuffer(x.tobytes(), np.uintp) != id(y.item())
    (others,) = differs.nonzero()
    differs[others] = x.take(others) != y
    return differs.reshape(x.shape)


@form("Equal", computes=True)
def equal(x: Array, y: Array) -> Any:
    return ~not_equal(x, y) if x.dtype.hasobject else np.equal(x, y)


@form("FloorDiv", kinds=_INTEGERS)
def floor_divide(x: Array, y: Array) -> Any:
    _expect(np.count_nonzero(y) == y.size)
    return x // y


@form("FloorMod", kinds=_INTEGERS)
def floor_modulo(x: Array, y: Array) -> Any:
    _expect(np.count_nonzero(y) == y.size)
    return x % y


@form("Cast", kinds="biuf", computes=True)
def cast(x: Array, *, DstT: Dtype, Truncate: bool) -> Array:
    if x.dtype.kind == "f":
        _expect(not Truncate)
        if DstT.kind in _INTEGERS:
            _expect(DstT.kind == "i" and np.count_nonzero(abs(x) < 2.0**31) == x.size)
            x = x.astype(np.int32)
    return x.astype(DstT, copy=False)


@form("Select")
def select(condition: Array, x: Array, y: Array) -> Array:
    _expect(x.shape == y.shape)
    if condition.ndim and condition.shape != x.shape:
        _expect(condition.shape == x.shape[:1])
        condition = condition.reshape(condition.shape + (1,) * (x.ndim - 1))
    return np.where(condition, x, y)


@form("Assert")
def assert_(condition: Array, data: list[Array]) -> None:
    _expect(not condition.ndim and condition)


@form("_Truth", kinds="b")
def truth(x: Array) -> Array:
    _expect(not x.ndim)
    return x


def _reduction(combiner: Combiner) -> Callable[..., Any]:
    combine = getattr(np, COMBINING_PRIMITIVE[combiner]).reduce

    def reduce(x: Array, axes: Array, *, keep_dims: bool) -> Any:
        _expect(x.ndim or not axes.size)
        initial = identity_of(combiner, x.dtype) if x.size == 0 else None
        return combine(x, tuple(axes.ravel().tolist()), x.dtype, None, keep_dims, initial)

    return reduce


form("Max", "Any", kinds="biuf", computes=True)(_reduction("max"))
form("Min", "All", kinds="biuf", computes=True)(_reduction("min"))
form("Sum", kinds=_INTEGERS)(_reduction("sum"))
form("Prod", kinds=_INTEGERS)(_reduction("prod"))


@form("Cumsum", kinds=_INTEGERS)
def cumulative_sum(x: Array, axis: Array, *, exclusive: bool, reverse: bool) -> Array:
    _expect(x.ndim and not reverse)
    sums = x.cumsum(_scalar(axis), x.dtype)
    return sums - x if exclusive else sums


@form("Bincount")
def bincount(x: Array, size: Array, weights: Array) -> Array:
    count = _scalar(size)
    _expect(not weights.size and weights.dtype.kind == "i" and are_indices(x, count))
    return np.bincount(x.ravel(), minlength=count).astype(weights.dtype, copy=False)


@form("TopKV2", kinds="f", computes=True)
def top_k(x: Array, k: Array) -> tuple[Array, Array]:
    count = _scalar(k)
    _expect(x.ndim == 1 and 0 <= count <= x.size)
    order = (-x).argsort(kind="stable")[:count]
    return x[order], order.astype(np.int32)


@form("Shape")
def shape(x: Array, *, out_type: Dtype) -> Array:
    return np.array(x.shape, out_type)


@form("Size")
def size(x: Array, *, out_type: Dtype) -> Array:
    return np.array(x.size, out_type)


@form("Rank")
def rank(x: Array) -> Array:
    return np.array(x.ndim, np.int32)


@form("ZerosLike")
def zeros_like(x: Array) -> Array:
    return zeros(x.shape, x)


@form("OnesLike", kinds="biuf")
def ones_like(x: Array) -> Array:
    return np.ones(x.shape, x.dtype)


@form("Fill")
def fill(dims: Array, value: Array) -> Array:
    _expect(not value.ndim)
    return filled(_sizes(dims), value)


@form("Range", kinds="i")
def range_(start: Array, limit: Array, delta: Array) -> Array:
    first, last, step = _scalar(start), _scalar(limit), _scalar(delta)
    _expect(step > 0 and 0 <= last - first < 2**31)
    return np.arange(first, last, step, dtype=start.dtype)


@form("Reshape")
def reshape(x: Array, shape: Array) -> Array:
    return x.reshape(_sizes(shape, -1))


@form("ExpandDims")
def expand_dims(x: Array, axis: Array) -> Array:
    return _with_new_axis(x, axis.item())


def _with_new_axis(x: Array, axis: int) -> Array:
    return x[(slice(None),) * range(x.ndim + 1)[axis] + (None,)]


@form("Squeeze")
def squeeze(x: Array, *, squeeze_dims: list[int]) -> Array:
    return x.squeeze(tuple(squeeze_dims) or None)


@form("Transpose")
def transpose(x: Array, perm: Array) -> Array:
    return x.transpose(_sizes(perm))


@form("Tile")
def tile(x: Array, multiples: Array) -> Array:
    counts = _sizes(multiples)
    _expect(len(counts) == x.ndim)
    for axis, count in enumerate(counts):
        if count != 1:
            tiled = (*x.shape[:axis], count * x.shape[axis], *x.shape[axis + 1 :])
            x = _with_new_axis(x, axis).repeat(count, axis).reshape(tiled)
    return x


@form("Pad", "PadV2")
def pad(x: Array, paddings: Array, value: Array | None = None) -> Array:
    _expect(paddings.shape == (x.ndim, 2) and min(paddings.flat) >= 0)
    axes = list(zip(x.shape, paddings.tolist(), strict=True))
    padded = zeros(tuple(extent + sum(widths) for extent, widths in axes), x)
    if value is not None:
        _expect(not value.ndim)
        padded[...] = value
    padded[tuple(slice(before, before + extent) for extent, (before, _) in axes)] = x
    return padded


@form("Pack")
def pack(pieces: list[Array], *, axis: int) -> Array:
    if axis == 0 and not pieces[0].dtype.hasobject:
        return np.array(pieces)
    return np.concatenate([_with_new_axis(x, axis) for x in pieces], axis)


@form("Unpack")
def unpack(x: Array, *, num: int, axis: int) -> list[Array]:
    _expect(x.shape[axis] == num)
    rows = x.transpose(axis, *(i for i in range(x.ndim) if i != axis % x.ndim))
    return [rows[i, ...] for i in range(num)]


@form("ConcatV2")
def concat(pieces: list[Array], axis: Array) -> Array:
    return np.concatenate(pieces, _scalar(axis))


@form("Split")
def split(split_dim: Array, x: Array, *, num_split: int) -> list[Array]:
    axis = range(x.ndim)[_scalar(split_dim)]
    width, rest = divmod(x.shape[axis], num_split)
    _expect(not rest)
    leading = (slice(None),) * axis
    return [x[*leading, i * width : (i + 1) * width] for i in range(num_split)]


@form("Slice")
def slice_(x: Array, begin: Array, size: Array) -> Array:
    key: list[Any] = []
    for start, count, extent in zip(begin.tolist(), size.tolist(), x.shape, strict=True):
        stop = extent if count == -1 else start + count
        _expect(0 <= start <= stop <= extent)
        key.append(slice(start, stop))
    return x[*key, ...]


@form("StridedSlice")
def strided_slice(
    x: Array,
    begin: Array,
    end: Array,
    strides: Array,
    *,
    begin_mask: int,
    end_mask: int,
    ellipsis_mask: int,
    new_axis_mask: int,
    shrink_axis_mask: int,
) -> Any:
    _expect(begin.size < 32 and not ellipsis_mask >> begin.size)
    key: list[Any] = []
    bit = 1
    for start, stop, step in zip(begin.tolist(), end.tolist(), strides.tolist(), strict=True):
        if ellipsis_mask & bit:
            key.append(...)
        elif new_axis_mask & bit:
            key.append(None)
        elif shrink_axis_mask & bit:
            _expect(step > 0)
            key.append(start)
        else:
            key.append(
                slice(None if begin_mask & bit else start, None if end_mask & bit else stop, step)
            )
        bit <<= 1
    return x[tuple(key)] if ellipsis_mask else x[*key, ...]


@form("Gather", "GatherV2")
def gather(params: Array, indices: Array, axis: Any = 0, *, batch_dims: int = 0) -> Any:
    along = _scalar(axis)
    _expect(not batch_dims and are_indices(indices, params.shape[along]))
    return params.take(indices, along)


@form("ResourceGather")
def resource_gather(variable: Any, indices: Array, *, batch_dims: int) -> Any:
    params = variable.array
    _expect(type(params) is np.ndarray)
    return gather(params, indices, batch_dims=batch_dims)


@form("GatherNd")
def gather_nd(params: Array, indices: Array, *, bad_indices_policy: str = "") -> Any:
    depth = indices.shape[-1]
    _expect(0 < depth <= params.ndim and not bad_indices_policy)
    coordinates = [indices[..., axis] for axis in range(depth)]
    positions = np.ravel_multi_index(coordinates, params.shape[:depth])
    return params.reshape(math.prod(params.shape[:depth]), *params.shape[depth:]).take(positions, 0)
