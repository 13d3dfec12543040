"""The register-blocked kernel behind every matrix product and convolution.

The right operand comes in panels a few vectors wide, packed once if it is a constant. The left one
is read where it lies, a scalar at a time, so a convolution's windows need no copy. A tile of rows
by one panel is summed in registers, and goes through the epilogue on its way to memory.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from gpusess import primitives as p
from gpusess.compiler.kernel import Call, Kernel, Step
from gpusess.primitives import Dtype, Primitive, Shape, Value
from gpusess.primitives.movement import MATERIALIZE, VIEW
from gpusess_cpu import nest
from gpusess_cpu.ir import BYTE, Builder, Reg
from gpusess_cpu.nest import Axis, Held, Lanes, Launch, Operand, Signature, Source
from gpusess_cpu.pool import usable_cpus
from gpusess_cpu.target import Target

BATCH, ROW, PANEL, COLUMN, OUTER_DEPTH, INNER_DEPTH = range(6)

_LEFT_BLOCK_BYTES = 512 << 10  # Of the left operand, to stay in cache while all panels pass by.
_PREFETCHED_BYTES = 96 << 10  # Weights past this size are likely to come from far memory.
_LONGEST_DIRECT_EPILOGUE = 12
_TASKS_PER_CPU = 4  # With more, each reads the weights for too few rows.
_HALVED_TILES = 16
_CHAINS = 8  # Independent sums that it takes to keep the multipliers busy.


def _infer(a: Value, panels: Value, *, batch: int, depth: int, columns: int) -> tuple[Shape, Dtype]:
    return (*a.shape[: a.ndim - depth], columns), a.dtype


# `contract`, with the right operand's last axis padded and split into [panels, width].
PANEL_PRODUCT = Primitive("panel_product", _infer)


def tile_rows(vectors: int, target: Target) -> int:
    """As many as leave registers for a row of the panel, and for a pointer to each of them."""
    return min((target.registers - vectors - 1) // vectors, 8)


def _costs(columns: int, lanes: int, target: Target) -> dict[int, float]:
    """For each number of vectors in a panel, the multiplications that a row takes at each depth,
    counting padding, and loads that narrow tiles cannot hide."""
    has_many = target.registers >= 32
    overheads = {4: 1.0, 3: 1.01, 2: 1.08, 1: 1.3} if has_many else {3: 1.02, 2: 1.0, 1: 1.3}
    return {n: math.ceil(columns / (n * lanes)) * n * overhead for n, overhead in overheads.items()}


def panel_cost(columns: int, dtype: Dtype, target: Target) -> float:
    return min(_costs(columns, target.lanes(dtype.itemsize), target).values())


def panel_width(columns: int, dtype: Dtype, target: Target) -> int:
    lanes = target.lanes(dtype.itemsize)
    if columns < lanes:
        return max(1 << (columns - 1).bit_length(), 16 // dtype.itemsize)
    costs = _costs(columns, lanes, target)
    return lanes * min(costs, key=costs.__getitem__)


def with_panels(a: Value, b: Value, batch: int, depth: int, target: Target) -> Value:
    columns = b.shape[-1]
    width = panel_width(columns, b.dtype, target)
    panels = p.pad(b, [(0, 0)] * (b.ndim - 1) + [(0, -columns % width)])
    panels = p.reshape(panels, (*b.shape[:-1], -1, width))
    is_strided = panels.primitive is VIEW and panels.params["layout"].strides[-1] != 1
    rows = math.prod(a.shape[batch : a.ndim - depth])
    # Packing on every run pays only if enough tiles then read the panel.
    if b.is_constant or is_strided or (rows > 32 and columns > width):
        panels = p.move_axis(MATERIALIZE(p.move_axis(panels, -2, batch)), batch, -2)
    return PANEL_PRODUCT(a, panels, batch=batch, depth=depth, columns=columns)


class MatmulKey(NamedTuple):
    signature: Signature
    steps: tuple[Step, ...]
    width: int
    is_ragged: bool  # Whether the last panel has columns of padding.
    prefetches: bool
    is_tall: bool  # Whether there is a whole tile of rows at any batch size.
    shared_by_rows: tuple[int, ...]  # The epilogue's loads that are the same for every row.

    def emit(self, b: Builder, target: Target) -> None:
        with nest.kernel_frame(b, self.signature) as frame:
            _Emitter(b, self, frame, target).emit_tasks()


class _Emitter:
    """A task is a block of rows by one panel."""

    def __init__(self, b: Builder, key: MatmulKey, frame: nest.Frame, target: Target) -> None:
        self.b, self.key, self.frame = b, key, frame
        self.element = frame.operands[-1].type
        lanes = min(key.width, target.lanes(self.element.bits // 8))
        self.vector, self.vectors = self.element.times(lanes), key.width // lanes
        self.rows = tile_rows(self.vectors, target)
        self.tile = b.stack(self.element, self.rows * key.width)
        self.block_rows, self.blocks, self.prefetch_step = (
            b.word(frame.extra, i) for i in range(3)
        )

    def emit_tasks(self) -> None:
        b, frame, extents = self.b, self.frame, self.frame.extents

        @b.each(frame.first_task, frame.end_task)
        def _(task: Reg) -> None:
            panel, rest = task % extents[PANEL], task / extents[PANEL]
            first_row = rest % self.blocks * self.block_rows
            operands = nest.advance(frame.operands, BATCH, rest / self.blocks)
            *epilogue, left, right = operands
            column = panel * self.key.width
            remaining = extents[COLUMN] - column if self.key.is_ragged else self.key.width
            self._emit_block(
                left,
                right.at(PANEL, panel),
                nest.advance(epilogue, COLUMN, column),
                first_row,
                b.lesser(first_row + self.block_rows, extents[ROW]),
                Lanes.first(b, COLUMN, self.key.width, remaining),
            )

    def _emit_block(
        self,
        left: Operand,
        right: Operand,
        epilogue: list[Operand],
        first: Reg,
        end: Reg,
        lanes: Lanes,
    ) -> None:
        b, depth = self.b, self.frame.extents[OUTER_DEPTH] * self.frame.extents[INNER_DEPTH]
        next_panel = right.at(PANEL, 1).address
        # A short epilogue is worth a copy for each row of a tile, straight from the registers.
        is_direct = nest.instruction_count(self.key.steps) <= _LONGEST_DIRECT_EPILOGUE

        @b.each(first, end, self.rows)
        def _(row: Reg) -> None:
            count = b.lesser(end - row, self.rows)
            is_full = count > self.rows // 3
            with b.when(is_full):
                if self.key.is_tall and is_direct:  # The last tile moves back to fit.
                    top = b.lesser(row, end - self.rows)
                    rows = [top + i for i in range(self.rows)]
                else:  # Rows past the end repeat the last, which takes more instructions.
                    rows = [b.lesser(row + i, end - 1) for i in range(self.rows)]
                passed = (row - first) / self.rows * depth
                ahead = next_panel.advanced(BYTE, passed * self.prefetch_step)
                sums = self._sum_tile([left.at(ROW, i) for i in rows], right, ahead)
                if is_direct:
                    self._finish_tile(epilogue, rows, sums, lanes)
                else:
                    self._spill(sums, 0)
            with b.when(~is_full):

                @b.each(0, count)
                def _(i: Reg) -> None:
                    self._spill(self._sum_row(left.at(ROW, row + i), right), i * self.key.width)

            @b.each(0, b.select(is_full, 0, count) if is_direct else count)
            def _(i: Reg) -> None:
                spilled = self.tile.advanced(self.element, i * self.key.width)
                sums = b.load(self.element.times(lanes.width), spilled)
                self._finish_row(epilogue[0], epilogue[1:], row + i, sums, lanes)

    def _finish_row(
        self, store: Operand, loads: Sequence[Source], row: Reg, sums: Reg, lanes: Lanes
    ) -> None:
        loads = nest.advance(loads, ROW, row)
        values = nest.evaluate(self.b, self.key.steps, loads, self.frame.scalars, lanes, sums)
        store.at(ROW, row).store(values[-1], lanes)

    def _finish_tile(
        self, epilogue: list[Operand], rows: list[Reg], sums: list[Reg], lanes: Lanes
    ) -> None:
        """One vector of columns at a time, so that what the rows share is loaded once."""
        width = self.vector.lanes
        for number in range(self.vectors):
            part = Lanes.first(self.b, COLUMN, width, lanes.active - number * width)
            store, *operands = nest.advance(epilogue, COLUMN, number * width)
            shared = self.key.shared_by_rows
            loads = [Held(x.load(part)) if i in shared else x for i, x in enumerate(operands)]
            for row, total in zip(rows, sums[number :: self.vectors], strict=True):
                self._finish_row(store, loads, row, total, part)

    def _spill(self, sums: list[Reg], start: Reg | int) -> None:
        destination = self.tile.advanced(self.element, start)
        for number, total in enumerate(sums):
            self.b.store(total, destination.advanced(self.element, number * self.vector.lanes))

    def _add_products(
        self, lefts: list[Operand], right: Operand, k: Reg, sums: list[Reg]
    ) -> list[Reg]:
        """One step along the depth: each row's scalar times the panel's vectors."""
        b, right = self.b, right.at(INNER_DEPTH, k)
        weights = [
            b.load(self.vector, right.moved(i * self.vector.lanes).address)
            for i in range(self.vectors)
        ]
        totals, result = iter(sums), []
        for left in lefts:
            scalar = b.load(self.element, left.at(INNER_DEPTH, k).address).splat(self.vector.lanes)
            result += [b.multiply_add(scalar, weight, next(totals)) for weight in weights]
        return result

    def _zeros(self, rows: int) -> list[Reg]:
        return [self.b.constant(self.vector, 0)] * (rows * self.vectors)

    def _sum_tile(self, lefts: list[Operand], right: Operand, ahead: Reg) -> list[Reg]:
        b, extents = self.b, self.frame.extents

        def over_inner(outer: Reg, sums: list[Reg]) -> list[Reg]:
            *rows, panel = nest.advance([*lefts, right], OUTER_DEPTH, outer)
            stretch = ahead.advanced(BYTE, outer * extents[INNER_DEPTH] * self.prefetch_step)

            def step(k: Reg, sums: list[Reg]) -> list[Reg]:
                if self.key.prefetches:
                    b.prefetch(stretch.advanced(BYTE, k * self.prefetch_step))
                return self._add_products(rows, panel, k, sums)

            return b.fold(0, extents[INNER_DEPTH], 1, sums, step)

        return b.fold(0, extents[OUTER_DEPTH], 1, self._zeros(len(lefts)), over_inner)

    def _sum_row(self, left: Operand, right: Operand) -> list[Reg]:
        """One row has too few sums to hide their latency, so the depth is dealt out among more."""
        b, extents, vectors = self.b, self.frame.extents, self.vectors
        ways = 1 << (_CHAINS // vectors - 1).bit_length()
        dealt = extents[INNER_DEPTH] & -ways

        def over_inner(outer: Reg, sums: list[Reg]) -> list[Reg]:
            row, panel = nest.advance([left, right], OUTER_DEPTH, outer)

            def step(k: Reg, sums: list[Reg]) -> list[Reg]:
                shares = [sums[i : i + vectors] for i in range(0, len(sums), vectors)]
                return [
                    x
                    for i, share in enumerate(shares)
                    for x in self._add_products([row], panel, k + i, share)
                ]

            sums = b.fold(0, dealt, ways, sums, step)
            return b.fold(dealt, extents[INNER_DEPTH], 1, sums[:vectors], step) + sums[vectors:]

        sums = b.fold(0, extents[OUTER_DEPTH], 1, self._zeros(ways), over_inner)
        while len(sums) > vectors:
            half = len(sums) // 2
            sums = [x + y for x, y in zip(sums[:half], sums[half:], strict=True)]
        return sums


def launch(kernel: Kernel, target: Target) -> Launch:
    call, expression, shape = kernel.anchor, kernel.expression, kernel.shape
    assert isinstance(call, Call)
    (left, right), batch, rank = call.operands, call.params["batch"], len(shape)
    epilogue = [kernel.store, *expression.loads]
    *_, panels, width = right.layout.shape
    depth_shape = right.layout.shape[batch:-2]

    def axis(
        extents: Shape, of_epilogue: slice | None, of_left: slice | None, of_right: slice | None
    ) -> Axis:
        parts = [of_epilogue] * len(epilogue) + [of_left, of_right]
        operands = zip([*epilogue, left, right], parts, strict=True)
        return Axis(
            extents,
            [x.layout.strides[part] if part else (0,) * len(extents) for x, part in operands],
        )

    batches, rows = slice(0, batch), slice(batch, rank - 1)
    columns = axis(shape[-1:], slice(rank - 1, rank), None, None)._replace(specialised=True)
    axes = [
        axis(shape[batches], batches, batches, batches),
        axis(shape[rows], rows, rows, None),
        axis((panels,), None, None, slice(-2, -1)),
        columns,
        *axis(depth_shape, None, slice(rank - 1, None), slice(batch, -2)).split_last(),
    ]
    signature, words = nest.pack(axes, [*epilogue, left, right], expression.scalars)

    itemsize, depth = right.buffer.dtype.itemsize, math.prod(depth_shape)
    rows_per_tile = tile_rows(max(width // target.lanes(itemsize), 1), target)
    tiles = math.ceil(axes[ROW].extent / rows_per_tile)
    # Windows overlap, so a row brings in no more than its share of the buffer.
    row_bytes = min(depth * itemsize, left.buffer.nbytes / axes[ROW].extent)
    blocks = math.ceil(row_bytes * axes[ROW].extent / _LEFT_BLOCK_BYTES)
    blocks = min(blocks, math.ceil(tiles / 16))  # Each block reads all the weights again.
    blocks = max(
        blocks,
        min(math.ceil(_TASKS_PER_CPU * usable_cpus() / (panels * axes[BATCH].extent)), tiles // 4),
        1,
    )
    if tiles >= _HALVED_TILES and axes[BATCH].extent == 1:
        blocks += blocks % 2  # Threads that split the rows find their inputs in their own caches.
    block_tiles = math.ceil(tiles / blocks)
    blocks = math.ceil(tiles / block_tiles)
    prefetches = right.buffer.kind == "constant" and right.buffer.nbytes > _PREFETCHED_BYTES
    prefetch_step = min(64, math.ceil(width * itemsize / block_tiles))
    words += [block_tiles * rows_per_tile, blocks, prefetch_step]

    shared = tuple(
        number
        for number, (buffer, layout) in enumerate(expression.loads)
        if buffer.kind == "constant"
        and not any(layout.strides[rows])
        and not nest.has_gather(expression.steps)
    )
    is_ragged, is_tall = shape[-1] % width != 0, math.prod(shape[rows][1:]) >= rows_per_tile
    key = MatmulKey(signature, expression.steps, width, is_ragged, prefetches, is_tall, shared)
    vectors = (
        axes[BATCH].extent
        * (axes[ROW].extent + 2)
        * panels
        * max(width * itemsize / target.vector_bytes, 1)
    )
    work = vectors * (depth + nest.instruction_count(expression.steps) + 2)
    return Launch(key, words, axes[BATCH].extent * blocks * panels, work / 7)
