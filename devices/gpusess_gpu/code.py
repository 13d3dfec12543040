"""A function as launches and library calls, apart from the memory of any one run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpusess.compiler.function import Function
from gpusess.compiler.kernel import Buffer
from gpusess_gpu import launching, modules, transfers
from gpusess_gpu.arena import Arena
from gpusess_gpu.codegen.lowering import is_moving, lower
from gpusess_gpu.codegen.nests import LibraryCall, Nest, loading, scratch
from gpusess_gpu.codegen.render import render
from gpusess_gpu.codegen.schedule import Chain, Launch, accesses_of, lay_out, nests_of, schedule
from gpusess_gpu.codegen.tiles import has_long_blocks
from gpusess_gpu.codegen.writer import Address, Source

if TYPE_CHECKING:
    from gpusess_gpu.device import GpuDevice

_CAPTURE_ATTEMPTS = 2  # A library may need one plain run to set itself up.
_GRAPH_BYTES_PER_NODE = 8 << 10  # An allowance for what the driver holds.

type Unit = Launch | LibraryCall


class Memory(NamedTuple):
    """The addresses of a replay's arena and of its pinned image."""

    arena: int
    image: int


class _Node(NamedTuple):
    """A launch or a library call. `enqueue` takes a stream, and the arguments with each Address
    turned into a number."""

    enqueue: Callable[[Any, Sequence[Any]], None]
    arguments: Sequence[Address | np.generic]


def _kernel_node(kernel: Any, source: Source, overlaps: bool) -> _Node:
    def enqueue(stream: Any, values: Sequence[Any]) -> None:
        launching.launch(kernel, source.blocks, values, stream, overlaps)

    return _Node(enqueue, source.arguments)


def _library_node(call: LibraryCall) -> _Node:
    def enqueue(stream: Any, values: Sequence[Any]) -> None:
        call.enqueue(stream, [int(address) for address in values])

    matrices = [Address(buffer, layout.offset) for buffer, layout in (*call.operands, call.store)]
    return _Node(enqueue, [*matrices, Address(call.workspace)])


def _may_start_early(unit: Unit) -> bool:
    """Blocks that start early go wherever there is room, and not evenly over the device. For long
    ones that costs more than the launch."""
    return not isinstance(unit, LibraryCall) and not any(map(has_long_blocks, nests_of(unit)))


class Code:
    """The launches of a function, and the weights that they read."""

    def __init__(self, device: GpuDevice, function: Function) -> None:
        self._function = function
        self._served = lower(function, device.libraries)
        waves = schedule(self._served)
        self.arena = arena = Arena(function, lay_out(waves))
        self._weights = {
            buffer: device.constant(buffer.value)
            for wave in waves
            for buffer, _ in accesses_of(wave)
            if buffer.value is not None
        }
        self._transferred: dict[Buffer, tuple[bool, int]] = {}  # Whether in the image, and where.
        self._reads_in_place = transfers.reads_in_place(arena, waves)
        self._writes_in_place = transfers.writes_in_place(arena, waves)
        if not self._reads_in_place:
            waves = self._transfer(0, arena.upload_end, to_image=False) + waves
        if not self._writes_in_place:
            waves = waves + self._transfer(arena.upload_end, arena.download_end, to_image=True)
        self._units = [unit for wave in waves for unit in wave]
        self.waves = list(self._nodes(device, waves))
        graph_bytes = _GRAPH_BYTES_PER_NODE * len(self._units)
        self.replay_bytes = arena.nbytes + arena.download_end + graph_bytes
        self.captures_left = _CAPTURE_ATTEMPTS

    def _transfer(self, start: int, end: int, to_image: bool) -> list[list[Unit]]:
        word = np.dtype(np.uint32)
        source, target = (scratch(((end - start) // word.itemsize,), word) for _ in range(2))
        self._transferred[source.buffer] = not to_image, start
        self._transferred[target.buffer] = to_image, start
        nest = Nest(source.layout.shape, loading(source), target)
        return [[[Chain([nest], nest.size)]]] if end > start else []

    def _nodes(self, device: GpuDevice, waves: Sequence[Sequence[Unit]]) -> Iterator[list[_Node]]:
        moving = functools.partial(is_moving, self._function)
        sources = [render(x, moving) for x in self._units if not isinstance(x, LibraryCall)]
        kernels = modules.load(sources, device.context.ordinal, device.architecture)
        launches = zip(kernels, sources, strict=True)
        can_overlap = launching.can_overlap(device.architecture)
        follows_a_kernel = False
        for wave in waves:
            is_one_kernel = len(wave) == 1 and not isinstance(wave[0], LibraryCall)
            overlaps = (
                can_overlap and follows_a_kernel and is_one_kernel and _may_start_early(wave[0])
            )
            yield [
                _library_node(unit)
                if isinstance(unit, LibraryCall)
                else _kernel_node(*next(launches), overlaps)
                for unit in wave
            ]
            follows_a_kernel = is_one_kernel

    def labels(self) -> Iterator[tuple[str, str]]:
        """For each node in order, the graph's node that it mainly serves, and what it does."""
        origins = self._function.all_origins()
        for unit in self._units:
            tasks = [unit] if isinstance(unit, LibraryCall) else nests_of(unit)
            kernels = [self._served[task] for task in tasks if task in self._served]
            if not kernels:
                yield "", "move feeds or fetches"
                continue
            main = next((kernel for kernel in kernels if kernel.anchor), kernels[0]).value
            descriptions = dict.fromkeys(kernel.describe() for kernel in kernels)
            yield origins.get(main, "") if main is not None else "", "; ".join(descriptions)

    def enqueue(self, node: _Node, memory: Memory, stream: Any) -> None:
        values = [self._locate(x, memory) if type(x) is Address else x for x in node.arguments]
        node.enqueue(stream, values)

    def _locate(self, address: Address, memory: Memory) -> np.uint64:
        buffer: Buffer = address.buffer
        if buffer.kind == "constant":
            start: int = self._weights[buffer].data.ptr
        else:
            is_in_image, offset = self._transferred.get(buffer) or self._place(buffer)
            start = (memory.image if is_in_image else memory.arena) + offset
        return np.uint64(start + address.offset * buffer.dtype.itemsize)

    def _place(self, buffer: Buffer) -> tuple[bool, int]:
        slot = self.arena.slot_of(buffer)
        if slot is None:
            return False, self.arena.scratch_start + buffer.place
        is_uploaded = slot.route == "device" or buffer.kind == "input"
        is_in_place = self._reads_in_place if is_uploaded else self._writes_in_place
        return is_in_place and slot.route != "direct", slot.offset
