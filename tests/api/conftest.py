import pytest

import gpusess as tf


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


@pytest.fixture
def sess(graph):
    with tf.Session() as session:
        yield session


@pytest.fixture(params=[True, False], ids=["resource", "reference"])
def variable(request):
    """Makes variables of each kind in turn."""
    return lambda value, **options: tf.Variable(value, use_resource=request.param, **options)


@pytest.fixture
def tensorflow():
    return pytest.importorskip("tensorflow.compat.v1")
