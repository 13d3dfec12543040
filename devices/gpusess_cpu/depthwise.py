"""Depthwise convolution in two dimensions.

A run of neighbouring outputs is summed in registers, for one vector of channels. Their windows
overlap, so each input is loaded once and used for several, which makes arithmetic the limit.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gpusess import primitives as p
from gpusess.compiler.kernel import Call, Kernel, Step
from gpusess.primitives import Dtype, Primitive, Shape, Value, Window
from gpusess_cpu import nest
from gpusess_cpu.ir import Builder, Reg
from gpusess_cpu.nest import Axis, Lanes, Launch, Operand, Signature
from gpusess_cpu.sweep import Sweep
from gpusess_cpu.target import Target

IMAGE, ROW, COLUMN, CHANNEL, TAP_ROW, TAP_COLUMN = range(6)

_WIDEST_WINDOW = 16  # Its weights have to fit in registers beside the sums.


def _infer(padded: Value, filters: Value, *, window: Window) -> tuple[Shape, Dtype]:
    return (padded.shape[0], *window.positions(padded.shape[1:-1]), padded.shape[-1]), padded.dtype


# `conv` with a group for each channel, no padding, and filters [height, width, channels].
DEPTHWISE = Primitive("depthwise", _infer)


def convolve(x: Value, filters: Value, window: Window) -> Value | None:
    """The convolution through this kernel, if it is of its kind."""
    is_depthwise = filters.shape[2:] == (1, x.shape[-1]) and x.shape[-1] > 1
    if x.ndim != 4 or not is_depthwise or window.sizes[1] > _WIDEST_WINDOW:
        return None
    padded, weights = p.pad(x, [(0, 0), *window.padding]), p.reshape(filters, (*window.sizes, -1))
    return DEPTHWISE(padded, weights, window=window._replace(padding=((0, 0), (0, 0))))


class DepthwiseKey(NamedTuple):
    signature: Signature
    steps: tuple[Step, ...]
    sweep: Sweep
    run: int
    taps: int  # This and the next two are along the columns.
    stride: int
    dilation: int

    def emit(self, b: Builder, target: Target) -> None:
        """A task is a row of the output."""
        with nest.kernel_frame(b, self.signature) as frame:
            extents = frame.extents

            @b.each(frame.first_task, frame.end_task)
            def _(task: Reg) -> None:
                image = nest.advance(frame.operands, IMAGE, task / extents[ROW])
                row = nest.advance(image, ROW, task % extents[ROW])

                @b.each(0, extents[COLUMN], self.run)
                def _(column: Reg) -> None:
                    # The last run moves back to fit, and so computes some outputs again.
                    run = nest.advance(row, COLUMN, b.lesser(column, extents[COLUMN] - self.run))

                    def body(channel: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
                        self._emit_run(b, frame, nest.advance(run, CHANNEL, channel), lanes)
                        return []

                    self.sweep.emit(b, CHANNEL, 0, extents[CHANNEL], [], body)

    def _emit_run(
        self, b: Builder, frame: nest.Frame, operands: list[Operand], lanes: Lanes
    ) -> None:
        *epilogue, x, filters = operands
        uses = [
            (i * self.stride + tap * self.dilation, i, tap)
            for i in range(self.run)
            for tap in range(self.taps)
        ]

        def add_row(tap_row: Reg, sums: list[Reg]) -> list[Reg]:
            line, taps = nest.advance([x, filters], TAP_ROW, tap_row)
            weights = [taps.at(TAP_COLUMN, tap).load(lanes) for tap in range(self.taps)]
            inputs: dict[int, Reg] = {}
            for column, output, tap in sorted(uses):
                if column not in inputs:
                    inputs[column] = line.at(TAP_COLUMN, column).load(lanes)
                sums[output] = b.multiply_add(inputs[column], weights[tap], sums[output])
            return sums

        zeros = [b.constant(x.type.times(lanes.width), 0)] * self.run
        for output, total in enumerate(b.fold(0, frame.extents[TAP_ROW], 1, zeros, add_row)):
            store, *loads = nest.advance(epilogue, COLUMN, output)
            store.store(nest.evaluate(b, self.steps, loads, frame.scalars, lanes, total)[-1], lanes)


def launch(kernel: Kernel, target: Target) -> Launch:
    call, expression, shape = kernel.anchor, kernel.expression, kernel.shape
    assert isinstance(call, Call)
    (x, filters), window = call.operands, call.params["window"]
    epilogue = [kernel.store, *expression.loads]
    image, row, column, channel = x.layout.strides
    tap_row, tap_column, filter_channel = filters.layout.strides
    of_x = image, row * window.strides[0], column * window.strides[1], channel
    axes = [
        Axis(
            (shape[i],),
            [*nest.strides_along(epilogue, i, i + 1), (of_x[i],), (weight,)],
            i == CHANNEL,
        )
        for i, weight in enumerate((0, 0, 0, filter_channel))
    ]
    unmoved = [(0,)] * len(epilogue)
    axes.append(Axis(window.sizes[:1], [*unmoved, (row * window.dilations[0],), (tap_row,)]))
    axes.append(Axis(window.sizes[1:], [*unmoved, (column,), (tap_column,)]))
    signature, words = nest.pack(axes, [*epilogue, x, filters], expression.scalars)

    width = shape[COLUMN]
    run = min(width, min((8, 7), key=lambda length: math.ceil(width / length) * length))
    steps = [Step("load", x.buffer.dtype), *expression.steps]
    sweep = Sweep.choose(steps, shape[CHANNEL], True, False, target, most_vectors=1)
    key = DepthwiseKey(
        signature,
        expression.steps,
        sweep,
        run,
        window.sizes[1],
        window.strides[1],
        window.dilations[1],
    )
    work = math.prod(shape) * (math.prod(window.sizes) + nest.instruction_count(expression.steps))
    return Launch(key, words, shape[IMAGE] * shape[ROW], work / (5 * target.lanes(4)))
