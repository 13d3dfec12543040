"""Ops that rearrange elements."""

import functools

import numpy as np

from tests.compiler.random_graphs import draft
from tests.compiler.random_graphs.draft import (
    ALL,
    COMPLEX,
    FLOAT32,
    INT32,
    INT64,
    MOST_ELEMENTS,
    WIDE_FLOATS,
)
from tests.compiler.random_graphs.enclosure import enclose, moved

STEPS = []
step = functools.partial(draft.step, STEPS)


def _with_extent(shape, axis, extent):
    return (*shape[:axis], extent, *shape[axis + 1 :])


def reshaped(g, x, shape):
    return g.op("Reshape", moved(lambda a: a.reshape(shape)), x, tuple(shape))


def sliced(g, x, keys):
    """One integer or slice for each axis."""
    slices = [key if isinstance(key, slice) else slice(key, key + 1) for key in keys]

    def mask(flags):
        return sum(flag << axis for axis, flag in enumerate(flags))

    return g.op(
        "StridedSlice",
        moved(lambda a: a[(*keys, ...)]),
        x,
        tuple(key.start or 0 for key in slices),
        tuple(key.stop or 0 for key in slices),
        tuple(key.step or 1 for key in slices),
        begin_mask=mask(key.start is None for key in slices),
        end_mask=mask(key.stop is None for key in slices),
        shrink_axis_mask=mask(isinstance(key, int) for key in keys),
    )


def joined(g, pieces, axis):
    return g.op("ConcatV2", moved(lambda *a: np.concatenate(a, axis)), pieces, axis)


def stacked(g, pieces, axis):
    return g.op("Pack", moved(lambda *a: np.stack(a, axis)), pieces, axis=axis)


@step(ALL, 4)
def reshape(g, x):
    """Deal the prime factors of the size out to new axes."""
    shape, rest, factor = [1] * g.randint(1, 4), x.size, 2
    while rest > 1:
        if rest % factor:
            factor += 1
        else:
            shape[g.randrange(len(shape))] *= factor
            rest //= factor
    shape[0] *= rest
    return reshaped(g, x, shape)


@step(ALL, 2)
def merge_axes(g, x):
    if x.rank < 2:
        return reshaped(g, x, (1, *x.shape))
    axis = g.randrange(x.rank - 1)
    merged = x.shape[axis] * x.shape[axis + 1]
    return reshaped(g, x, (*x.shape[:axis], merged, *x.shape[axis + 2 :]))


@step(ALL, 4)
def transpose(g, x):
    order = tuple(g.sample(range(x.rank), x.rank))
    return g.op("Transpose", moved(lambda a: a.transpose(order)), x, order) if x.rank > 1 else None


@step(ALL, 4)
def strided_slice(g, x):
    def key(extent):
        if g.chance(0.4) or not extent:
            return slice(None)
        if g.chance(0.2):
            return g.randrange(-extent, extent)
        low, high = sorted(g.sample(range(extent + 2), 2))
        stride = g.choice([1, 1, 1, 2, 3, -1, -2])
        return slice(low, high, stride) if stride > 0 else slice(high, low or None, stride)

    return sliced(g, x, [key(extent) for extent in x.shape]) if x.rank else None


@step(ALL, 1)
def reverse(g, x):
    axes = tuple(axis for axis in range(x.rank) if g.chance(0.5))
    return g.op("ReverseV2", moved(lambda a: np.flip(a, axes)), x, axes) if axes else None


@step(ALL, 1)
def split(g, x):
    axis = g.randrange(x.rank) if x.rank else None
    counts = [n for n in (2, 3, 4) if x.rank and x.shape[axis] % n == 0]
    if not counts:
        return None
    count = g.choice(counts)
    part = g.randrange(count)
    rule = moved(lambda a: np.split(a, count, axis)[part])
    return g.op("Split", rule, axis, x, num_split=count, output=part)


@step(ALL, 1)
def broadcast(g, x):
    shape = tuple(g.choice((1, 3, 17)) if n == 1 else n for n in (1,) * g.randint(0, 1) + x.shape)
    if np.prod(shape) > MOST_ELEMENTS:
        return None
    return g.op("BroadcastTo", moved(lambda a: np.broadcast_to(a, shape)), x, shape)


@step((*WIDE_FLOATS, *COMPLEX, INT32, INT64), 1)
def tile(g, x):
    repeats = tuple(g.choice((1, 1, 2, 3)) for _ in x.shape)
    if not x.rank or x.size * np.prod(repeats) > MOST_ELEMENTS:
        return None
    return g.op("Tile", moved(lambda a: np.tile(a, repeats)), x, repeats)


