"""Runs a recurrent cell a chunk at a time, feeding its state back in as a named tuple."""

import collections

import numpy as np

import gpusess as tf

State = collections.namedtuple("State", ["c", "h"])
rng = np.random.RandomState(2)
kernel = tf.constant(rng.randn(5, 12), tf.float32)

chunk = tf.placeholder(tf.float32, [1, 4, 2])
state = initial = State(tf.zeros([1, 3]), tf.placeholder_with_default(tf.zeros([1, 3]), [None, 3]))
for x in tf.unstack(chunk, axis=1):
    i, j, f, o = tf.split(tf.concat([x, state.h], 1) @ kernel, 4, axis=1)
    c = state.c * tf.sigmoid(f + 1) + tf.sigmoid(i) * tf.tanh(j)
    state = State(c, tf.tanh(c) * tf.sigmoid(o))

sess = tf.InteractiveSession()
value = sess.run(initial)
for _ in range(3):
    value = sess.run({"state": state}, {chunk: rng.randn(1, 4, 2), initial: value})["state"]
    print(type(value).__name__, value.c, value.h)
print(initial.h.eval().shape)
sess.close()
