"""Fusion, hoisting and the layout of scratch memory."""

import itertools
import random

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess.compiler.fusion import MAX_TERMS, fuse
from gpusess.compiler.hoisting import hoist_input_products
from gpusess.compiler.kernel import Access, Buffer, Expression, Kernel
from gpusess.compiler.memory import lay_out_scratch
from gpusess.primitives.reduction import CONTRACT
from tests.compiler.programs import compiled, normal, run, trace

WEIGHTS, BIAS = p.constant(normal(32, 32)), p.constant(normal(32))


def softmax(x):
    powers = p.exp(x - p.reduce("max", x, [-1], keepdims=True))
    return powers / p.reduce("sum", powers, [-1], keepdims=True)


def dense(x):
    return p.maximum(p.matmul(x, WEIGHTS) + BIAS, 0)


def padded_convolution(x):
    window = p.Window((2, 2), (1, 1), (1, 1), ((1, 0), (0, 0)))
    return p.tanh(p.conv(p.reshape(x, (1, 4, 8, 8)), p.reshape(WEIGHTS, (2, 2, 8, 32)), window))


@pytest.mark.parametrize(
    ("compute", "count"),
    [
        (lambda x: p.tanh(x * 3 + BIAS) * p.sigmoid(x), 1),
        (lambda x: p.transpose(p.flip(p.index(p.exp(x), slice(1, 7)), [1]), (1, 0)) + 1, 1),
        (lambda x: p.sqrt(p.reduce("sum", x * x, [1]) + 1), 1),
        (lambda x: p.take(WEIGHTS, p.cast(p.index(x, 0), np.int32), 1) * 3, 2),
        (dense, 1),
        (lambda x: dense(dense(x)) + x, 2),
        (lambda x: p.concat([dense(x), p.exp(x)], 1), 2),
        (padded_convolution, 3),
        (softmax, 4),
    ],
)
def test_typical_patterns_take_few_kernels(compute, count, launches):
    compiled(compute, normal(8, 32))
    assert 0 < len(launches) <= count


def test_fusion_computes_nothing_twice():
    def compute(x, y):
        return p.exp(x) * y

    kernels = fuse(trace(compute, normal(32), normal(50, 32)), lambda value: True)
    assert [kernel.describe() for kernel in kernels] == ["exp -> [32]", "multiply -> [50, 32]"]


def test_a_long_chain_is_cut_into_short_kernels():
    def compute(x):
        for _ in range(3000):
            x = x + 1
        return x

    x = np.arange(5, dtype=np.int32)
    kernels = fuse(trace(compute, x), lambda value: True)
    assert max(len(kernel.expression.steps) for kernel in kernels) <= MAX_TERMS + 2
    np.testing.assert_array_equal(run(compute, x), x + 3000)


@pytest.mark.parametrize(
    ("times", "is_hoisted"),
    [(range(6), True), (range(5, -1, -1), True), (range(1, 9, 2), True), ((0, 1, 2, 4), False)],
)
def test_the_inputs_of_a_recurrence_are_multiplied_at_once(times, is_hoisted):
    inputs, initial, weights = normal(2, 9, 5), normal(2, 7), normal(12, 7) / 3

    def compute(inputs, state):
        for time in times:
            joined = p.concat([p.index_axis(inputs, 1, time), state], 1)
            state = p.tanh(p.matmul(joined, p.constant(weights)))
        return state

    hoisted = hoist_input_products(trace(compute, inputs, initial))
    depths = sorted(x.inputs[0].shape[-1] for x in hoisted.computed() if x.primitive is CONTRACT)
    assert depths == ([5] + [7] * len(times) if is_hoisted else [12] * len(times))
    expected = initial.astype(np.float64)
    for time in times:
        expected = np.tanh(np.concatenate([inputs[:, time], expected], 1) @ weights)
    np.testing.assert_allclose(run(compute, inputs, initial), expected, atol=1e-5)


@pytest.mark.parametrize("other", [np.array([b"a"], object), np.float16([2]), np.complex64([3j])])
def test_dtypes_that_are_not_compiled_can_pass_by_a_kernel(other):
    x = np.float32([1, 2])
    assert run(lambda x, unused: x + x, x, other).tolist() == [2, 4]
    for passed in run(lambda x, y: [x + x, y, p.constant(other)], x, other)[1:]:
        np.testing.assert_array_equal(passed, other, strict=True)


def scratch(nbytes):
    return Buffer("scratch", np.dtype(np.uint8), nbytes)


def copying(store, loads):
    store, *loads = (Access(x, p.row_major((x.size,))) for x in (store, *loads))
    return Kernel(store.layout.shape, Expression((), tuple(loads), ()), store)


@pytest.mark.parametrize("seed", range(20))
def test_scratch_buffers_that_live_at_once_do_not_overlap(seed):
    draw, kernels, uses = random.Random(seed), [], {}
    for position in range(60):
        recent = list(uses)[-12:]
        store, *loads = draw.sample(recent, min(len(recent), 3)) or [None]
        if store is None or draw.random() < 0.8:  # Otherwise, another piece of a concatenation.
            store = scratch(draw.randint(1, 1000))
        kernels.append(copying(store, loads))
        for buffer in (store, *loads):
            uses.setdefault(buffer, []).append(position)
    size = lay_out_scratch(kernels, 64)
    assert all(x.place % 64 == 0 and 0 <= x.place <= size - x.nbytes for x in uses)
    for x, y in itertools.combinations(uses, 2):
        if uses[y][0] <= uses[x][-1]:
            assert x.place + x.nbytes <= y.place or y.place + y.nbytes <= x.place


def test_a_chain_needs_scratch_memory_for_two_buffers():
    buffers = [scratch(640) for _ in range(30)]
    kernels = [copying(x, buffers[max(i - 1, 0) : i]) for i, x in enumerate(buffers)]
    assert lay_out_scratch(kernels, 64) == 1280
