"""Puts a preprocessing graph in front of a model, twice."""

import gpusess as tf

with tf.Graph().as_default() as preprocessing:
    pixels = tf.placeholder(tf.uint8, [None, 3], name="pixels")
    tf.subtract(tf.cast(pixels, tf.float32) / 128, 1.0, name="normalized")
with tf.Graph().as_default() as model:
    features = tf.placeholder(tf.float32, [None, 3], name="features")
    tf.tanh(tf.matmul(features, [[1.0, 2.0], [0.5, -1.0], [-2.0, 0.25]]), name="output")

raw = tf.placeholder(tf.uint8, [None, 3], name="raw")
(normalized,) = tf.import_graph_def(
    preprocessing.as_graph_def(), {"pixels:0": raw}, ["normalized:0"], name="pre"
)
(output,) = tf.import_graph_def(model.as_graph_def(), {"features": normalized}, ["output:0"])
mirrored, op = tf.import_graph_def(
    model.as_graph_def(), {"features:0": -normalized}, ["output:0", "output"]
)
print(output, mirrored, repr(op), sep="\n")
print([consumer.name for consumer in raw.consumers()])
with tf.Session() as sess:
    print(*sess.run([output, mirrored], {raw: [[0, 100, 255], [30, 60, 90]]}), sep="\n")
small = tf.graph_util.extract_sub_graph(tf.get_default_graph().as_graph_def(), ["pre/normalized"])
print([node.name for node in small.node])
