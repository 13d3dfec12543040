"""Imports a trained trunk under a scope, and initializes only the new head on top of it."""

import gpusess as tf

with tf.Session(graph=tf.Graph()) as sess:
    x = tf.placeholder(tf.float32, [None, 2], name="x")
    with tf.name_scope("trunk"):
        kernel = tf.Variable([[1.0, -1.0, 0.5], [2.0, 0.0, -0.5]], name="kernel")
        tf.add_to_collection("features", tf.nn.elu(x @ kernel, name="features"))
    tf.add_to_collection("sizes", 3)
    sess.run(kernel.initializer)
    tf.train.Saver().save(sess, "./trunk")

images = tf.placeholder(tf.float32, [None, 2])
saver = tf.train.import_meta_graph("./trunk.meta", import_scope="base", input_map={"x": images})
(features,) = tf.get_collection("features")
with tf.name_scope("head"):
    head = tf.Variable(tf.ones([features.shape.as_list()[1], 1]), name="kernel")
    output = tf.stop_gradient(features) @ head
print(features, tf.get_collection("sizes"), tf.trainable_variables("head"), sep="\n")
missing = tf.report_uninitialized_variables()
with tf.Session() as sess:
    print(sess.run(missing))
    saver.restore(sess, "./trunk")
    print(sess.run(missing))
    sess.run(tf.variables_initializer([head]))
    print(sess.run(missing), sess.run(output, {images: [[1, 1], [-1, 0.5]]}).T)
