"""Seeded random TensorFlow graphs, each with the range of answers that mathematics allows.

`enclosure` carries rounding errors through a graph, `draft` holds a graph in the making, the
`*_steps` modules add ops to it, and `check` runs it on the back ends.
"""
