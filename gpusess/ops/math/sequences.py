"""Evenly spaced numbers."""

from __future__ import annotations

import math

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, static_int
from gpusess.ops.registry import op
from gpusess.primitives import Value


@op("Range")
def range_(start: Value, limit: Value, delta: Value) -> Value:
    bounds = start, limit, delta
    require(
        all(x.shape in ((), (1,)) for x in bounds),
        f"start, limit and delta must be scalars, got shapes {[list(x.shape) for x in bounds]}",
    )
    start, limit, delta = (p.reshape(x, ()) for x in bounds)
    first, last, step = (x.array.item() for x in (start, limit, delta))
    require(step != 0, "Requires delta != 0")
    require(
        first <= last if step > 0 else first >= last,
        f"a delta of {step} does not lead from {first} to {last}",
    )
    if start.dtype.kind in "iu":
        size = len(range(first, last, step)[: 2**62])
    else:
        # Rounded as the dtype rounds it, which decides whether a last element fits.
        steps = float(((limit - start) / delta).array)
        size = math.ceil(steps) if steps < 2**62 else 2**62
    require(size < 2**62, f"the range from {first} to {last} by {step} is too long")
    return start + p.iota(size, start.dtype) * delta


@op("LinSpace")
def lin_space(start: Value, stop: Value, num: Value) -> Value:
    for x, name in (start, "start"), (stop, "stop"), (num, "num"):
        require_rank(x, 0, name)
    count = static_int(num, "num")
    require(count > 0, f"Requires num > 0: {count}")
    if count == 1:
        return p.reshape(start, (1,))
    first, last = p.widen(start), p.widen(stop)
    positions = p.cast(p.iota(count - 1, np.int64), first.dtype)
    leading = first + (last - first) / (count - 1) * positions
    return p.concat([p.cast(leading, start.dtype), p.reshape(stop, (1,))], 0)
