"""Ops that look for elements, so that the size of their result depends on the data."""

from __future__ import annotations

import numpy as np

from gpusess.ops.registry import host_op
from gpusess.primitives import Array


@host_op("Where")
def where(condition: Array) -> Array:
    return np.ascontiguousarray(np.argwhere(condition), np.int64)
