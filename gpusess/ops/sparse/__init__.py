"""Ops on sparse and ragged tensors. Most run on the host, as their results' sizes are data."""
