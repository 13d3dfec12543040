"""The forms that the CPU's kernels want primitives in."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.primitives import Value
from gpusess.primitives.convolution import CONV
from gpusess.primitives.indexing import SCATTER
from gpusess.primitives.reduction import CONTRACT
from gpusess_cpu import arithmetic, depthwise, matmul, scatter
from gpusess_cpu.target import Target


def rewrite(value: Value, target: Target) -> Value | None:
    if value.primitive is CONTRACT and arithmetic.has_dtypes(value):
        return _contraction(value.inputs[0], value.inputs[1], target, **value.params)
    if value.primitive is CONV and value.dtype.kind == "f":
        return depthwise.convolve(value.inputs[0], value.inputs[1], **value.params)
    if value.primitive is SCATTER and arithmetic.has_dtypes(value):
        return scatter.as_matrices(value)
    return None


def _contraction(a: Value, b: Value, target: Target, batch: int, depth: int) -> Value:
    columns, rows = b.shape[-1], a.ndim - batch - depth
    is_thin = columns <= 2 and a.shape[-1] >= 8 * columns  # A panel would be mostly padding.
    if a.dtype.kind == "f" and not is_thin and columns > 1:
        return matmul.with_panels(a, b, batch, depth, target)
    weights = p.move_axis(b, -1, batch)
    weights = p.reshape(weights, (*b.shape[:batch], *[1] * rows, *weights.shape[batch:]))
    products = p.expand_dims(a, batch + rows) * weights
    return p.reduce("sum", products, range(products.ndim - depth, products.ndim))
