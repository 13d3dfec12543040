"""Lays out the scratch buffers of a sequence of kernels in one block of memory."""

from __future__ import annotations

import bisect
from collections import defaultdict
from collections.abc import Sequence

from gpusess.compiler.kernel import Buffer, Kernel


def lay_out_scratch(kernels: Sequence[Kernel], alignment: int) -> int:
    """Set each scratch buffer's place, and give the block's size in bytes.

    Buffers that are never needed at the same time share memory. Taking the lowest gap that fits
    keeps reusing the memory that is most likely to be cached.
    """
    last_use: dict[Buffer, int] = {}
    for position, kernel in enumerate(kernels):
        for access in (kernel.store, *kernel.reads()):
            if access.buffer.kind == "scratch":
                last_use[access.buffer] = position
    ending: dict[int, list[Buffer]] = defaultdict(list)
    for buffer, position in last_use.items():
        ending[position].append(buffer)

    block = _Block()
    sizes = {buffer: -(-buffer.nbytes // alignment) * alignment for buffer in last_use}
    unplaced = set(last_use)
    for position, kernel in enumerate(kernels):
        buffer = kernel.store.buffer
        if buffer in unplaced:
            unplaced.remove(buffer)
            buffer.place = block.take(sizes[buffer])
        for buffer in ending[position]:
            block.give_back(buffer.place, buffer.place + sizes[buffer])
    return block.size


class _Block:
    def __init__(self) -> None:
        self.size = 0
        self._gaps: list[tuple[int, int]] = []  # Starts and ends, in order and never touching.

    def take(self, size: int) -> int:
        for index, (start, end) in enumerate(self._gaps):
            if end - start >= size or end == self.size:
                self._gaps[index : index + 1] = [(start + size, end)] if start + size < end else []
                self.size = max(self.size, start + size)
                return start
        self.size += size
        return self.size - size

    def give_back(self, start: int, end: int) -> None:
        first = last = bisect.bisect(self._gaps, (start, end))
        if last < len(self._gaps) and self._gaps[last][0] == end:
            end = self._gaps[last][1]
            last += 1
        if first and self._gaps[first - 1][1] == start:
            first -= 1
            start = self._gaps[first][0]
        self._gaps[first:last] = [(start, end)]
