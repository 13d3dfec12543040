"""Scores a batch, decides in Python what to do with it, and finishes the same run."""

import numpy as np

import gpusess as tf

logits = tf.placeholder(tf.float32, [None, 4])
labels = tf.placeholder(tf.int64, [None])
seen = tf.Variable(0, collections=[tf.GraphKeys.LOCAL_VARIABLES], trainable=False)
with tf.control_dependencies([seen.assign_add(1)]):
    mean, variance = tf.nn.moments(logits, [0])
normalized = tf.nn.batch_normalization(logits, mean, variance, None, None, 1e-3)
best = tf.nn.top_k(normalized, 2)
losses = [
    tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=normalized),
    tf.nn.softmax_cross_entropy_with_logits_v2(labels=tf.one_hot(labels, 4), logits=normalized),
    tf.nn.sigmoid_cross_entropy_with_logits(labels=tf.one_hot(labels, 4), logits=normalized),
]
with tf.Session() as sess:
    sess.run(tf.local_variables_initializer())
    handle = sess.partial_run_setup([best.indices, *losses], [logits, labels])
    ranked = sess.partial_run(handle, best.indices, {logits: np.sin(np.arange(12)).reshape(3, 4)})
    print(ranked)
    print(*sess.partial_run(handle, losses, {labels: ranked[:, 1]}), sep="\n")
    print(sess.run(seen), tf.global_variables())
