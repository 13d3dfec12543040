"""Turns a function into waves of CUDA C kernels and library calls. Nothing here needs a GPU."""
