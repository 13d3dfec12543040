"""Reductions, matrix products and the layers made of them."""

import functools
import math
import operator

import numpy as np

from tests.compiler.random_graphs import draft
from tests.compiler.random_graphs.draft import (
    BOOL,
    COMPLEX,
    FLOAT32,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    MOST_ELEMENTS,
    NUMBERS,
    REAL,
    WIDE_FLOATS,
)
from tests.compiler.random_graphs.elementwise_steps import (
    ADD,
    DIVIDE,
    EXP,
    LOG,
    MULTIPLY,
    RSQRT,
    SUBTRACT,
)
from tests.compiler.random_graphs.enclosure import (
    chosen,
    enclose,
    exactly,
    moved,
    multiplied,
    summed,
)

STEPS = []
step = functools.partial(draft.step, STEPS)

_PRODUCT_DTYPES = (*FLOATS, *COMPLEX, INT32, INT64)


def _reduce(g, x, name, make_rule):
    """`make_rule` takes the options of a NumPy reduction, and the number of terms."""
    axes = tuple(g.sample(range(x.rank), g.randint(min(x.rank, 1), x.rank)))
    keeps = g.chance(0.4)
    rule = make_rule({"axis": axes, "keepdims": keeps}, math.prod(x.shape[i] for i in axes))
    return g.op(name, rule, x, axes, keep_dims=keeps)


def _extreme(function, initial, **options):
    return chosen(
        lambda a: function(a, initial=initial, **options), lambda r: r.max(initial=0, **options)
    )


@step(NUMBERS, 4)
def reduce_sum(g, x):
    return _reduce(g, x, "Sum", lambda how, n: summed(lambda a: a.sum(**how), n))


@step(FLOATS, 1.5)
def reduce_mean(g, x):
    def make_rule(how, terms):
        total = summed(lambda a: a.sum(**how), terms)
        return lambda dtype, x: DIVIDE(dtype, total(dtype, x), exactly(np.float64(terms)))

    # TensorFlow counts the terms in the dtype.
    return _reduce(g, x, "Mean", make_rule) if x.dtype in WIDE_FLOATS or x.size < 256 else None


@step(WIDE_FLOATS + INTEGERS, 0.7)
def reduce_product(g, x):
    return _reduce(g, x, "Prod", lambda how, n: multiplied(lambda a: a.prod(**how), n))


@step(REAL, 3)
def reduce_extreme(g, x):
    limits = np.iinfo(x.dtype) if x.dtype in INTEGERS else None
    low, high = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    name, function, initial = g.choice([("Max", np.max, low), ("Min", np.min, high)])
    return _reduce(g, x, name, lambda how, _: _extreme(function, initial, **how))


@step((BOOL,), 5)
def reduce_logically(g, x):
    name, function, initial = g.choice([("Any", np.max, False), ("All", np.min, True)])
    return _reduce(g, x, name, lambda how, _: _extreme(function, initial, **how))


@step((*WIDE_FLOATS, INT32, INT64), 1)
def argmax(g, x):
    if not x.rank or not x.size:
        return None
    axis = g.randrange(x.rank)

    def rule(dtype, x):
        """Open if rounding could change the winner, and on the rows that are not all finite."""
        best = x.centre.argmax(axis, keepdims=True)
        radius = x.radius.max(axis, keepdims=True)
        is_near = x.centre + 2 * radius >= np.take_along_axis(x.centre, best, axis)
        is_open = (is_near.sum(axis) > 1) & (radius.squeeze(axis) > 0)
        return enclose(
            dtype, best.squeeze(axis), is_open | ~np.isfinite(x.centre + radius).all(axis)
        )

    return g.op("ArgMax", rule, x, axis, result=INT64)


@step((*WIDE_FLOATS, INT32, INT64), 0.7)
def cumulative_sum(g, x):
    if not x.rank:
        return None
    axis = g.randrange(x.rank)
    return g.op("Cumsum", summed(lambda a: a.cumsum(axis), x.shape[axis]), x, axis)


@step((*WIDE_FLOATS, INT32), 0.7)
def segment_sum(g, x):
    if not x.rank:
        return None
    count = g.choice((1, 3, 8))

    def rule(dtype, x, segments):
        def sums(array):
            return np.stack([array[segments.centre == i].sum(0) for i in range(count)])

        return summed(sums, len(x.centre))(dtype, x)

    return g.op("UnsortedSegmentSum", rule, x, g.integers(x.shape[:1], INT32, count), count)


@step(WIDE_FLOATS, 1.5)
def softmax(g, x):
    if not x.rank or not x.size:
        return None
    is_log, how = g.chance(0.3), {"axis": -1, "keepdims": True}

    def rule(dtype, x):
        shifted = SUBTRACT(dtype, x, _extreme(np.max, -np.inf, **how)(dtype, x))
        powers = EXP(dtype, shifted)
        total = summed(lambda a: a.sum(**how), x.centre.shape[-1])(dtype, powers)
        if is_log:
            return SUBTRACT(dtype, shifted, LOG(dtype, total))
        return DIVIDE(dtype, powers, total)

    return g.op("LogSoftmax" if is_log else "Softmax", rule, x)


