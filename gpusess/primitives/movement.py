"""Primitives that move elements by rules known at trace time: `view` and `concat`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusess.errors import InvalidArgumentError
from gpusess.primitives.elementwise import as_values, common_dtype
from gpusess.primitives.layout import Layout, Shape, broadcast_layout, compose, row_major
from gpusess.primitives.value import Dtype, Operand, Primitive, Value, constant


def _infer_view(x: Value, *, layout: Layout) -> tuple[Shape, Dtype]:
    # Generated code trusts layouts, so no mistake in an op may get past this point.
    spans = [(size - 1) * step for size, step in zip(layout.shape, layout.strides, strict=True)]
    first = layout.offset + sum(span for span in spans if span < 0)
    last = layout.offset + sum(span for span in spans if span > 0)
    if min(layout.shape, default=0) < 0 or (layout.size and (first < 0 or last >= x.size)):
        raise InvalidArgumentError.of(
            f"a tensor of shape {list(x.shape)} has no view of shape {list(layout.shape)}"
        )
    return layout.shape, x.dtype


def _evaluate_view(xp: Any, x: Any, *, layout: Layout) -> Any:
    if layout.is_row_major and layout.size == x.size:
        return x.reshape(layout.shape)
    start = xp.ascontiguousarray(x).reshape(-1)[layout.offset :]
    strides = [stride * x.itemsize for stride in layout.strides]
    return xp.lib.stride_tricks.as_strided(start, layout.shape, strides)


def _infer_concat(*pieces: Value, axis: int) -> tuple[Shape, Dtype]:
    shape = pieces[0].shape
    length = sum(piece.shape[axis] for piece in pieces)
    return (*shape[:axis], length, *shape[axis + 1 :]), common_dtype(*pieces)


VIEW = Primitive("view", _infer_view, _evaluate_view)
CONCAT = Primitive("concat", _infer_concat, lambda xp, *xs, axis: xp.concatenate(xs, axis))
# A value in a row-major buffer of its own, for kernels that cannot read through a view.
MATERIALIZE = Primitive("materialize", lambda x: (x.shape, x.dtype), lambda xp, x: x)


def view(x: Value, layout: Layout) -> Value:
    """The elements of `x`, taken as a flat row-major array, at the positions of a layout."""
    _infer_view(x, layout=layout)
    while x.primitive is VIEW and layout.size:
        composed = compose(layout, x.params["layout"])
        if composed is None:
            break
        x, layout = x.inputs[0], composed
    return x if layout == row_major(x.shape) else VIEW(x, layout=layout)


def normalize_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgumentError.of(f"axis {axis} is out of range [{-rank}, {rank})")
    return int(axis) % rank


def _as_shape(sizes: Sequence[int]) -> Shape:
    return tuple(map(int, sizes))  # NumPy's integers would overflow in products.


def reshape(x: Value, shape: Sequence[int]) -> Value:
    """One extent may be -1, unless the others multiply to 0."""
    sizes = _as_shape(shape)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known > 0:
        sizes = tuple(x.size // known if size == -1 else size for size in sizes)
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise InvalidArgumentError.of(
            f"cannot reshape a tensor of shape {list(x.shape)} ({x.size} values) "
            f"to {list(_as_shape(shape))}"
        )
    return view(x, row_major(sizes))


def expand_dims(x: Value, axis: int) -> Value:
    axis = normalize_axis(axis, x.ndim + 1)
    return reshape(x, (*x.shape[:axis], 1, *x.shape[axis:]))


def transpose(x: Value, order: Sequence[int]) -> Value:
    if sorted(order) != list(range(x.ndim)):
        raise InvalidArgumentError.of(
            f"{list(order)} is not a permutation of the {x.ndim} axes of shape {list(x.shape)}"
        )
    return view(x, row_major(x.shape).permuted(order))


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(normalize_axis(destination, x.ndim), order.pop(normalize_axis(source, x.ndim)))
    return transpose(x, order)


def broadcast_to(x: Value, shape: Sequence[int]) -> Value:
    shape = _as_shape(shape)
    pairs = zip(reversed(x.shape), reversed(shape), strict=False)
    if x.ndim > len(shape) or any(have not in (1, want) for have, want in pairs):
        raise InvalidArgumentError.of(f"cannot broadcast shape {list(x.shape)} to {list(shape)}")
    return view(x, broadcast_layout(x.shape, shape))


def full(shape: Sequence[int], fill: Any, dtype: DTypeLike) -> Value:
    return broadcast_to(constant(fill, dtype), shape)


def zeros(shape: Sequence[int], dtype: DTypeLike) -> Value:
    """Zeros, False, or empty strings."""
    return full(shape, b"" if np.dtype(dtype).kind == "O" else 0, dtype)


IOTA = Primitive(
    "iota",
    lambda *, size, dtype: ((size,), dtype),
    lambda xp, *, size, dtype: xp.arange(size).astype(dtype),
)


def iota(size: int, dtype: DTypeLike) -> Value:
    """0, 1, ..., size - 1."""
    return IOTA(size=int(size), dtype=np.dtype(dtype))


def index(x: Value, *keys: int | slice) -> Value:
    """`x[keys]` as in NumPy, for integers and slices; slices clamp and may run backward."""
    if len(keys) > x.ndim:
        raise InvalidArgumentError.of(f"{len(keys)} indices are too many for shape {list(x.shape)}")
    shape, strides, offset = [], [], 0
    padded = (*keys, *[slice(None)] * (x.ndim - len(keys)))
    for key, size, stride in zip(padded, x.shape, row_major(x.shape).strides, strict=True):
        if isinstance(key, slice):
            taken = range(size)[key]
            shape.append(len(taken))
            strides.append(taken.step * stride)
            offset += taken.start * stride
        elif -size <= key < size:
            offset += int(key) % size * stride
        else:
            raise InvalidArgumentError.of(f"index {key} is out of bounds for an axis of {size}")
    return view(x, Layout.of(shape, strides, offset))


def index_axis(x: Value, axis: int, key: int | slice) -> Value:
    return index(x, *[slice(None)] * normalize_axis(axis, x.ndim), key)


def flip(x: Value, axes: Sequence[int]) -> Value:
    return index(x, *(slice(None, None, -1 if axis in axes else 1) for axis in range(x.ndim)))


def concat(pieces: Sequence[Value], axis: int) -> Value:
    first = pieces[0]
    axis = normalize_axis(axis, first.ndim)
    for piece in pieces:
        if piece.ndim != first.ndim or any(
            piece.shape[i] != size for i, size in enumerate(first.shape) if i != axis
        ):
            raise InvalidArgumentError.of(
                f"cannot join shapes {list(first.shape)} and {list(piece.shape)} along axis {axis}"
            )
    kept = [piece for piece in pieces if piece.shape[axis]] or [first]
    return kept[0] if len(kept) == 1 else CONCAT(*kept, axis=axis)


def stack(pieces: Sequence[Value], axis: int = 0) -> Value:
    return concat([expand_dims(piece, axis) for piece in pieces], axis)


def pad(x: Value, widths: Sequence[Sequence[int]], fill: Operand = 0) -> Value:
    """Add `(before, after)` cells of a scalar to each axis. A negative width crops."""
    _, filler = as_values(x, fill)
    for axis, (before, after) in reversed(list(enumerate(widths))):
        if before > 0 or after > 0:
            head, tail = (
                broadcast_to(filler, (*x.shape[:axis], max(width, 0), *x.shape[axis + 1 :]))
                for width in (before, after)
            )
            x = concat([head, x, tail], axis)
        if before < 0 or after < 0:
            x = index_axis(x, axis, slice(max(-before, 0), max(x.shape[axis] + min(after, 0), 0)))
    return x
