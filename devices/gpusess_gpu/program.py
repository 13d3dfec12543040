"""A compiled function, and the CUDA graphs that replay it."""

from __future__ import annotations

import contextlib
import functools
import itertools
import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import cupy
import numpy as np
from cupy.cuda import runtime

from gpusess.compiler.function import Function
from gpusess.compiler.kernel import Buffer
from gpusess.errors import CancelledError
from gpusess_gpu import forking, modules
from gpusess_gpu.arena import ADDRESS_BYTES, Arena, Slot
from gpusess_gpu.codegen.lowering import is_moving, lower
from gpusess_gpu.codegen.nests import LibraryCall
from gpusess_gpu.codegen.render import Address, render
from gpusess_gpu.codegen.schedule import accesses_of, lay_out, schedule
from gpusess_gpu.codegen.threads import THREADS
from gpusess_gpu.context import CUDA_ERRORS, copy, order, pinned_bytes
from gpusess_gpu.native import LibraryError

if TYPE_CHECKING:
    from gpusess_gpu.device import GpuDevice

_logger = logging.getLogger("gpusess")
_clock = itertools.count()

_MOST_BRANCHES = 4
_CAPTURE_ATTEMPTS = 2  # A library may need one plain run to set itself up.
_GRAPH_BYTES_PER_NODE = 8 << 10  # An allowance for what the driver holds.


class _Node(NamedTuple):
    """A launch or a library call. `enqueue` takes a stream, and the arguments with each Address
    turned into a number."""

    enqueue: Callable[[Any, Sequence[Any]], None]
    arguments: Sequence[Address | np.generic]


def _kernel_node(kernel: Any, blocks: int, arguments: Sequence[Address | np.generic]) -> _Node:
    def enqueue(stream: Any, values: Sequence[Any]) -> None:
        kernel((blocks,), (THREADS,), tuple(values), stream=stream)

    return _Node(enqueue, arguments)


def _library_node(call: LibraryCall) -> _Node:
    def enqueue(stream: Any, values: Sequence[Any]) -> None:
        call.enqueue(stream.ptr, [int(address) for address in values])

    matrices = [Address(buffer, layout.offset) for buffer, layout in (*call.operands, call.store)]
    return _Node(enqueue, [*matrices, Address(call.workspace)])


class _Code:
    """The launches of a function, and the weights that they read."""

    def __init__(self, device: GpuDevice, function: Function) -> None:
        waves = schedule(lower(function, device.libraries))
        self.arena = Arena(function, lay_out(waves))
        units = [unit for wave in waves for unit in wave]
        moving = functools.partial(is_moving, function)
        sources = [render(unit, moving) for unit in units if not isinstance(unit, LibraryCall)]
        kernels = modules.load(sources, device.context.ordinal, device.architecture)
        launches = (
            _kernel_node(kernel, source.blocks, source.arguments)
            for kernel, source in zip(kernels, sources, strict=True)
        )
        self.waves = [
            [_library_node(x) if isinstance(x, LibraryCall) else next(launches) for x in wave]
            for wave in waves
        ]
        self._weights = {
            buffer: device.constant(buffer.value)
            for wave in waves
            for buffer, _ in accesses_of(wave)
            if buffer.value is not None
        }
        graph_bytes = _GRAPH_BYTES_PER_NODE * (len(units) + 2)
        self.replay_bytes = self.arena.nbytes + self.arena.download_end + graph_bytes
        self.captures_left = _CAPTURE_ATTEMPTS

    def locate(self, address: Address, base: int) -> np.uint64:
        buffer: Buffer = address.buffer
        if buffer.kind == "constant":
            start = self._weights[buffer].data.ptr
        elif buffer.kind == "scratch":
            start = base + self.arena.scratch_start + buffer.place
        else:
            slots = self.arena.inputs if buffer.kind == "input" else self.arena.outputs
            start = base + slots[buffer.place].offset
        return np.uint64(start + address.offset * buffer.dtype.itemsize)


