"""Looks at names, scopes, devices, attributes and collections."""

import gpusess as tf

graph = tf.get_default_graph()
with tf.name_scope("layer") as scope, tf.device("/job:worker"):
    a = tf.constant([[1, 2], [3, 4]], name="a")
    with tf.device("/cpu:0"), tf.name_scope("inner"):
        b = tf.matmul(a, a, transpose_b=True)
with tf.name_scope("layer"), tf.colocate_with(b):
    c = tf.identity(b, name="A")
with tf.name_scope(scope), tf.control_dependencies([c]):
    d = tf.no_op(name="A")
for op in graph.get_operations():
    inputs = [x.name for x in op.inputs] + [x.name for x in op.control_inputs]
    print(op.name, op.type, repr(op.device), inputs, op.colocation_groups(), op.outputs)
print(b.op.get_attr("transpose_b"), b.op.get_attr("T"), tf.make_ndarray(a.op.get_attr("value")))

x = tf.placeholder(tf.float32)
print(x.shape, x.shape.ndims)
x.set_shape([None, 5])
print(x.get_shape().as_list(), tf.nn.relu(x).shape, tf.get_static_value(tf.shape(b)))

tf.add_to_collections(["first", "second"], b)
tf.add_to_collection("first", c)
tf.get_collection("first").clear()
print(tf.get_collection("first"), tf.get_collection("first", "layer_1"), tf.get_collection("none"))
graph.clear_collection("first")
print([key for key in ("first", "second") if key in graph.get_all_collection_keys()])
