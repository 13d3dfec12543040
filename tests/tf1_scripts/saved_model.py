"""Exports a SavedModel, and serves it through its signature."""

import gpusess as tf

ids = tf.placeholder(tf.int64, [None, 2], name="ids")
table = tf.Variable(tf.reshape(tf.range(12.0), [4, 3]), name="embeddings")
vectors = tf.nn.l2_normalize(tf.reduce_mean(tf.nn.embedding_lookup(table, ids), 1), 1)
with tf.Session() as sess:
    tf.global_variables_initializer().run()
    tf.saved_model.simple_save(sess, "export", {"ids": ids}, {"vectors": vectors})

with tf.Session(graph=tf.Graph()) as sess:
    meta = tf.saved_model.loader.load(sess, [tf.saved_model.tag_constants.SERVING], "export")
    signature = meta.signature_def["serving_default"]
    output = signature.outputs["vectors"]
    print(signature.method_name, tf.as_dtype(output.dtype), tf.TensorShape(output.tensor_shape))
    print(sess.run(output.name, {signature.inputs["ids"].name: [[0, 1], [3, 3]]}))
