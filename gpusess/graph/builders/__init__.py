"""The everyday functions that add nodes, with the names and arguments of `tf.compat.v1`.

They only choose ops and name nodes as TensorFlow does. What an op accepts, and the shapes that it
gives, are up to the op's own function.
"""
