"""Elementwise kernels and reductions.

The kernel's shape becomes three axes, the last of them vectorised, and a reduction adds two more.
A reduction over contiguous elements is vectorised along those instead, one result at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpusess.compiler.kernel import Expression, Kernel, Reduction, Step
from gpusess.primitives import Combiner, identity_of
from gpusess.primitives.reduction import COMBINING_PRIMITIVE
from gpusess_cpu import arithmetic, nest
from gpusess_cpu.ir import FLOAT64, Builder, Reg, Type
from gpusess_cpu.nest import Axis, Lanes, Launch, Operand, Signature
from gpusess_cpu.target import Target

OUTER, MIDDLE, INNER, REDUCED_OUTER, REDUCED_INNER = range(5)

_FLAT_TASK = 1024  # Elements in a task of a kernel that has only an inner axis.
_MOST_UNROLLED = 25  # Terms of a reduction; enough for a 5 x 5 window.
_LONGEST_FLOAT32_SUM = 4096  # Terms in one lane, past which rounding errors would show.
_CHEAP = 6  # Instructions, up to which scalar code beats gathering lanes.


class Sweep(NamedTuple):
    """How to cover an axis: with `wide` lanes while they fit, then `narrow` ones under a mask.

    A short axis has its extent compiled in, and is one vector.
    """

    wide: int
    narrow: int
    extent: int | None = None

    @staticmethod
    def choose(extent: int, lanes: int, vectors: int, is_fixed: bool) -> Sweep:
        """`is_fixed` says that the extent is no batch size, so that the key may depend on it."""
        wide = lanes * vectors
        if lanes == 1:
            return Sweep(1, 0)
        if is_fixed and extent <= wide:
            width = (
                -(-extent // lanes) * lanes if extent > lanes else 1 << (extent - 1).bit_length()
            )
            return Sweep(width, 0, extent)
        return Sweep(wide, 0 if is_fixed and extent % wide == 0 else lanes)

    @property
    def widths(self) -> list[int]:
        return [self.wide, self.narrow] if self.narrow else [self.wide]

    def emit(
        self,
        b: Builder,
        axis: int,
        start: Reg | int,
        stop: Reg,
        initial: Sequence[Reg],
        body: Callable[[Reg | int, Lanes, list[Reg]], list[Reg]],
    ) -> list[Reg]:
        """`initial` is empty, or has a value to carry for each of `widths`."""
        wide, narrow = self.wide, self.narrow
        if self.extent is not None:
            return body(0, Lanes(axis, wide, b.lanes_below(self.extent, wide)), list(initial))
        middle = stop - ((stop - start) & (wide - 1)) if narrow else stop
        carried = b.fold(
            start, middle, wide, initial[:1], lambda i, x: body(i, Lanes(axis, wide), x)
        )
        if narrow:
            carried += b.fold(
                middle,
                stop,
                narrow,
                initial[1:],
                lambda i, x: body(i, Lanes(axis, narrow, b.lanes_below(stop - i, narrow)), x),
            )
        return carried


class ReductionKey(NamedTuple):
    combiner: Combiner
    steps: tuple[Step, ...]
    first_operand: int
    first_scalar: int
    sweep: Sweep | None  # If the reduced axis is the vectorised one.
    unrolled: tuple[int, int] | None
    in_float64: bool


class LoopKey(NamedTuple):
    signature: Signature
    steps: tuple[Step, ...]
    sweep: Sweep
    is_flat: bool
    reduction: ReductionKey | None

    def emit(self, b: Builder, target: Target) -> None:
        with nest.kernel_frame(b, self.signature) as frame:
            first, end = frame.first_task, frame.end_task
            rows, length = frame.extents[MIDDLE], frame.extents[INNER]
            if self.is_flat:
                task = 1 if self.reduction and self.reduction.sweep else _FLAT_TASK
                self._emit_row(b, frame, frame.operands, first * task, b.lesser(end * task, length))
                return

            @b.each(first / rows, (end + rows - 1) / rows)
            def _(outer: Reg) -> None:
                plane, skipped = nest.advance(frame.operands, OUTER, outer), outer * rows

                @b.each(b.greater(first - skipped, 0), b.lesser(end - skipped, rows))
                def _(middle: Reg) -> None:
                    self._emit_row(b, frame, nest.advance(plane, MIDDLE, middle), 0, length)

    def _emit_row(
        self, b: Builder, frame: nest.Frame, row: list[Operand], start: Reg | int, stop: Reg
    ) -> None:
        def body(index: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
            store, *loads = here = nest.advance(row, INNER, index)
            reduction = self.reduction
            anchor = (lambda: _reduce(b, reduction, frame, here, lanes)) if reduction else None
            store.store(
                nest.evaluate(b, self.steps, loads, frame.scalars, lanes, anchor)[-1], lanes
            )
            return []

        self.sweep.emit(b, INNER, start, stop, [], body)


def _reduce(
    b: Builder, key: ReductionKey, frame: nest.Frame, operands: list[Operand], kept: Lanes
) -> Reg:
    last, combining = key.steps[-1], COMBINING_PRIMITIVE[key.combiner]
    total_type = FLOAT64 if key.in_float64 else Type.of(last.dtype)
    identity = identity_of(key.combiner, last.dtype).item()
    is_dot = key.combiner == "sum" and last.op == "multiply" and total_type.kind == "f"

    def combine(x: Reg, y: Reg) -> Reg:
        return arithmetic.apply(combining, last.dtype, x, y)

    def accumulate(loads: list[Operand], lanes: Lanes, total: Reg) -> Reg:
        values = nest.evaluate(b, key.steps, loads, frame.scalars[key.first_scalar :], lanes)
        if is_dot:
            x, y = (values[number].to(total_type) for number in last.args)
            updated = b.multiply_add(x, y, total)
        else:
            updated = combine(total, values[-1].to(total_type))
        return b.select(lanes.mask, updated, total) if key.sweep and lanes.mask else updated

    def over_inner(outer: Reg | int, totals: list[Reg]) -> list[Reg]:
        row = nest.advance(operands[key.first_operand :], REDUCED_OUTER, outer)

        def body(index: Reg | int, lanes: Lanes, carried: list[Reg]) -> list[Reg]:
            return [accumulate(nest.advance(row, REDUCED_INNER, index), lanes, carried[0])]

        if key.sweep:
            return key.sweep.emit(b, REDUCED_INNER, 0, frame.extents[REDUCED_INNER], totals, body)
        if key.unrolled is None:
            return b.fold(0, frame.extents[REDUCED_INNER], 1, totals, lambda i, x: body(i, kept, x))
        for index in range(key.unrolled[1]):
            totals = body(index, kept, totals)
        return totals

    widths = key.sweep.widths if key.sweep else [kept.width]
    totals = [b.constant(total_type.times(width), identity) for width in widths]
    if key.unrolled is None:
        totals = b.fold(0, frame.extents[REDUCED_OUTER], 1, totals, over_inner)
    for outer in range(key.unrolled[0] if key.unrolled else 0):
        totals = over_inner(outer, totals)
    return (_across_lanes(totals, combine) if key.sweep else totals[0]).to(Type.of(last.dtype))


def _across_lanes(vectors: Sequence[Reg], combine: Callable[[Reg, Reg], Reg]) -> Reg:
    width = math.gcd(*(vector.type.lanes for vector in vectors))
    width &= -width
    parts = [x.lanes(start, width) for x in vectors for start in range(0, x.type.lanes, width)]
    total = parts[0]
    for part in parts[1:]:
        total = combine(total, part)
    while total.type.lanes > 1:
        half = total.type.lanes // 2
        total = combine(total.lanes(0, half), total.lanes(half, half))
    return total


def _lanes(expressions: Sequence[Expression], axis: Axis, target: Target) -> tuple[int, int]:
    """The lanes of a register, and how many registers to work on at once to hide latencies."""
    steps = [step for expression in expressions for step in expression.steps]
    cost = nest.instruction_count(steps)
    is_strided = any(strides and strides[0] not in (0, 1) for strides in axis.strides)
    if is_strided and cost <= _CHEAP:
        return 1, 1
    itemsize = max([4] + [step.dtype.itemsize for step in steps if step.op == "load"])
    return target.lanes(itemsize), 1 if is_strided else 4 if target.registers >= 32 else 2


def launch(kernel: Kernel, target: Target) -> Launch:
    reduction, expression, rank = kernel.anchor, kernel.expression, len(kernel.shape)
    assert reduction is None or isinstance(reduction, Reduction)
    expressions = [expression, reduction.expression] if reduction else [expression]
    accesses = [kernel.store, *(x for part in expressions for x in part.loads)]
    scalars = [x for part in expressions for x in part.scalars]
    rest, inner = Axis(kernel.shape, nest.strides_along(accesses, 0, rank)).split_last()
    outer, middle = rest.split_last()
    axes, is_flat = [outer, middle, inner], rest.extent == 1
    lanes, vectors = _lanes(expressions, inner, target) if inner.extent > 1 else (1, 1)
    sweep = Sweep.choose(inner.extent, lanes, vectors, not is_flat)
    if is_flat and not reduction:  # One kernel for every size, 1 included.
        axes[INNER] = inner = inner if inner.shape else Axis((1,), [(1,)] * len(accesses), True)
        sweep = Sweep.choose(inner.extent, *_lanes(expressions, inner, target), False)
    tasks = -(-inner.extent // _FLAT_TASK) if is_flat else rest.extent
    work = nest.instruction_count(expression.steps) + 2

    reduction_key = None
    if reduction:
        end = rank + len(reduction.shape)
        axes += Axis(reduction.shape, nest.strides_along(accesses, rank, end)).split_last()
        reduction_key = _reduction_key(reduction, expression, axes, target)
        if reduction_key.sweep:
            sweep, tasks = Sweep(1, 0), inner.extent if is_flat else tasks
        work += math.prod(reduction.shape) * nest.instruction_count(reduction.expression.steps)
    signature, words = nest.pack(axes, accesses, scalars)
    key = LoopKey(signature, expression.steps, sweep, is_flat, reduction_key)
    return Launch(key, words, tasks, math.prod(kernel.shape) * work / (5 * target.lanes(4)))


def _reduction_key(
    reduction: Reduction, epilogue: Expression, axes: Sequence[Axis], target: Target
) -> ReductionKey:
    expression, first_operand = reduction.expression, 1 + len(epilogue.loads)
    kept, outer, inner = axes[INNER], axes[REDUCED_OUTER], axes[REDUCED_INNER]

    def gathers(axis: Axis) -> bool:
        return any(strides not in ((0,), (1,)) for strides in axis.strides[first_operand:])

    terms, sweep, unrolled = outer.extent * inner.extent, None, None
    if not gathers(inner) and inner.extent >= 4 and (gathers(kept) or kept.extent < 4):
        is_fixed = kept.extent > 1 or outer.extent > 1 or inner.extent <= target.lanes(4)
        sweep = Sweep.choose(inner.extent, *_lanes([expression], inner, target), is_fixed)
        terms //= sweep.wide
    elif terms <= _MOST_UNROLLED and outer.extent > 1 and len(expression.steps) <= _CHEAP:
        unrolled = outer.extent, inner.extent
    dtype = expression.steps[-1].dtype
    in_float64 = reduction.combiner == "sum" and dtype.kind == "f" and terms > _LONGEST_FLOAT32_SUM
    first_scalar = len(epilogue.scalars)
    return ReductionKey(
        reduction.combiner,
        expression.steps,
        first_operand,
        first_scalar,
        sweep,
        unrolled,
        in_float64,
    )
