"""Trains a regression, saves it, and goes on training from the MetaGraph alone."""

import numpy as np

import gpusess as tf

inputs = np.random.RandomState(1).randn(32, 3)

x = tf.placeholder(tf.float32, [None, 3], name="x")
y = tf.placeholder(tf.float32, [None, 1], name="y")
w = tf.Variable(tf.zeros([3, 1]), name="w")
step = tf.Variable(0, trainable=False, name="step", use_resource=False)
error = tf.matmul(x, w) - y
loss = tf.reduce_mean(tf.square(error), name="loss")
gradient = tf.matmul(x, error, transpose_a=True) / tf.to_float(tf.shape(x)[0])
with tf.control_dependencies([loss]):
    train = tf.group(w.assign_sub(0.2 * gradient), tf.assign_add(step, 1), name="train")
tf.add_to_collection(tf.GraphKeys.TRAIN_OP, train)
with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    for _ in range(10):
        sess.run(train, {x: inputs, y: inputs @ [[1], [2], [3]]})
    print(tf.train.Saver().save(sess, "./model", global_step=step), w.eval().T)

with tf.Session(graph=tf.Graph()) as sess:
    saver = tf.train.import_meta_graph("./model-10.meta", clear_devices=True)
    saver.restore(sess, tf.train.latest_checkpoint("."))
    print(tf.global_variables(), tf.trainable_variables(), sep="\n")
    (train,) = tf.get_collection("train_op")
    for _ in range(4):
        _, value = sess.run([train, "loss:0"], {"x:0": inputs, "y:0": inputs @ [[1], [2], [-1]]})
        print(f"{value:.3f}")
    path = saver.save(sess, "./tuned")
print(tf.train.list_variables(path))
print(tf.train.load_variable(path, "w").T, tf.train.load_variable(path, "step"))