@step(ALL, 4)
def concatenate(g, x):
    if not x.rank:
        return None
    axis = g.randrange(x.rank)
    rest = _with_extent(x.shape, axis, None)

    def piece():
        found = g.earlier(
            lambda y: (
                (y.dtype, y.rank, _with_extent(y.shape, axis, None)) == (x.dtype, x.rank, rest)
            )
        )
        return found or g.fresh(_with_extent(x.shape, axis, g.choice((0, 1, 2, 5))), x.dtype)

    pieces = [x] + [piece() for _ in range(g.randint(1, 3))]
    return joined(g, g.sample(pieces, len(pieces)), axis)


@step(ALL, 1)
def stack(g, x):
    other = g.earlier(lambda y: (y.dtype, y.shape) == (x.dtype, x.shape))
    return stacked(g, [x, other or g.fresh(x.shape, x.dtype)], g.randint(0, x.rank))


@step(ALL, 2)
def pad(g, x):
    if not x.rank or x.size > MOST_ELEMENTS // 4:
        return None
    widths = tuple((g.choice((0, 0, 1, 2)), g.choice((0, 0, 1, 3))) for _ in x.shape)

    def padded(array, fill):
        shape = [n + sum(ends) for n, ends in zip(array.shape, widths, strict=True)]
        result = np.broadcast_to(fill, shape).copy()
        inside = [slice(w, w + n) for n, (w, _) in zip(array.shape, widths, strict=True)]
        result[tuple(inside)] = array
        return result

    return g.op("PadV2", moved(padded), x, widths, g.fresh((), x.dtype))


@step((*WIDE_FLOATS, INT32, INT64), 0.7)
def mirror_pad(g, x):
    if not x.rank or not x.size or x.size > MOST_ELEMENTS // 4:
        return None
    mode = g.choice(["reflect", "symmetric"])
    widths = tuple((g.randrange(min(n, 3)), g.randrange(min(n, 2))) for n in x.shape)
    rule = moved(lambda a: np.pad(a, widths, mode))
    return g.op("MirrorPad", rule, x, widths, mode=mode.upper())


@step((*WIDE_FLOATS, INT32, INT64), 0.5)
def roll(g, x):
    if not x.rank or not x.size:
        return None
    axis, shift = g.randrange(x.rank), g.randint(-20, 20)
    return g.op("Roll", moved(lambda a: np.roll(a, shift, axis)), x, shift, axis)


def _gathered(g, table, indices, axis):
    def rule(dtype, table, indices):
        found = moved(lambda a: a[(*[slice(None)] * axis, indices.centre, ...)])(dtype, table)
        trailing = (1,) * (table.centre.ndim - axis - 1)
        return found.opened(indices.is_open.reshape(indices.centre.shape + trailing))

    return g.op("GatherV2", rule, table, indices, axis)


@step(ALL, 3)
def gather(g, x):
    if not x.rank or not x.size:
        return None
    axis = g.randrange(x.rank)
    shape = g.any_shape(g.randint(0, 2), most=MOST_ELEMENTS * x.shape[axis] // x.size)
    return _gathered(g, x, g.integers(shape, g.choice((INT32, INT64)), x.shape[axis]), axis)


@step((INT32, INT64), 4)
def look_up(g, x):
    """Computed indices."""
    table = g.fresh((g.choice((1, 5, 40)), *g.any_shape(g.randint(0, 1), most=40)), g.any_dtype())
    rows = np.array(table.shape[0], x.dtype)
    if x.size * table.size > MOST_ELEMENTS * int(rows):
        return None
    wrapped = g.op("FloorMod", lambda dtype, x: enclose(dtype, x.centre % rows, x.radius), x, rows)
    return _gathered(g, table, wrapped, 0)


@step((*WIDE_FLOATS, INT32), 0.7)
def gather_nd(g, x):
    if x.rank < 2 or not x.size:
        return None
    count = g.choice((1, 3, 17))
    arrays = [
        np.stack([g.noise.randint(0, n, count) for n in x.shape[:2]], 1).astype(INT32)
        for _ in range(draft.ROUNDS)
    ]

    def rule(dtype, table, indices):
        return moved(lambda a: a[tuple(indices.centre.T)])(dtype, table)

    return g.op("GatherNd", rule, x, g.source(arrays))


@step((INT32, INT64), 1)
def one_hot(g, x):
    depth = g.choice((1, 3, 16, 19))

    def rule(dtype, x):
        return enclose(dtype, 1.0 * (x.centre[..., None] == np.arange(depth)), x.radius[..., None])

    return g.op("OneHot", rule, x, depth, np.float32(1), np.float32(0), result=FLOAT32)
