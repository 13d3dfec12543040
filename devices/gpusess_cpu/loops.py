"""Elementwise kernels, with or without a reduction inside.

The kernel's shape becomes three axes, the last of them vectorised. A task is a position on the
first two, or a stretch of the last if it is the only one.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from gpusess.compiler.kernel import Kernel, Reduction, Step
from gpusess_cpu import nest
from gpusess_cpu.ir import Builder, Reg
from gpusess_cpu.nest import Axis, Lanes, Launch, Operand, Signature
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

            @b.each(first_row, end_row)
            def _(row: Reg) -> None:
                self._emit_row(nest.advance(plane, MIDDLE, row), 0, length)

    def _emit_row(self, row: list[Operand], start: Reg | int, stop: Reg) -> None:
        def body(index: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
            store, *loads = nest.advance(row, INNER, index)
            anchor = self.reducer.results(loads[self.load_count :], lanes) if self.reducer else None
            values = nest.evaluate(self.b, self.key.steps, loads, self.frame.scalars, lanes, anchor)
            store.store(values[-1], lanes)
            return []

        self.key.sweep.emit(self.b, INNER, start, stop, [], body)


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
    reducing = None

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

    is_fixed = has_rows or (reduction is not None and inner.extent == 1)
    sweep = Sweep.choose(steps, inner.extent, is_fixed, is_strided, target, most_vectors)
    scalars = [x for part in expressions for x in part.scalars]
    signature, words = nest.pack(axes, accesses, scalars)
    flat_task = 0 if has_rows else flat_task
    key = LoopKey(signature, expression.steps, sweep, flat_task, reducing)
    tasks = math.ceil(inner.extent / flat_task) if flat_task else rest.extent
    return Launch(key, words, tasks, math.prod(kernel.shape) * work / (5 * target.lanes(4)))
