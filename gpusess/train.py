"""Checkpoints and MetaGraphs, as `tf.compat.v1.train`."""
