"""The kernel for the transforms of `compiler/winograd.py`, and the choice of their size."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpusess.compiler.kernel import Call, Kernel, Step
from gpusess.compiler.winograd import SIDES, Matrix
from gpusess.primitives import Value, Window
from gpusess_cpu import nest
from gpusess_cpu.ir import Builder, Reg
from gpusess_cpu.nest import Axis, Lanes, Launch, Operand, Signature
from gpusess_cpu.sweep import Sweep
from gpusess_cpu.target import Target

IMAGE, ROW, COLUMN, CHANNEL, TILE_ROW, TILE_COLUMN = range(6)


def tile_side(x: Value, filters: Value, window: Window, target: Target) -> int | None:
    """The side of the output tiles that is clearly fastest, if any is.

    The batch size has no say, so that all batch sizes share one set of transformed weights.
    """
    channels, outputs = filters.shape[-2:]
    lanes = target.lanes(4)
    extents, output_vectors = window.positions(x.shape[1:-1]), math.ceil(outputs / lanes)

    def cycles(side: int) -> float:
        tiles, points = math.prod(math.ceil(n / side) for n in extents), (side + 2) ** 2
        products = points * (channels + 8) * output_vectors * max(tiles / 2 + 1, lanes / 3)
        return products + tiles * points * 5 * (math.ceil(channels / lanes) + output_vectors)

    best = min(SIDES, key=cycles)
    direct = math.prod(extents) * 9 * channels * output_vectors / 2
    return best if 1.2 * cycles(best) < direct else None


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
