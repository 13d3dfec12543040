"""What `Session.run` takes and gives. The expectations are what TensorFlow 2.22 does, except
where docs/interfaces.md lists a difference."""

import collections

import numpy as np
import pytest

import gpusess as tf

Pair = collections.namedtuple("Pair", ["left", "right"])


def test_fetches_keep_their_containers_and_order(sess):
    c, v = tf.constant(2, name="c"), tf.Variable(5)
    sess.run(v.initializer)
    nested = {"z": [c, ("c:0", b"c:0")], "a": Pair(v, collections.OrderedDict(y=c, x=v))}
    for _ in range(2):
        result = sess.run(nested)
        assert result == {"z": [2, (2, 2)], "a": (5, {"y": 2, "x": 5})}
        assert list(result) == ["z", "a"]
        assert type(result["a"]) is Pair
        assert list(result["a"].right) == ["y", "x"]
        assert type(result["a"].right) is collections.OrderedDict


def test_equal_looking_fetches_get_their_own_containers(sess):
    c = tf.constant(1)
    for fetches in ([c, c], (c, c), Pair(c, c)) * 2:
        assert type(sess.run(fetches)) is type(fetches)
        assert type(sess.run((fetches,))[0]) is type(fetches)


def test_sparse_tensors_are_fed_and_fetched(sess):
    x = tf.sparse_placeholder(tf.float32, [None, None])
    doubled = tf.SparseTensor(x.indices, x.values * 2, x.dense_shape)
    result = sess.run(doubled, {x: tf.SparseTensorValue([[0, 1]], [3.0], [2, 2])})
    assert isinstance(result, tf.SparseTensorValue)
    assert [part.tolist() for part in result] == [[[0, 1]], [6.0], [2, 2]]


def test_an_operation_or_a_bare_name_gives_none(sess):
    c = tf.constant(1, name="c")
    assert sess.run([c.op, "c"]) == [None, None]


def test_rank_zero_gives_scalars_and_strings_give_bytes(sess):
    number, flag, word, words = sess.run([tf.constant(x) for x in (1.0, True, "é", ["a", "b"])])
    assert (type(number), type(flag), word) == (np.float32, np.bool_, "é".encode())
    assert (words.dtype, words.tolist()) == (object, [b"a", b"b"])


def test_fetching_a_fed_tensor_gives_the_feed(sess):
    x, given = tf.placeholder(tf.float32), np.ones(2, np.float32)
    assert sess.run(x, {x: given}) is given
    scalar = sess.run(x, {x: 1})
    assert (type(scalar), scalar.shape, scalar.dtype) == (np.ndarray, (), np.float32)


def test_a_tensor_listed_twice_is_computed_once(sess, variable):
    v = variable([0])
    sess.run(v.initializer)
    incremented = v.assign_add([1])
    first, second = sess.run([incremented, incremented])
    assert first is second
    assert sess.run(v) == [1]


def test_no_fetches_and_no_graph(sess):
    with pytest.raises(RuntimeError, match="empty"):
        sess.run([])
    tf.constant(1)
    assert sess.run([]) == []


@pytest.mark.parametrize("fetch", [None, 3, {"c:0"}, iter(["c:0"]), {1: "c:0"}.values(), [None]])
def test_what_cannot_be_a_fetch(sess, fetch):
    tf.constant(1, name="c")
    with pytest.raises(TypeError):
        sess.run(fetch)


def test_fetches_that_are_not_in_the_graph(sess):
    tf.constant(1, name="c")
    with tf.Graph().as_default():
        stranger = tf.constant(1, name="c")
    for fetch in ("d:0", "c:1", "c:x", "^c", stranger):
        with pytest.raises(ValueError):
            sess.run(fetch)


def test_handles_cannot_be_fetched(sess):
    variant = tf.raw_ops.TensorListReserve(
        element_shape=[1], num_elements=1, element_dtype=tf.int32
    )
    for handle in (variant, tf.Variable(1).handle):
        with pytest.raises(tf.errors.InternalError, match="handle"):
            sess.run(handle)


@pytest.mark.parametrize("key", ["x", "y:0", 3])
def test_feed_keys_are_tensors(sess, key):
    x = tf.placeholder(tf.float32, name="x")
    with pytest.raises(TypeError, match="feed_dict key"):
        sess.run(x, {key: 1})


