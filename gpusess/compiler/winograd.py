"""3 x 3 convolutions with fewer multiplications, by Winograd's minimal filtering.

Each tile of the input and each filter is evaluated as a polynomial at a few points; the values are
multiplied, which over channels is a matrix product for each point; and the tile of outputs is
interpolated. For outputs in tiles of 4 x 4 that takes a quarter of the multiplications, weights
four times the size, and an error of a few millionths of the largest output.
"""

from __future__ import annotations

import functools

import numpy as np

from gpusess import primitives as p
from gpusess.primitives import Dtype, Primitive, Shape, Value, Window
from gpusess.primitives.convolution import CONV

type Matrix = tuple[tuple[float, ...], ...]

# By the side of an output tile; infinity is one more. Points near 1 and its inverse round least.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}

SIDES = tuple(_POINTS)

_MOST_OVER_MEAN = 2048
_HUGE = 1e18  # The product of two smaller numbers does not overflow.


def _infer(tiles: Value, *, matrix: Matrix, extents: Shape) -> tuple[Shape, Dtype]:
    return (tiles.shape[0], *extents, tiles.shape[-1]), tiles.dtype


# `M X M^T` for each X in [images, rows, columns, side, side, channels], with the results laid side
# by side as images, and cut off at `extents`.
TILE_TRANSFORM = Primitive("tile_transform", _infer)


@functools.cache
def _matrices(side: int) -> tuple[Matrix, Matrix, Matrix]:
    """The Toom-Cook transforms of the input, the filter and the output."""
    points = np.array(_POINTS[side])
    others = [np.delete(points, i) for i in range(len(points))]

    def evaluation(degree: int) -> p.Array:
        return np.vstack([np.vander(points, degree + 1, increasing=True), np.eye(degree + 1)[-1]])

    of_input = [np.append(np.poly(roots)[::-1], 0) for roots in others] + [np.poly(points)[::-1]]
    scales = [*(np.prod(x - roots) for x, roots in zip(points, others, strict=True)), 1]
    of_filter = evaluation(2) / np.array(scales)[:, None]
    first, second, third = (
        tuple(map(tuple, np.array(matrix).tolist()))
        for matrix in (of_input, of_filter, evaluation(side - 1).T)
    )
    return first, second, third


def applies_to(value: Value) -> bool:
    if value.primitive is not CONV or value.dtype != np.float32:
        return False
    (x, filters), window = value.inputs, value.params["window"]
    is_plain = window[:3] == ((3, 3), (1, 1), (1, 1)) and filters.shape[-2] == x.shape[-1]
    return is_plain and min(filters.shape[-2:]) >= 16 and filters.is_constant and not x.is_constant


def convolve(x: Value, filters: Value, window: Window, side: int) -> tuple[Value, Value]:
    """The convolution, and whether it can be trusted."""
    of_input, of_filter, of_output = _matrices(side)
    extents, span = window.positions(x.shape[1:-1]), side + 2
    padding = [
        (before, after + -n % side)
        for (before, after), n in zip(window.padding, extents, strict=True)
    ]
    padded = p.pad(x, [(0, 0), *padding])
    tiles = p.windows(padded, Window((span, span), (side, side), (1, 1), ((0, 0), (0, 0))))
    images, rows, columns = tiles.shape[:3]
    values = TILE_TRANSFORM(tiles, matrix=of_input, extents=(rows * span, columns * span))
    values = p.transpose(
        p.reshape(values, (images, rows, span, columns, span, -1)), (2, 4, 0, 1, 3, 5)
    )
    # In float64, so that how BLAS happens to order its sums leaves no trace in the weights.
    weights = p.matmul(_kron(of_filter), p.cast(p.reshape(filters, (9, -1)), np.float64))
    weights = p.reshape(p.cast(weights, filters.dtype), (span, span, *filters.shape[2:]))
    products = p.transpose(p.contract(values, weights, batch=2), (2, 3, 4, 0, 1, 5))
    return TILE_TRANSFORM(products, matrix=of_output, extents=extents), _is_even(padded, filters)


def _is_even(x: Value, filters: Value) -> Value:
    """Outputs are rounded relative to the greatest input of their tile, even one outside their own
    window. So all must be finite, and no image may have inputs far above its usual ones."""
    # By rows first, which threads can share. Magnitudes are compared fastest as integers.
    bits = p.bitcast(x, np.int32) & 0x7FFFFFFF
    greatest = p.bitcast(p.reduce("max", p.reduce("max", bits, (2, 3)), (1,)), x.dtype)
    total = p.reduce("sum", p.reduce("sum", p.absolute(x), (2, 3)), (1,))
    is_even = (greatest <= total * (_MOST_OVER_MEAN * x.shape[0] / x.size)) & (total < _HUGE)
    return p.reduce("min", is_even) & (p.reduce("max", p.absolute(filters)) < _HUGE)


@functools.cache
def _kron(matrix: Matrix) -> Value:
    """One Value for good, because what is derived from a large constant is shared by identity."""
    return p.constant(np.kron(matrix, matrix))
