"""Elementwise arithmetic."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.ops.registry import op

op("Add", "AddV2")(p.add)
op("Sub")(p.subtract)
op("Mul")(p.multiply)
