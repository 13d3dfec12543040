"""Decides whether a program's kernels work on the pinned image of its small feeds and fetches.

That is best where each byte is touched about once. Otherwise one more kernel moves them between
the image and the arena: in a graph, that costs less than a copy, which takes another engine.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpusess.compiler.kernel import Access
from gpusess_gpu.arena import Arena, Slot
from gpusess_gpu.codegen.nests import LibraryCall, Task
from gpusess_gpu.codegen.schedule import Wave

_KERNEL_COST = 32 << 10  # As the bytes that could be read from the host in the same time.


class _Use(NamedTuple):
    wave: int
    task: Task
    blocks: int
    access: Access
    slot: Slot


def _tasks(wave: Wave) -> Iterator[tuple[Task, int]]:
    for unit in wave:
        if isinstance(unit, LibraryCall):
            yield unit, 0
        else:
            yield from ((nest, chain.blocks) for chain in unit for nest in chain.nests)


def _uses(arena: Arena, waves: Sequence[Wave]) -> Iterator[_Use]:
    for number, wave in enumerate(waves):
        for task, blocks in _tasks(wave):
            for access in (task.store, *task.reads()):
                if slot := arena.slot_of(access.buffer):
                    yield _Use(number, task, blocks, access, slot)


def reads_in_place(arena: Arena, waves: Sequence[Wave]) -> bool:
    """Of the feeds and the address table."""
    cost = 0
    for wave, task, blocks, (buffer, _), slot in _uses(arena, waves):
        if slot.route == "device":  # Each block would wait for the table.
            return False
        if slot.route == "packed" and buffer.kind == "input":
            if wave or isinstance(task, LibraryCall):
                return False
            cost += min(task.size * task.count * slot.dtype.itemsize, blocks * slot.nbytes)
    # Even a few bytes are slow to come if many blocks ask for them.
    return cost <= arena.upload_end + min(arena.upload_end, _KERNEL_COST)


def writes_in_place(arena: Arena, waves: Sequence[Wave]) -> bool:
    """Of the fetches, which must be written in order and never read."""
    return all(
        access is task.store and access.layout.is_row_major and not isinstance(task, LibraryCall)
        for _, task, _, access, slot in _uses(arena, waves)
        if slot.route == "packed" and access.buffer.kind == "output"
    )
