"""3 x 3 convolutions with fewer multiplications, by Winograd's minimal filtering.

Each tile of the input and each filter is evaluated as a polynomial at a few points; the values are
multiplied, which over channels is a matrix product for each point; and the tile of outputs is
interpolated. For outputs in tiles of 4 x 4 that takes a quarter of the multiplications, weights
four times the size, and an error of a few millionths of the largest output.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from gpusess import primitives as p
from gpusess.compiler.kernel import Call, Kernel, Step
from gpusess.primitives import Dtype, Primitive, Shape, Value, Window
from gpusess_cpu import nest
from gpusess_cpu.ir import Builder, Reg
from gpusess_cpu.nest import Axis, Lanes, Launch, Operand, Signature
from gpusess_cpu.sweep import Sweep
from gpusess_cpu.target import Target

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# By the side of an output tile; infinity is one more. Points near 1 and its inverse round least.
_POINTS = {2: (0, 1, -1), 4: (0, 0.625, -0.625, 1.5, -1.5)}

_MOST_OVER_MEAN = 2048
_HUGE = 1e18  # The product of two smaller numbers does not overflow.

IMAGE, ROW, COLUMN, CHANNEL, TILE_ROW, TILE_COLUMN = range(6)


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


def tile_side(x: Value, filters: Value, window: Window, target: Target) -> int | None:
    """The side of the output tiles that is clearly fastest, if any is.

    The batch size has no say, so that all batch sizes share one set of transformed weights.
    """
    channels, outputs = filters.shape[-2:]
    lanes = target.lanes(4)
    is_plain = window[:3] == ((3, 3), (1, 1), (1, 1)) and channels == x.shape[-1]
    if not is_plain or min(channels, outputs) < 16 or not filters.is_constant:
        return None
    extents, output_vectors = window.positions(x.shape[1:-1]), math.ceil(outputs / lanes)

    def cycles(side: int) -> float:
        tiles, points = math.prod(math.ceil(n / side) for n in extents), (side + 2) ** 2
        products = points * (channels + 8) * output_vectors * max(tiles / 2 + 1, lanes / 3)
        return products + tiles * points * 5 * (math.ceil(channels / lanes) + output_vectors)

    best = min(_POINTS, key=cycles)
    direct = math.prod(extents) * 9 * channels * output_vectors / 2
    return best if 1.2 * cycles(best) < direct else None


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


class TransformKey(NamedTuple):
    signature: Signature
    steps: tuple[Step, ...]
    matrix: Matrix
    sweep: Sweep

    def emit(self, b: Builder, target: Target) -> None:
        """A task is a row of tiles."""
        side = len(self.matrix)
        with nest.kernel_frame(b, self.signature) as frame:
            extents = frame.extents
            tile_rows = (extents[ROW] + (side - 1)) / side

            @b.each(frame.first_task, frame.end_task)
            def _(task: Reg) -> None:
                row = task % tile_rows
                *epilogue, tiles = nest.advance(frame.operands, IMAGE, task / tile_rows)

                @b.each(0, (extents[COLUMN] + (side - 1)) / side)
                def _(column: Reg) -> None:
                    tile = tiles.at(ROW, row).at(COLUMN, column)
                    corner = nest.advance(
                        nest.advance(epilogue, ROW, row * side), COLUMN, column * side
                    )
                    height = b.lesser(extents[ROW] - row * side, side)
                    width = b.lesser(extents[COLUMN] - column * side, side)

                    def body(channel: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
                        here = nest.advance(corner, CHANNEL, channel)
                        self._emit_tile(
                            b, frame, tile.at(CHANNEL, channel), here, (height, width), lanes
                        )
                        return []

                    self.sweep.emit(b, CHANNEL, 0, extents[CHANNEL], [], body)

    def _emit_tile(
        self,
        b: Builder,
        frame: nest.Frame,
        tile: Operand,
        epilogue: list[Operand],
        kept: tuple[Reg, Reg],
        lanes: Lanes,
    ) -> None:
        side, span, vector = len(self.matrix), len(self.matrix[0]), tile.type.times(lanes.width)
        halfway = b.stack(vector, side * span)

        @b.each(0, span)
        def _(column: Reg) -> None:
            line = [tile.at(TILE_COLUMN, column).at(TILE_ROW, i).load(lanes) for i in range(span)]
            for i, value in enumerate(_transform(self.matrix, line)):
                place = halfway.advanced(tile.type, (column + i * span) * lanes.width)
                b.store(value.splat(lanes.width), place)

        @b.each(0, kept[0])
        def _(row: Reg) -> None:
            start = halfway.advanced(tile.type, row * (span * lanes.width))
            line = [b.load(vector, start.advanced(tile.type, j * lanes.width)) for j in range(span)]
            for j, value in enumerate(_transform(self.matrix, line)):
                with b.when(kept[1] > j):
                    store, *loads = nest.advance(nest.advance(epilogue, ROW, row), COLUMN, j)
                    store.store(
                        nest.evaluate(b, self.steps, loads, frame.scalars, lanes, value)[-1], lanes
                    )


def _transform(matrix: Matrix, line: list[Reg]) -> list[Reg]:
    results = []
    for row in matrix:
        # A term with a factor of 1 goes first, where it needs no multiplication.
        (factor, first), *terms = sorted(
            ((c, x) for c, x in zip(row, line, strict=True) if c), key=lambda term: term[0] != 1
        )
        total = first if factor == 1 else first * factor
        for factor, x in terms:
            total = total + x if factor == 1 else x.builder.multiply_add(x, factor, total)
        results.append(total)
    return results


def launch(kernel: Kernel, target: Target) -> Launch:
    call, expression, shape = kernel.anchor, kernel.expression, kernel.shape
    assert isinstance(call, Call)
    (tiles,), matrix = call.operands, call.params["matrix"]
    epilogue = [kernel.store, *expression.loads]
    image, row, column, tile_row, tile_column, channel = tiles.layout.strides
    axes = [
        Axis((shape[i],), [*nest.strides_along(epilogue, i, i + 1), (stride,)], i == CHANNEL)
        for i, stride in enumerate((image, row, column, channel))
    ]
    axes += [
        Axis((len(matrix[0]),), [(0,)] * len(epilogue) + [(stride,)])
        for stride in (tile_row, tile_column)
    ]
    signature, words = nest.pack(axes, [*epilogue, tiles], expression.scalars)
    sweep = Sweep.choose(expression.steps, shape[CHANNEL], True, False, target, most_vectors=2)
    key = TransformKey(signature, expression.steps, matrix, sweep)
    return Launch(
        key, words, shape[IMAGE] * tiles.layout.shape[ROW], tiles.layout.size / target.lanes(4)
    )