class _Replay:
    """An arena, its pinned image and the graph that works in them. It serves one run at a time."""

    def __init__(self, device: GpuDevice, code: _Code) -> None:
        self.code = code
        self._context = device.context
        self._enqueuing = device.enqueuing
        arena = code.arena
        self._memory = self._context.allocate(arena.nbytes)
        self._image = pinned_bytes(arena.download_end)
        self._table = self._image[: arena.table_end].view(np.uint64)
        self._inputs = [(slot, self._packed(slot)) for slot in arena.inputs]
        self._outputs = [(slot, self._packed(slot)) for slot in arena.outputs]
        self._graph: Any = None
        self._is_packed = all(slot.route == "packed" for slot in arena.inputs + arena.outputs)

    def _packed(self, slot: Slot) -> Any:
        if slot.route != "packed":
            return None
        bytes_ = self._image[slot.offset : slot.offset + slot.nbytes]
        return bytes_.view(slot.dtype).reshape(slot.shape)

    def run(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        context = self._context
        if self._is_packed and self._graph is not None and runtime.getDevice() == context.ordinal:
            # Small models live or die by this path, which sets up nothing of CuPy's.
            for (_, image), array in zip(self._inputs, arrays, strict=True):
                image[...] = array
            stream = context.stream
            self._graph.launch(stream)
            stream.synchronize()
            return tuple([image.copy() for _, image in self._outputs])
        with context.finishing() as stream:
            if self._graph is None and self.code.captures_left > 0:
                self._capture()
            held = [
                self._bring(*x, array, stream)
                for x, array in zip(self._inputs, arrays, strict=True)
            ]
            results = [self._make_room(slot) for slot, _ in self._outputs]
            if self._graph is None:
                with self._enqueuing:
                    self._enqueue([stream])
            else:
                self._graph.launch(stream)
            for (slot, _), result in zip(self._outputs, results, strict=True):
                if slot.route == "direct":
                    copy(result.ctypes.data, self._memory.ptr + slot.offset, slot.nbytes, stream)
        del held
        pairs = zip(self._outputs, results, strict=True)
        return tuple([result if image is None else image.copy() for (_, image), result in pairs])

    def _bring(self, slot: Slot, image: Any, array: Any, stream: Any) -> Any:
        """Make an input ready for the graph, and give what must live until that has run."""
        if slot.route == "packed":
            image[...] = array
            return None
        contiguous = array if array.flags.c_contiguous else array.copy("C")
        if slot.route == "direct":
            copy(self._memory.ptr + slot.offset, contiguous.ctypes.data, slot.nbytes, stream)
        else:
            self._table[slot.offset // ADDRESS_BYTES] = contiguous.data.ptr
        return contiguous

    def _make_room(self, slot: Slot) -> Any:
        if slot.route == "device":
            result = self._context.empty(slot.shape, slot.dtype)
            self._table[slot.offset // ADDRESS_BYTES] = result.data.ptr
            return result
        return np.empty(slot.shape, slot.dtype) if slot.route == "direct" else None

    def _enqueue(self, streams: Sequence[Any]) -> None:
        """The nodes of a wave go to different streams, which fork from the first and rejoin it."""
        arena, base, image = self.code.arena, self._memory.ptr, self._image.ctypes.data
        main = streams[0]
        copy(base, image, arena.upload_end, main)
        for wave in self.code.waves:
            branches = streams[1 : len(wave)]
            for branch in branches:
                order(main, before=branch)
            for node, stream in zip(wave, itertools.cycle(streams)):
                values = [
                    self.code.locate(x, base) if isinstance(x, Address) else x
                    for x in node.arguments
                ]
                node.enqueue(stream, values)
            for branch in branches:
                order(branch, before=main)
        start = arena.upload_end
        copy(image + start, base + start, arena.download_end - start, main)

    def _capture(self) -> None:
        # Streams of its own leave nothing behind if the capture fails.
        width = min(max(map(len, self.code.waves), default=1), _MOST_BRANCHES)
        streams = [cupy.cuda.Stream(non_blocking=True) for _ in range(width)]
        try:
            with self._enqueuing:
                # In the stricter modes, a garbage collection that frees memory would spoil it.
                streams[0].begin_capture(runtime.streamCaptureModeRelaxed)
                try:
                    self._enqueue(streams)
                except BaseException:
                    with contextlib.suppress(*CUDA_ERRORS):
                        streams[0].end_capture()
                    raise
                self._graph = streams[0].end_capture()
        except (*CUDA_ERRORS, LibraryError) as error:
            self.code.captures_left -= 1
            _logger.info("Running without a CUDA graph, since capturing one failed: %s", error)


class GpuProgram:
    """Concurrent runs each take a replay, so a warm run needs no lock."""

    def __init__(self, device: GpuDevice, function: Function) -> None:
        self._device = device
        with device.context.current():
            self._code: _Code | None = _Code(device, function)
        self.idle: list[_Replay] = []
        self.last_used = next(_clock)
        self.replay_bytes = self._code.replay_bytes

    def run(self, *arrays: Any) -> tuple[Any, ...]:
        forking.refuse_if_forked()
        self.last_used = next(_clock)
        try:
            replay = self.idle.pop()
        except IndexError:
            replay = self._new_replay()
        try:
            results = replay.run(arrays)
        except CUDA_ERRORS as error:
            raise self._device.context.translated(error) from error
        if self._code is not None:
            self.idle.append(replay)
        return results

    def _new_replay(self) -> _Replay:
        code = self._code
        if code is None:
            raise CancelledError.of("The session was closed during the run.")
        with self._device.context.current():
            self._device.programs.make_room(code.replay_bytes)
            return _Replay(self._device, code)

    def close(self) -> None:
        self._code = None
        self.idle.clear()


class Programs:
    """A device's programs. Their idle replays are a cache, which is kept within a budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._programs: weakref.WeakSet[GpuProgram] = weakref.WeakSet()
        self._lock = threading.Lock()

    def add(self, program: GpuProgram) -> None:
        with self._lock:
            self._programs.add(program)

    def _oldest_first(self) -> list[GpuProgram]:
        with self._lock:
            return sorted(self._programs, key=lambda program: program.last_used)

    @property
    def idle_bytes(self) -> int:
        return sum(len(program.idle) * program.replay_bytes for program in self._oldest_first())

    def make_room(self, size: int) -> None:
        excess = self.idle_bytes + size - self.budget
        for program in self._oldest_first():
            if excess > 0:
                excess -= len(program.idle) * program.replay_bytes
                program.idle.clear()

    def drop_replays(self) -> None:
        for program in self._oldest_first():
            program.idle.clear()

    def close(self) -> None:
        for program in self._oldest_first():
            program.close()
