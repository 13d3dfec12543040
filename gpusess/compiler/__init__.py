"""Turns a graph of primitives into kernels and buffers, once for all devices."""
