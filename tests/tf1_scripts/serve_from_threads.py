"""Answers requests from several threads with one session, and counts them in a variable."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import gpusess as tf

request = tf.placeholder(tf.float32, [None, 4])
served = tf.Variable(0, name="served")
with tf.control_dependencies([served.assign_add(tf.shape(request)[0])]):
    answer = tf.reduce_sum(tf.sigmoid(request @ np.eye(4, 2, dtype=np.float32)), axis=0)
init = tf.global_variables_initializer()
tf.get_default_graph().finalize()

config = tf.ConfigProto(intra_op_parallelism_threads=1, inter_op_parallelism_threads=1)
with tf.Session(config=config) as sess:
    sess.run(init)
    predict = sess.make_callable(answer, [request])
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(predict, [np.full((1 + i % 3, 4), i / 50) for i in range(100)]))
    print(np.array(answers[::20]), sess.run(served))
try:
    tf.constant(1)
except RuntimeError as error:
    print(error)
