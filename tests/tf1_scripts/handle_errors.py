"""Catches what goes wrong, at building and at running, and goes on with the session."""

import gpusess as tf


def attempt(action):
    try:
        print(action())
    except tf.errors.OpError as error:
        print(type(error).__name__, error.error_code, error.op and error.op.name)
    except (KeyError, RuntimeError, TypeError, ValueError) as error:
        print(type(error).__name__)


x = tf.placeholder(tf.float32, [None, 2], name="x")
v = tf.Variable(1.0, name="v", use_resource=False)
checked = tf.check_numerics(tf.log(x), "log of x", name="checked")
picked = tf.gather([1, 2, 3], 5, name="picked")
attempt(lambda: x + tf.constant(1))
attempt(lambda: x + [1.0, 2.0, 3.0])  # noqa: RUF005
attempt(lambda: tf.matmul(x, tf.ones([3, 3])))
attempt(lambda: tf.reshape(tf.ones([2, 3]), [4]))
attempt(lambda: tf.constant(1.5, tf.int32))
attempt(lambda: tf.get_default_graph().get_tensor_by_name("y:0"))
attempt(x.eval)
with tf.Session() as sess:
    attempt(lambda: sess.run(checked))
    attempt(lambda: sess.run(checked, {x: [1, 2]}))
    attempt(lambda: sess.run(checked, {x: [[-1, 2]]}))
    attempt(lambda: sess.run(checked, {"x": [[1, 2]]}))
    attempt(lambda: sess.run("nothing:0"))
    attempt(lambda: sess.run(picked))
    attempt(lambda: sess.run(checked, {x: [[1, 2]]}))
attempt(lambda: sess.run(v))
