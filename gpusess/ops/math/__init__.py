"""Arithmetic, reductions, matrix products and special functions."""
