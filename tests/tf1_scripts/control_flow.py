"""Branches and loops, nested, with variables changed inside them."""

import gpusess as tf

start = tf.placeholder(tf.int32, [])
odd_steps = tf.Variable(0)


def collatz_step(n, steps):
    def on_odd():
        with tf.control_dependencies([odd_steps.assign_add(1)]):
            return 3 * n + 1

    return tf.cond(tf.equal(n % 2, 0), lambda: n // 2, on_odd), steps + 1


def add_row(i, total):
    _, row = tf.while_loop(lambda j, s: j < i, lambda j, s: (j + 1, s + i * j), (0, 0))
    return i + 1, total + row


_, steps = tf.while_loop(lambda n, steps: n > 1, collatz_step, [start, 0])
_, triangle = tf.while_loop(lambda i, total: i < start, add_row, [0, 0])
_, grown = tf.while_loop(
    lambda i, items: True,
    lambda i, items: (i + 1, tf.concat([items, [i * i]], 0)),
    (1, tf.zeros([1], tf.int32)),
    shape_invariants=(tf.TensorShape([]), tf.TensorShape([None])),
    maximum_iterations=4,
)
chosen = tf.cond(start > 5, lambda: {"a": 1.0, "b": start}, lambda: {"a": 2.0, "b": -start})
print(steps.shape, grown.shape, chosen["a"].shape)
with tf.Session() as sess:
    sess.run(odd_steps.initializer)
    for value in (1, 6, 27):
        print(sess.run([steps, triangle, grown, chosen], {start: value}), sess.run(odd_steps))
