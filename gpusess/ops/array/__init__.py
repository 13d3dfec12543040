"""Ops that rearrange, select and make tensors without arithmetic on their elements."""
