"""Freezes a small image classifier, then loads the file and predicts."""

import numpy as np

import gpusess as tf

rng = np.random.RandomState(0)


def weights(*shape):
    return tf.Variable(rng.randn(*shape).astype(np.float32) / 3)


images = tf.placeholder(tf.float32, [None, 8, 8, 1], name="images")
hidden = tf.nn.relu(tf.nn.conv2d(images, weights(3, 3, 1, 4), [1, 1, 1, 1], "SAME") + weights(4))
hidden = tf.nn.max_pool(hidden, [1, 2, 2, 1], [1, 2, 2, 1], "VALID")
logits = tf.nn.xw_plus_b(tf.reshape(hidden, [-1, 64]), weights(64, 5), weights(5))
tf.nn.softmax(logits, name="scores")
with tf.Session() as sess:
    sess.run(tf.global_variables_initializer())
    frozen = tf.graph_util.convert_variables_to_constants(sess, sess.graph_def, ["scores"])
tf.train.write_graph(frozen, ".", "frozen.pb", as_text=False)

graph_def = tf.GraphDef()
with tf.gfile.GFile("frozen.pb", "rb") as file:
    graph_def.ParseFromString(file.read())
with tf.Graph().as_default() as graph:
    tf.import_graph_def(graph_def, name="prefix")
print(sorted({op.type for op in graph.get_operations()}))
x = graph.get_tensor_by_name("prefix/images:0")
y = graph.get_tensor_by_name("prefix/scores:0")
print(x, y, sep="\n")
with tf.Session(graph=graph) as sess:
    scores = sess.run(y, feed_dict={x: rng.rand(3, 8, 8, 1)})
print(scores, scores.dtype, scores.argmax(axis=1))
