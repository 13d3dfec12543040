"""Layouts and views against plain indexing, and the operands that shape rules refuse."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError
from gpusess.primitives.layout import Layout, coalesce, compose, row_major
from gpusess.primitives.movement import VIEW
from gpusess.primitives.value import parameter
from tests.compiler.programs import run

repeatable = settings(max_examples=200, deadline=None, derandomize=True, database=None)


def positions(layout):
    index = np.indices(layout.shape, int)
    return layout.offset + np.tensordot(np.array(layout.strides, int), index, 1)


@st.composite
def layouts(draw, size, steps=range(-13, 14)):
    """Any layout that stays within an array of that size."""
    shape, strides, offset = [], [], draw(st.integers(0, size - 1))
    below, above = offset, size - 1 - offset
    for stride in draw(st.lists(st.sampled_from(steps), max_size=4)):
        room = (above if stride > 0 else below) // abs(stride) if stride else 3
        shape.append(draw(st.integers(1, min(room + 1, 6))))
        strides.append(stride)
        span = stride * (shape[-1] - 1)
        below, above = below + min(span, 0), above - max(span, 0)
    return Layout.of(shape, strides, offset)


@repeatable
@given(st.data())
def test_a_composition_reads_what_its_parts_read(data):
    inner = data.draw(layouts(200))
    outer = data.draw(layouts(inner.size))
    composed = compose(outer, inner)
    if composed is not None:
        expected = positions(inner).reshape(-1)[positions(outer)]
        np.testing.assert_array_equal(positions(composed), expected, strict=True)


@repeatable
@given(layouts(200), st.randoms(use_true_random=False))
def test_a_transposition_always_composes(inner, random):
    order = random.sample(range(len(inner.shape)), len(inner.shape))
    assert compose(row_major(inner.shape).permuted(order), inner) == inner.permuted(order)


@repeatable
@given(layouts(200, steps=(-6, -2, -1, 0, 1, 2, 3, 4, 6, 12)))
def test_coalescing_keeps_the_order_of_elements(layout):
    shape, (strides,) = coalesce(layout.shape, [layout.strides])
    merged = Layout(shape, strides, layout.offset)
    np.testing.assert_array_equal(positions(merged).reshape(-1), positions(layout).reshape(-1))


@repeatable
@given(st.data())
def test_views_of_views_read_what_indexing_reads(data):
    expected = np.arange(300)
    value = p.constant(expected)  # Too large to be folded at once.
    for _ in range(3):
        layout = data.draw(layouts(expected.size))
        value, expected = p.view(value, layout), expected.reshape(-1)[positions(layout)]
    np.testing.assert_array_equal(value.array, expected, strict=True)


@pytest.mark.parametrize(
    "layout", [Layout((4,), (2,), 0), Layout((2,), (-1,), 0), Layout((), (), 6)]
)
def test_no_view_reaches_outside_its_source(layout):
    with pytest.raises(InvalidArgumentError, match="has no view"):
        VIEW(parameter((6,), np.dtype(np.float32)), layout=layout)


@pytest.mark.parametrize(
    ("dtype", "compute"),
    [
        (object, p.exp),
        (object, lambda x: x * x),
        (object, lambda x: x < x),
        (object, lambda x: p.cast(x, bool)),
        (object, lambda x: p.reduce("max", x)),
        (object, lambda x: p.scan("prod", x, 0)),
        (object, lambda x: p.matmul(x, x)),
        (object, lambda x: p.scatter("prod", x, p.iota(2, np.int32), x)),
        (np.int32, lambda x: p.cast(x, object)),
        (bool, lambda x: x - x),
        (np.float32, lambda x: x & x),
        (np.complex64, p.floor),
    ],
)
def test_shape_rules_refuse_operands_that_have_no_such_arithmetic(dtype, compute):
    with pytest.raises(InvalidArgumentError, match="does not take"):
        compute(parameter((2, 2), np.dtype(dtype)))


def test_strings_can_be_compared_chosen_and_joined():
    def compute(x, y):
        return [p.select(p.equal(x, y), x, x + y), p.not_equal(x, y)]

    chosen, differs = run(compute, np.array([b"a", b"b"], object), np.array([b"a", b"c"], object))
    assert (chosen.tolist(), differs.tolist()) == ([b"a", b"bc"], [False, True])
