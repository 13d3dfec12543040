"""Elementwise kernels, with or without a reduction inside.

The kernel's shape becomes three axes, the last of them vectorised. A task is a position on the
first two, or a stretch of the last if it is the only one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpusess.compiler.kernel import Kernel, Reduction, Step
from gpusess_cpu import nest
from gpusess_cpu.ir import Builder, Reg
from gpusess_cpu.nest import Axis, Held, Lanes, Launch, Operand, Signature, Source
from gpusess_cpu.reductions import Reducer, ReductionKey
from gpusess_cpu.sweep import Sweep
from gpusess_cpu.target import Target

OUTER, MIDDLE, INNER = range(3)

_FLAT_TASK = 1024  # Elements, unless each is a reduction.


class LoopKey(NamedTuple):
    signature: Signature
    steps: tuple[Step, ...]
    sweep: Sweep
    flat_task: int  # Or 0, if the kernel has rows.
    reduction: ReductionKey | None
    holds_weights: bool

    def emit(self, b: Builder, target: Target) -> None:
        with nest.kernel_frame(b, self.signature) as frame:
            _Emitter(b, self, frame).emit_tasks()


class _Emitter:
    def __init__(self, b: Builder, key: LoopKey, frame: nest.Frame) -> None:
        self.b, self.key, self.frame = b, key, frame
        self.load_count = sum(step.op in ("load", "gather") for step in key.steps)
        own_scalars = sum(step.op == "scalar" for step in key.steps)
        self.reducer = key.reduction and Reducer(
            b, key.reduction, frame.extents, frame.scalars[own_scalars:]
        )

    def emit_tasks(self) -> None:
        b, key, frame = self.b, self.key, self.frame
        first, end = frame.first_task, frame.end_task
        rows, length = frame.extents[MIDDLE], frame.extents[INNER]
        if key.flat_task:
            stop = b.lesser(end * key.flat_task, length)
            self._emit_row(frame.operands, first * key.flat_task, stop)
            return

        @b.each(first / rows, (end + rows - 1) / rows)
        def _(outer: Reg) -> None:
            plane, skipped = nest.advance(frame.operands, OUTER, outer), outer * rows
            first_row, end_row = b.greater(first - skipped, 0), b.lesser(end - skipped, rows)
            if key.holds_weights:
                self._emit_columns(plane, first_row, end_row)
                return

            @b.each(first_row, end_row)
            def _(row: Reg) -> None:
                self._emit_row(nest.advance(plane, MIDDLE, row), 0, length)

    def _emit_row(self, row: list[Operand], start: Reg | int, stop: Reg) -> None:
        def body(index: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
            store, *loads = nest.advance(row, INNER, index)
            self._emit_vector(store, loads, lanes)
            return []

        self.key.sweep.emit(self.b, INNER, start, stop, [], body)

    def _emit_columns(self, plane: list[Operand], first_row: Reg, end_row: Reg) -> None:
        """Go down the rows for each vector of channels, with a window's weights in registers."""

        def body(index: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
            assert self.key.reduction
            store, *operands = nest.advance(plane, INNER, index)
            loads: list[Source] = [*operands]
            for number, operand in enumerate(operands):
                if operand.walks[MIDDLE] == "none" and number < self.load_count:
                    loads[number] = Held(operand.load(lanes))
                elif operand.walks[MIDDLE] == "none":
                    loads[number] = self.key.reduction.hold(operand, lanes)

            @self.b.each(first_row, end_row)
            def _each_row(row: Reg) -> None:
                self._emit_vector(store.at(MIDDLE, row), nest.advance(loads, MIDDLE, row), lanes)

            return []

        self.key.sweep.emit(self.b, INNER, 0, self.frame.extents[INNER], [], body)

    def _emit_vector(self, store: Operand, loads: Sequence[Source], lanes: Lanes) -> None:
        anchor = self.reducer.results(loads[self.load_count :], lanes) if self.reducer else None
        values = nest.evaluate(self.b, self.key.steps, loads, self.frame.scalars, lanes, anchor)
        store.store(values[-1], lanes)


def launch(kernel: Kernel, target: Target) -> Launch:
    reduction, expression, rank = kernel.anchor, kernel.expression, len(kernel.shape)
    assert reduction is None or isinstance(reduction, Reduction)
    expressions = [expression, reduction.expression] if reduction else [expression]
    accesses = [kernel.store, *(x for part in expressions for x in part.loads)]
    rest, inner = Axis(kernel.shape, nest.strides_along(accesses, 0, rank)).split_last()
    if not inner.shape and not reduction:  # A single element shares the kernel of any other size.
        inner = Axis((1,), [(1,)] * len(accesses), specialised=True)
    axes, has_rows = [*rest.split_last(), inner], rest.extent > 1
    steps = [step for part in expressions for step in part.steps]
    work = nest.instruction_count(expression.steps) + 2
    is_strided, flat_task, most_vectors = inner.is_strided, _FLAT_TASK, 4
    reducing, holds_weights = None, False

    if reduction:
        own = 1 + len(expression.loads)
        reduced = Axis(
            reduction.shape, nest.strides_along(accesses, rank, rank + len(reduction.shape))
        )
        axes += reduced.split_last()
        kept, *parts = (axis._replace(strides=axis.strides[own:]) for axis in axes[INNER:])
        reducing = ReductionKey.choose(reduction, kept, parts[0], parts[1], target)
        work += reduced.extent * nest.instruction_count(reduction.expression.steps)
        flat_task = 4 * target.lanes(4)
        if reducing.sweep:
            is_strided = inner._replace(strides=inner.strides[:own]).is_strided
            flat_task, most_vectors = 1, 1
        elif reducing.unrolled and has_rows and not nest.has_gather(steps):
            holds_weights = (0,) in axes[MIDDLE].strides[own:]
            most_vectors = max(1, (target.registers - 12) // reduced.extent) if holds_weights else 4
            most_vectors = 1 << most_vectors.bit_length() - 1

    is_fixed = has_rows or (reduction is not None and inner.extent == 1)
    sweep = Sweep.choose(steps, inner.extent, is_fixed, is_strided, target, most_vectors)
    scalars = [x for part in expressions for x in part.scalars]
    signature, words = nest.pack(axes, accesses, scalars)
    flat_task = 0 if has_rows else flat_task
    key = LoopKey(signature, expression.steps, sweep, flat_task, reducing, holds_weights)
    tasks = math.ceil(inner.extent / flat_task) if flat_task else rest.extent
    return Launch(key, words, tasks, math.prod(kernel.shape) * work / (5 * target.lanes(4)))
