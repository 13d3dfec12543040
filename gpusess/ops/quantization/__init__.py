"""Quantized tensors: integers that stand for evenly spaced floats between two bounds."""