@pytest.mark.parametrize(
    ("dtype", "value", "expected"),
    [
        (tf.float32, np.array([0.1]), [np.float32(0.1)]),
        (tf.float32, 1e300, np.inf),
        (tf.float32, "1.5", 1.5),
        (tf.float32, np.array([1 + 0j]), [1]),
        (tf.int32, np.array([2.0]), [2]),
        (tf.int32, np.array([7], np.int64), [7]),
        (tf.int32, np.array([1, 2], ">i4"), [1, 2]),
        (tf.int32, np.asfortranarray([[1, 2], [3, 4]], np.int32), [[1, 2], [3, 4]]),
        (tf.string, ["é", b"a\0\0"], ["é".encode(), b"a\0\0"]),
    ],
)
def test_feeds_are_converted(sess, dtype, value, expected):
    x = tf.placeholder(dtype)
    assert np.asarray(sess.run(tf.identity(x), {x: value})).tolist() == expected


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        (tf.int32, 1.7),
        (tf.int32, [2**40]),
        (tf.int32, 2**40),
        (tf.int32, 2**70),
        (tf.uint8, -1),
        (tf.bool, 2),
        (tf.float32, 1j),
        (tf.float32, None),
        (tf.int32, None),
        (tf.string, 1),
        (tf.string, [1]),
    ],
)
def test_a_feed_that_would_change_is_refused(sess, dtype, value):
    x = tf.placeholder(dtype, name="x")
    with pytest.raises(TypeError, match="'x:0'"):
        sess.run(x, {x: value})


def test_feeds_of_the_wrong_shape_or_kind(sess):
    x, fixed = tf.placeholder(tf.float32, [None, 2]), tf.constant([1.0, 2.0]) * 2
    y = x + fixed
    sess.run(y, {x: np.ones((1, 2), np.float32)})
    for feeds in ({x: np.ones((1, 3), np.float32)}, {x: [[1, 2], [3]]}, {fixed: [1, 2, 3]}):
        with pytest.raises(ValueError):
            sess.run(y, feeds)
    with pytest.raises(TypeError):
        sess.run(y, {x: y})


def test_only_needed_placeholders_must_be_fed(sess):
    x, c = tf.placeholder(tf.float32, [None, 3], name="x"), tf.constant(1)
    assert sess.run(c) == 1
    message = (
        r"You must feed a value for placeholder tensor 'x' with dtype float and shape \[\?,3\]"
    )
    with pytest.raises(tf.errors.InvalidArgumentError, match=message):
        sess.run(-x)


def test_any_tensor_can_be_fed(sess):
    x, c = tf.placeholder(tf.int32, [2]), tf.constant(10)
    first, second = tf.unstack(x)
    assert sess.run(first + c, {first: 1, c: 2}) == 3
    assert sess.run(first + second, {first: 5, x: [1, 2]}) == 7
    with pytest.raises(tf.errors.InvalidArgumentError, match="must feed"):
        sess.run(x.op, {x: [1, 2]})


def test_the_last_feed_of_a_tensor_wins(sess):
    x = tf.placeholder(tf.int32, name="x")
    assert sess.run(x + 0, {x: 1, "x:0": 2}) == 2


def test_feeding_a_reference_variable_lasts_one_run(sess):
    v = tf.Variable(1, use_resource=False)
    sess.run(v.initializer)
    assert (sess.run(v + 1, {v: 5}), sess.run(v + 1)) == (6, 2)


def test_results_belong_to_the_caller(backend, variable):
    c, v, x = tf.constant([1.0, 2.0]), variable([3.0, 4.0]), tf.placeholder(tf.float32, [2])
    fetches, given = [c, v, tf.identity(x), tf.reshape(x, [2, 1])], np.ones(2, np.float32)
    with tf.Session(config=backend) as sess:
        sess.run(v.initializer)
        for _ in range(3):
            results = sess.run(fetches, {x: given})
            assert [r.ravel().tolist() for r in results] == [[1, 2], [3, 4], [1, 1], [1, 1]]
            for result in results:
                result[...] = -1
        before = sess.run(v)
        sess.run(v.assign(x), {x: given})
        given[...] = 9
        assert (before.tolist(), sess.run(v).tolist()) == ([3, 4], [1, 1])


def test_a_callable_checks_its_arguments(sess):
    x, y = tf.placeholder(tf.float32), tf.placeholder(tf.float32)
    subtract = sess.make_callable(x - y, [x, y.name])
    arrays = np.array([3], np.float32), np.array([1], np.float32)
    assert [subtract(3, 1.0), subtract(*arrays), subtract(*arrays)] == [2, 2, 2]
    with pytest.raises(TypeError, match="Expected 2 values"):
        subtract(arrays[0])
