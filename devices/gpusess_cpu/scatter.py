"""The scatter kernel: a copy of the array, then the updates one row at a time, in order."""

from __future__ import annotations

from typing import NamedTuple

from gpusess.compiler.kernel import Call, Kernel, Step
from gpusess.primitives import Value, reshape
from gpusess.primitives.indexing import SCATTER
from gpusess.primitives.reduction import COMBINING_PRIMITIVE
from gpusess_cpu import arithmetic, nest
from gpusess_cpu.ir import INT64, Builder, Reg
from gpusess_cpu.nest import Axis, Lanes, Launch, Operand, Signature
from gpusess_cpu.sweep import Sweep
from gpusess_cpu.target import Target

ROW, UPDATE, COLUMN = range(3)


def as_matrices(value: Value) -> Value | None:
    """The kernel takes rows of one axis."""
    if value.ndim == 2:
        return None
    x, indices, updates = value.inputs
    x, updates = reshape(x, (x.shape[0], -1)), reshape(updates, (indices.size, -1))
    return reshape(SCATTER(x, indices, updates, **value.params), value.shape)


class ScatterKey(NamedTuple):
    signature: Signature
    combiner: str
    sweep: Sweep

    def emit(self, b: Builder, target: Target) -> None:
        with nest.kernel_frame(b, self.signature) as frame:
            result, original, indices, updates = frame.operands
            rows, dtype = frame.extents[ROW], self.signature.operands[0][0]

            def emit_row(destination: Operand, source: Operand, combiner: str) -> None:
                def body(column: Reg | int, lanes: Lanes, _: list[Reg]) -> list[Reg]:
                    place, value = (
                        destination.at(COLUMN, column),
                        source.at(COLUMN, column).load(lanes),
                    )
                    if combiner != "replace":
                        value = arithmetic.apply(
                            COMBINING_PRIMITIVE[combiner], dtype, place.load(lanes), value
                        )
                    place.store(value, lanes)
                    return []

                self.sweep.emit(b, COLUMN, 0, frame.extents[COLUMN], [], body)

            @b.each(0, rows)
            def _copy(row: Reg) -> None:
                emit_row(result.at(ROW, row), original.at(ROW, row), "replace")

            @b.each(0, frame.extents[UPDATE])
            def _update(number: Reg) -> None:
                row = indices.at(UPDATE, number).load(Lanes.first(b, COLUMN, 1, 1)).to(INT64)
                with b.when((row >= 0) & (row < rows)):
                    emit_row(result.at(ROW, row), updates.at(UPDATE, number), self.combiner)


def launch(kernel: Kernel, target: Target) -> Launch:
    call = kernel.anchor
    assert isinstance(call, Call)
    accesses = [kernel.store, *call.operands]
    result, original, indices, updates = (access.layout for access in accesses)
    rows, columns = kernel.shape
    axes = [
        Axis((rows,), [result.strides[:1], original.strides[:1], (0,), (0,)]),
        Axis(indices.shape, [(0,), (0,), indices.strides, updates.strides[:1]]),
        Axis(
            (columns,), [result.strides[1:], original.strides[1:], (0,), updates.strides[1:]], True
        ),
    ]
    signature, words = nest.pack(axes, accesses, [])
    steps = [Step("load", kernel.store.buffer.dtype)]
    sweep = Sweep.choose(steps, columns, True, axes[COLUMN].is_strided, target)
    return Launch(ScatterKey(signature, call.params["combiner"], sweep), words, 1, 0)
