"""Draws seeded random numbers, which repeat in a new session."""

import gpusess as tf

first = tf.random_uniform([3], seed=7)
tf.set_random_seed(42)
draws = [
    first,
    tf.random_uniform([2, 2], -1, 1),
    tf.random_normal([3], mean=10, stddev=2),
    tf.truncated_normal([3], seed=1),
    tf.random.uniform([5], 0, 100, tf.int32),
    tf.nn.dropout(tf.ones([8]), rate=0.5, seed=3),
]
for _ in range(2):
    with tf.Session() as sess:
        print(*sess.run(draws), sess.run(first), sep="\n")
