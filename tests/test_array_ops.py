"""What the op table cannot say of the array ops."""

from types import SimpleNamespace

import numpy as np
import pytest

import gpusess
from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.array import joining, slicing
from gpusess.primitives.value import depends_on, parameter
from tests.op_cases import table

INT32 = np.dtype(np.int32)


def run(spec, config):
    built = table.build(table.Case(spec))
    with gpusess.Session(graph=gpusess.Graph(), config=config) as session:
        gpusess.import_graph_def(built.graph_def, name="")
        return session.run(built.fetches[0], built.feeds)


# TensorFlow's CPU kernels lack NCHW, so the table has rows for NHWC only.
@pytest.mark.parametrize("op_type", ["SpaceToDepth", "DepthToSpace"])
def test_channels_first_is_channels_last_transposed(op_type, backend):
    images = table.floats(2, 4, 6, 8)
    last = run(table.op(op_type, images, block_size=2), backend)
    planes = images.transpose(0, 3, 1, 2)
    first = run(table.op(op_type, planes, block_size=2, data_format="NCHW"), backend)
    np.testing.assert_array_equal(first, last.transpose(0, 3, 1, 2))


@pytest.fixture
def checks():
    deferred = []
    token = effects.recorder.set(SimpleNamespace(defer_check=deferred.append))
    yield deferred
    effects.recorder.reset(token)


def test_a_single_index_stays_data_beside_a_constant_range(checks):
    x, i = parameter((4, 5), INT32), parameter((), INT32)
    begin = joining.pack([p.constant(1, INT32), i], axis=0)
    end = joining.pack([p.constant(3, INT32), i + 1], axis=0)
    masks = slicing.Masks(begin=0, end=0, ellipsis=0, new_axis=0, shrink_axis=2)
    selection = slicing.select(x.shape, begin, end, p.constant([1, 1], INT32), masks)
    column = slicing.read_selection(x, selection)
    assert column.shape == (2,)
    assert depends_on([column], {i}) == depends_on(checks, {i}) == [i]


def test_the_start_of_a_slice_of_known_size_stays_data(checks):
    x, begin = parameter((4, 5), INT32), parameter((2,), INT32)
    block = slicing.slice_(x, begin, p.constant([2, 3], INT32))
    assert block.shape == (2, 3)
    assert depends_on([block], {begin}) == depends_on(checks, {begin}) == [begin]