@step((FLOAT32,), 1.5)
def batch_norm(g, x):
    if x.rank != 4 or not x.size:
        return None
    scale, offset, mean = (g.weights(x.shape[-1:], FLOAT32, 1) for _ in range(3))
    variance = g.source([np.abs(a) for a in g.arrays(x.shape[-1:], FLOAT32, is_finite=True)])

    def rule(dtype, x, scale, offset, mean, variance):
        """The mean may be subtracted before the scaling or after it."""
        spread = RSQRT(dtype, ADD(dtype, variance, exactly(np.float32(0.125))))
        factor = MULTIPLY(dtype, scale, spread)
        terms = [MULTIPLY(dtype, x, factor), MULTIPLY(dtype, mean, factor)]
        return ADD(dtype, SUBTRACT(dtype, *terms), offset)

    operands = x, scale, offset, mean, variance
    return g.op("FusedBatchNormV3", rule, *operands, epsilon=0.125, is_training=False)


def product(g, a, b, flips=(False, False)):
    """Each operand is transposed first if its flip says so."""

    def multiply(*arrays):
        left, right = (x.swapaxes(-1, -2) if f else x for x, f in zip(arrays, flips, strict=True))
        return left @ right

    rule = summed(multiply, a.shape[-2 if flips[0] else -1])
    if a.rank == b.rank == 2:
        return g.op("MatMul", rule, a, b, transpose_a=flips[0], transpose_b=flips[1])
    return g.op("BatchMatMulV2", rule, a, b, adj_x=flips[0], adj_y=flips[1])


@step(_PRODUCT_DTYPES, 8)
def matmul(g, x):
    if x.rank < 2:
        return None
    flips = [x.dtype not in COMPLEX and g.chance(0.25) for _ in range(2)]
    side = g.choice((0, 0, 0, 1))  # Of `x`.
    depth, other = x.shape[-1 if flips[side] == side else -2], g.extent()
    stack = g.choice([(), x.shape[:-2], tuple(g.choice((1, n)) for n in x.shape[:-2])])
    shape = (*stack, *((depth, other) if flips[1 - side] == side else (other, depth)))
    if max(math.prod(shape), x.size // max(depth, 1) * other) > MOST_ELEMENTS:
        return None
    if not depth and math.prod(filter(None, x.shape)) * other > MOST_ELEMENTS:
        return None
    y = g.earlier(lambda y: (y.dtype, y.shape) == (x.dtype, shape))
    y = y or (g.fresh(shape, x.dtype) if g.chance(0.2) else g.weights(shape, x.dtype, depth))
    return product(g, *((y, x) if side else (x, y)), flips)


@step(WIDE_FLOATS, 1)
def gram_matrix(g, x):
    if x.rank < 2 or math.prod(x.shape[:-1]) * x.shape[-2] > MOST_ELEMENTS:
        return None
    return product(g, x, x, (False, True))


@step(WIDE_FLOATS, 1.5)
def einsum(g, x):
    if not 1 <= x.rank <= 4 or not x.size:
        return None
    extents = dict(zip("abcd", x.shape, strict=False)) | {"z": g.choice((1, 3, 16, 20))}
    left = "abcd"[: x.rank]
    shared = g.sample(left, g.randint(1, x.rank))
    contracted = shared[: g.randint(1, len(shared))]
    right = "".join(g.sample([*shared, "z"], len(shared) + 1))
    kept = [letter for letter in extents if letter not in contracted]
    equation = f"{left},{right}->{''.join(g.sample(kept, len(kept)))}"
    depth = math.prod(extents[letter] for letter in contracted)
    if x.size * extents["z"] > 4 * MOST_ELEMENTS:
        return None
    y = g.weights([extents[letter] for letter in right], x.dtype, depth)
    rule = summed(lambda a, b: np.einsum(equation, a, b), depth)
    return g.op("Einsum", rule, [x, y], equation=equation)


@step((*WIDE_FLOATS, INT32, INT64), 1.5)
def scatter(g, x):
    """Rows are replaced at distinct indices, or added to at indices that repeat."""
    if not x.rank or not x.size:
        return None
    adds, count = g.chance(0.5), min(g.choice((1, 2, 9, 40)), x.shape[0])
    picks = [g.noise.choice(x.shape[0], (count, 1), replace=adds) for _ in range(draft.ROUNDS)]

    def rule(dtype, x, indices, updates):
        def scattered(ufunc, original, rows):
            result = original.copy()
            ufunc(result, indices.centre[:, 0], rows)
            return result

        if not adds:
            return moved(functools.partial(scattered, operator.setitem))(dtype, x, updates)
        both = moved(lambda *parts: np.concatenate(parts))(dtype, x, updates)
        return summed(lambda a: scattered(np.add.at, a[:-count], a[-count:]), count)(dtype, both)

    indices = g.source([rows.astype(INT32) for rows in picks])
    name = "TensorScatterAdd" if adds else "TensorScatterUpdate"
    return g.op(name, rule, x, indices, g.fresh((count, *x.shape[1:]), x.dtype))
