"""The reduction inside a loop kernel.

Each lane reduces for a result of its own, unless the reduced elements are the contiguous ones: then
the lanes share them, one result at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpusess.compiler.kernel import Reduction, Step
from gpusess.primitives import Combiner, identity_of
from gpusess.primitives.reduction import COMBINING_PRIMITIVE
from gpusess_cpu import arithmetic, nest
from gpusess_cpu.ir import FLOAT64, Builder, Reg, Type
from gpusess_cpu.nest import Axis, Lanes, Operand, Source
from gpusess_cpu.sweep import Sweep
from gpusess_cpu.target import Target

REDUCED_OUTER, REDUCED_INNER = 3, 4  # After the three axes of the kernel's own shape.

_MOST_UNROLLED = 25  # Terms of a window; enough for 5 x 5.
_LONGEST_UNROLLED = 6  # Steps of the expression.
_LONGEST_FLOAT32_SUM = 4096  # Terms in one lane, past which rounding errors would show.


class ReductionKey(NamedTuple):
    combiner: Combiner
    steps: tuple[Step, ...]
    sweep: Sweep | None  # If the lanes share the reduced axis.
    unrolled: tuple[int, int] | None
    in_float64: bool

    @staticmethod
    def choose(
        reduction: Reduction, kept: Axis, outer: Axis, inner: Axis, target: Target
    ) -> ReductionKey:
        """The axes are the result's last and the two reduced ones, for the reduction's loads."""
        steps, terms = reduction.expression.steps, outer.extent * inner.extent
        sweep = unrolled = None
        is_fixed = kept.extent > 1 or outer.extent > 1  # Otherwise the extent may be a batch size.
        is_long = inner.extent >= 4 or not is_fixed
        if not inner.is_strided and is_long and (kept.is_strided or kept.extent < 4):
            sweep = Sweep.choose(steps, inner.extent, is_fixed, False, target)
            terms //= sweep.wide
        elif terms <= _MOST_UNROLLED and outer.extent > 1 and len(steps) <= _LONGEST_UNROLLED:
            unrolled = outer.extent, inner.extent
        is_float_sum = reduction.combiner == "sum" and steps[-1].dtype.kind == "f"
        in_float64 = is_float_sum and terms > _LONGEST_FLOAT32_SUM
        return ReductionKey(reduction.combiner, steps, sweep, unrolled, in_float64)


class Reducer:
    def __init__(
        self, b: Builder, key: ReductionKey, extents: list[Reg], scalars: list[Reg]
    ) -> None:
        self.b, self.key, self.extents, self.scalars = b, key, extents, scalars
        self.last = key.steps[-1]
        self.result_type = Type.of(self.last.dtype)
        self.total_type = FLOAT64 if key.in_float64 else self.result_type

    def results(self, loads: Sequence[Source], lanes: Lanes) -> Reg:
        """A vector of results, from the loads' positions on."""
        b = self.b
        if self.key.sweep is None:
            return self._totals(loads, lanes)[0].to(self.result_type)
        # Collected first, so that the epilogue can work on whole vectors.
        collected = Operand.on_stack(b, self.result_type, lanes)

        @b.each(0, lanes.active)
        def _(lane: Reg) -> None:
            totals = self._totals(nest.advance(loads, lanes.axis, lane), lanes)
            result = self._across_lanes(totals).to(self.result_type)
            collected.at(lanes.axis, lane).store(result, Lanes.first(b, lanes.axis, 1, 1))

        return collected.load(lanes)

    def _combine(self, x: Reg, y: Reg) -> Reg:
        return arithmetic.apply(COMBINING_PRIMITIVE[self.key.combiner], self.last.dtype, x, y)

    def _accumulate(self, loads: Sequence[Source], lanes: Lanes, total: Reg) -> Reg:
        b, key = self.b, self.key
        values = nest.evaluate(b, key.steps, loads, self.scalars, lanes)
        if key.combiner == "sum" and self.last.op == "multiply" and total.type.kind == "f":
            x, y = (values[number].to(total.type) for number in self.last.args)
            updated = b.multiply_add(x, y, total)
        elif key.combiner == "max" and _is_never_nan(key.steps):
            updated = b.greater(values[-1], total)
        else:
            # In this order, the test for NaN in max and min does not wait for the total.
            updated = self._combine(values[-1].to(total.type), total)
        return b.select(lanes.mask, updated, total) if key.sweep and lanes.mask else updated

    def _totals(self, loads: Sequence[Source], kept: Lanes) -> list[Reg]:
        b, key = self.b, self.key

        def over_inner(outer: Reg | int, totals: list[Reg]) -> list[Reg]:
            row, extent = nest.advance(loads, REDUCED_OUTER, outer), self.extents[REDUCED_INNER]

            def body(index: Reg | int, lanes: Lanes, carried: list[Reg]) -> list[Reg]:
                return [
                    self._accumulate(nest.advance(row, REDUCED_INNER, index), lanes, carried[0])
                ]

            if key.sweep:
                return key.sweep.emit(b, REDUCED_INNER, 0, extent, totals, body)
            if key.unrolled is None:
                return b.fold(0, extent, 1, totals, lambda i, carried: body(i, kept, carried))
            for index in range(key.unrolled[1]):
                totals = body(index, kept, totals)
            return totals

        identity = identity_of(key.combiner, self.last.dtype).item()
        widths = key.sweep.widths if key.sweep else [kept.width]
        totals = [b.constant(self.total_type.times(width), identity) for width in widths]
        if key.unrolled is None:
            return b.fold(0, self.extents[REDUCED_OUTER], 1, totals, over_inner)
        for outer in range(key.unrolled[0]):
            totals = over_inner(outer, totals)
        return totals

    def _across_lanes(self, vectors: Sequence[Reg]) -> Reg:
        width = math.gcd(*(vector.type.lanes for vector in vectors))
        width &= -width  # Its greatest power of two.
        total, *parts = [x.lanes(i, width) for x in vectors for i in range(0, x.type.lanes, width)]
        for part in parts:
            total = self._combine(total, part)
        while total.type.lanes > 1:
            half = total.type.lanes // 2
            total = self._combine(total.lanes(0, half), total.lanes(half, half))
        return total


def _is_never_nan(steps: Sequence[Step]) -> bool:
    """Whether the result is `x if number < x else number`, as in max pooling."""
    if steps[-1].op != "select":
        return False
    condition, x, number = steps[-1].args
    return (
        steps[condition].op == "less"
        and steps[condition].args == (number, x)
        and steps[number].op == "scalar"
    )
