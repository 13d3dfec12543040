"""Covers an axis with vectors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from gpusess.compiler.kernel import Step
from gpusess_cpu import nest
from gpusess_cpu.ir import Builder, Reg
from gpusess_cpu.nest import Lanes
from gpusess_cpu.target import Target

_CHEAP = 6  # Instructions, up to which scalar code beats gathering lanes.


class Sweep(NamedTuple):
    """`wide` lanes at a time while they fit, then `narrow` ones under a mask.

    A short axis has its extent compiled in, and is one vector.
    """

    wide: int
    narrow: int
    extent: int | None = None

    @staticmethod
    def choose(
        steps: Sequence[Step],
        extent: int,
        is_fixed: bool,
        is_strided: bool,
        target: Target,
        most_vectors: int = 4,
    ) -> Sweep:
        """`is_fixed` says that the extent is no batch size, so that the key may depend on it.

        Several registers are worked on at once, to hide the latency of long expressions.
        """
        if is_strided and nest.instruction_count(steps) <= _CHEAP:
            return Sweep(1, 0)
        lanes = target.lanes(max([4] + [x.dtype.itemsize for x in steps if x.op == "load"]))
        wide = lanes * min(most_vectors, 1 if is_strided else target.registers // 8)
        if is_fixed and extent <= wide:
            whole_vectors = -(-extent // lanes) * lanes
            return Sweep(
                whole_vectors if extent > lanes else 1 << (extent - 1).bit_length(), 0, extent
            )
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
            return body(0, Lanes.first(b, axis, wide, self.extent), list(initial))

        def whole(index: Reg, carried: list[Reg]) -> list[Reg]:
            return body(index, Lanes.first(b, axis, wide, wide), carried)

        def masked(index: Reg, carried: list[Reg]) -> list[Reg]:
            return body(index, Lanes.first(b, axis, narrow, stop - index), carried)

        if not narrow:
            return b.fold(start, stop, wide, initial, whole)
        middle = stop - ((stop - start) & (wide - 1))
        return b.fold(start, middle, wide, initial[:1], whole) + b.fold(
            middle, stop, narrow, initial[1:], masked
        )
