"""Builds with operators and everyday functions, and prints names, static shapes and values."""

import numpy as np

import gpusess as tf

x = tf.placeholder(tf.float32, [None, 3], name="x")
n = tf.constant([[7, -7, 2], [4, 5, -6]], name="n")
batch = tf.shape(x)[0]
results = [
    x + 1,
    2 - x * x / 4,
    -(abs(x) ** 0.5),
    np.ones((2, 3), np.float32) * x,
    x @ tf.transpose(x),
    (x > 0) & ~(x >= 3),
    n // 2,
    n % 3,
    n / 2,
    x[0],
    x[:, ::-1],
    x[..., tf.newaxis][-1, 1:],
    x[:batch, 0][batch - 1],
    tf.reshape(x, [batch, 3, 1]),
    tf.reshape(x, [-1]),
    tf.concat([x, x], axis=1),
    tf.stack([n, n * 2], axis=-1),
    *tf.split(x, [1, 2], axis=1),
    *tf.unstack(n),
    tf.reduce_sum(x),
    tf.reduce_max(x, axis=1, keepdims=True),
    tf.reduce_logsumexp(x, 0),
    tf.argmax(x, 1),
    tf.one_hot([2, 0], 3),
    tf.where(x > 0, x, tf.zeros_like(x)),
    tf.gather(n, [2, 0], axis=1),
    tf.pad(n, [[0, 1], [1, 0]], constant_values=9),
    tf.tile(tf.expand_dims(tf.range(3), 0), [2, 1]),
    tf.clip_by_value(x, -1, 1),
    tf.cumsum(n, axis=1, reverse=True),
    tf.einsum("bi,bj->bij", x, x),
    tf.fill([2], "a") + "b",
    tf.raw_ops.TopKV2(input=x, k=2).indices,
]
print(*(result.name for result in results[:9]))
with tf.Session() as sess:
    values = sess.run(results, {x: [[1, -2, 3], [0.5, 4, -1]]})
for result, value in zip(results, values, strict=True):
    print(result.shape, result.dtype.name, type(value).__name__, np.asarray(value))
