"""Graphs, their operations and their tensors."""
