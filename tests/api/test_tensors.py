"""Arrays that a caller allocates or wraps, and arrays that stay on a GPU."""

import numpy as np
import pytest

import gpusess as tf
from gpusess import tensors


class Foreign:
    """An array of another library, which offers nothing but DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_allocation():
    array = tensors.allocate(tf.bfloat16, [2, 3])
    assert (array.shape, array.dtype.name) == ((2, 3), "bfloat16")
    assert tensors.allocate(tf.string, [1]).tolist() == [b""]
    with pytest.raises(tf.errors.InvalidArgumentError):
        tensors.allocate(tf.float32, [-1])
    with pytest.raises(tf.errors.UnavailableError, match="CPU:0"):
        tensors.allocate(tf.float32, [1], "/device:TPU:0")


def test_wrap_reshape_and_bitcast_share_the_buffer(sess):
    buffer = bytearray(8)
    numbers = tensors.wrap(buffer, tf.float32, [2])
    tensors.reshape(numbers, [2, 1])[1] = 1
    assert tensors.bitcast(numbers, tf.uint32, [1, 2]).tolist() == [[0, 0x3F800000]]
    assert buffer == np.array([0, 1], np.float32).tobytes()
    x = tf.placeholder(tf.float32)
    assert sess.run(x, {x: numbers}) is numbers


def test_a_buffer_at_an_odd_address_can_be_fed(backend):
    numbers = tensors.wrap(memoryview(bytearray(257))[1:], tf.float32, [64])
    numbers[:] = 2
    x = tf.placeholder(tf.float32)
    y = tf.reduce_sum(x * x)
    with tf.Session(config=backend) as sess:
        assert [sess.run(y, {x: numbers}) for _ in range(2)] == [256, 256]


@pytest.mark.parametrize(
    "misuse",
    [
        lambda: tensors.wrap(bytes(7), tf.float32, [2]),
        lambda: tensors.wrap(bytes(8), tf.string, [1]),
        lambda: tensors.reshape(np.ones(4), [3]),
        lambda: tensors.reshape(np.ones((2, 2)).T, [4]),
        lambda: tensors.bitcast(np.ones(2), tf.int8, [15]),
        lambda: tensors.bitcast(np.array([b"a"], object), tf.int64, [1]),
        lambda: tensors.from_dlpack("text"),
    ],
)
def test_buffers_must_fit(misuse):
    with pytest.raises(tf.errors.InvalidArgumentError):
        misuse()


def test_dlpack_in_and_out(sess):
    array, x = np.ones(3, np.float32), tf.placeholder(tf.float32)
    assert np.shares_memory(tensors.from_dlpack(Foreign(array)), array)
    assert np.shares_memory(sess.run(x, {x: Foreign(array)}), array)
    assert np.from_dlpack(sess.run(-x, {x: Foreign(np.ones(1))})).tolist() == [-1]


@pytest.mark.gpu
def test_arrays_stay_on_the_gpu(sess):
    given = tensors.allocate(tf.float32, [2, 2], "gpu:0")
    pinned = tensors.allocate(tf.float32, [2, 2], "gpu:0", pinned=True)
    pinned[...] = 3
    given.set(pinned)
    x = tf.placeholder(tf.float32, [None, 2])
    y = x * x
    assert sess.run(x, {x: given}).data.ptr == given.data.ptr
    assert tensors.bitcast(given, tf.int8, [16]).data.ptr == given.data.ptr
    for feed in (given, Foreign(given), pinned) * 2:
        kept = sess.run(y, {x: feed}, keep_on_device=True)
        assert type(kept) is type(given)
        assert kept.get().tolist() == sess.run(y, {x: feed}).tolist() == [[9, 9], [9, 9]]
    with pytest.raises(ValueError, match="shape"):
        sess.run(y, {x: tensors.reshape(given, [4])})
    assert sess.memory_stats()["/job:localhost/replica:0/task:0/device:GPU:0"]["bytes_in_use"] > 0
