"""Runs a function's code as a CUDA graph."""

from __future__ import annotations

import contextlib
import itertools
import logging
import threading
from collections.abc import Sequence
from typing import Any

import cupy
import numpy as np
from cupy.cuda import runtime

from gpusess_gpu.arena import ADDRESS_BYTES, Slot
from gpusess_gpu.code import Code, Memory
from gpusess_gpu.context import CUDA_ERRORS, Context, copy, order, pinned_bytes
from gpusess_gpu.native import LibraryError

_logger = logging.getLogger("gpusess")

_MOST_BRANCHES = 4


class Replay:
    """An arena, its pinned image and the graph that works in them. It serves one run at a time.

    `enqueuing` is held while the code's library calls are made.
    """

    def __init__(self, code: Code, context: Context, enqueuing: threading.Lock) -> None:
        self.code = code
        self._context = context
        self._enqueuing = enqueuing
        arena = code.arena
        self._memory = context.allocate(arena.nbytes)
        self._image = pinned_bytes(arena.download_end)
        self._addresses = Memory(self._memory.ptr, self._image.ctypes.data)
        self._table = self._image[: arena.table_end].view(np.uint64)
        self._inputs = [self._packed(slot) for slot in arena.inputs]
        self._outputs = [self._packed(slot) for slot in arena.outputs]
        self._is_packed = all(slot.route == "packed" for slot in arena.inputs + arena.outputs)
        self._graph: Any = None

    def _packed(self, slot: Slot) -> Any:
        """The slot's array in the pinned image, if it has one."""
        if slot.route != "packed":
            return None
        packed = self._image[slot.offset : slot.offset + slot.nbytes]
        return packed.view(slot.dtype).reshape(slot.shape)

    def run(self, arrays: Sequence[Any]) -> tuple[Any, ...]:
        """For a small model this is most of a call's time, so it sets up nothing of CuPy's."""
        if runtime.getDevice() != self._context.ordinal:
            with self._context.selected():
                return self.run(arrays)
        stream = self._context.stream
        if not self._is_packed:
            return self._run_with_arrays_in_place(arrays, stream)
        for image, array in zip(self._inputs, arrays, strict=True):
            image[...] = array
        try:
            self._launch(stream)
        finally:
            stream.synchronize()
        return tuple([image.copy() for image in self._outputs])

    def profile(self, arrays: Sequence[Any]) -> list[float]:
        """The seconds of each node, launched on its own, which adds the cost of a launch."""
        with self._context.finishing() as stream:
            arrays = [self._context.contiguous(array) for array in arrays]
            _outputs = self.run(arrays)  # The arena and its table now hold all that the nodes need.
            marks = [stream.record(cupy.cuda.Event())]
            with self._enqueuing:
                for node in itertools.chain.from_iterable(self.code.waves):
                    self.code.enqueue(node, self._addresses, stream)
                    marks.append(stream.record(cupy.cuda.Event()))
        return [cupy.cuda.get_elapsed_time(*ends) / 1000 for ends in itertools.pairwise(marks)]

    def _run_with_arrays_in_place(self, arrays: Sequence[Any], stream: Any) -> tuple[Any, ...]:
        arena, base = self.code.arena, self._memory.ptr
        self._context.follow_caller()
        in_use = []
        try:
            for slot, image, array in zip(arena.inputs, self._inputs, arrays, strict=True):
                if image is None:
                    in_use.append(self._bring(slot, array, stream))
                else:
                    image[...] = array
            results = [self._make_room(slot) for slot in arena.outputs]
            self._launch(stream)
            for slot, result in zip(arena.outputs, results, strict=True):
                if slot.route == "direct":
                    copy(result.ctypes.data, base + slot.offset, slot.nbytes, stream)
        finally:
            stream.synchronize()
        pairs = zip(self._outputs, results, strict=True)
        return tuple([result if image is None else image.copy() for image, result in pairs])

    def _bring(self, slot: Slot, array: Any, stream: Any) -> Any:
        """Make an input ready for the graph, and give the array that must live until it has run."""
        array = self._context.contiguous(array)
        if slot.route == "direct":
            copy(self._memory.ptr + slot.offset, array.ctypes.data, slot.nbytes, stream)
        else:
            self._table[slot.offset // ADDRESS_BYTES] = array.data.ptr
        return array

    def _make_room(self, slot: Slot) -> Any:
        if slot.route == "device":
            result = self._context.empty(slot.shape, slot.dtype)
            self._table[slot.offset // ADDRESS_BYTES] = result.data.ptr
            return result
        return np.empty(slot.shape, slot.dtype) if slot.route == "direct" else None

    def _launch(self, stream: Any) -> None:
        if self._graph is None and self.code.captures_left > 0:
            self._capture()
        if self._graph is not None:
            self._graph.launch(stream)
        else:
            with self._enqueuing:
                self._enqueue([stream])

    def _enqueue(self, streams: Sequence[Any]) -> None:
        """The nodes of a wave go to different streams, which fork from the first and rejoin it."""
        code, main = self.code, streams[0]
        for wave in code.waves:
            branches = streams[1 : len(wave)]
            for branch in branches:
                order(main, before=branch)
            for node, stream in zip(wave, itertools.cycle(streams)):
                code.enqueue(node, self._addresses, stream)
            for branch in branches:
                order(branch, before=main)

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
