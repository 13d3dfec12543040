"""A session's hold on one GPU: its streams and its memory."""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from cupy.cuda import driver, runtime

from gpusess.errors import InternalError, ResourceExhaustedError
from gpusess.primitives import Array, Dtype, Shape
from gpusess_gpu import forking
from gpusess_gpu.codegen.packs import PACK_BYTES

CUDA_ERRORS = (runtime.CUDARuntimeError, driver.CUDADriverError)
_OUT_OF_MEMORY = 2  # In both the runtime's and the driver's numbering.


class Context:
    """Each thread has a stream of its own, and whatever it starts there has finished by the time
    that it leaves the back end. So arrays pass between threads and devices with no further care.
    """

    def __init__(self, ordinal: int, limit: int) -> None:
        self.ordinal = ordinal
        self.limit = limit
        self.peak_bytes = 0
        self.free_caches: Callable[[], None] = lambda: None  # Called when memory runs out.
        self._pool = cupy.cuda.MemoryPool(self._reserve)
        self._thread = _ThreadState()
        self._spare_streams: list[Any] = []
        self._is_started = False
        forking.keep_in_children(self)

    @property
    def stream(self) -> Any:
        """The calling thread's. The device must be current."""
        lease = self._thread.lease
        if lease is None:
            self._is_started = True
            lease = self._thread.lease = _StreamLease(self._spare_streams)
        return lease.stream

    def follow_caller(self) -> None:
        """Make the thread's stream wait for CuPy's current one, whose work may be filling a feed,
        or still reading an earlier result whose memory is about to be used again."""
        ours, theirs = self.stream, cupy.cuda.get_current_stream(self.ordinal)
        if theirs is not ours and not theirs.done:
            assert self._thread.lease
            order(theirs, before=ours, event=self._thread.lease.event)

    @contextlib.contextmanager
    def selected(self) -> Iterator[None]:
        """Makes this the current device, and turns CUDA's errors into ours."""
        forking.refuse_if_forked()
        try:
            with cupy.cuda.Device(self.ordinal):
                yield
        except CUDA_ERRORS as error:
            raise self.translated(error) from error

    @contextlib.contextmanager
    def current(self) -> Iterator[Any]:
        """Makes CuPy use this device, its pool and the thread's stream, which it gives."""
        with self.selected():
            self.follow_caller()
            with cupy.cuda.using_allocator(self.allocate), self.stream as stream:
                yield stream

    @contextlib.contextmanager
    def finishing(self) -> Iterator[Any]:
        """As `current`, and waits for the stream at the end."""
        with self.current() as stream:
            try:
                yield stream
            finally:
                stream.synchronize()

    def translated(self, error: Any) -> Exception:
        kind = ResourceExhaustedError if error.status == _OUT_OF_MEMORY else InternalError
        return kind.of(f"CUDA failed on GPU {self.ordinal}: {error}")

    # Memory

    def _reserve(self, size: int) -> Any:
        reserved = self._pool.total_bytes()  # The pool has counted the new block already.
        if reserved > self.limit:
            raise runtime.CUDARuntimeError(_OUT_OF_MEMORY)  # The pool frees blocks and asks again.
        memory = cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0)
        self.peak_bytes = max(self.peak_bytes, reserved)
        return memory

    def allocate(self, size: int) -> Any:
        """A CuPy allocator. The device must be current, and the caller followed."""
        try:
            return self._pool.malloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            self.free_caches()
        try:
            return self._pool.malloc(size)
        except cupy.cuda.memory.OutOfMemoryError:
            raise ResourceExhaustedError.of(
                f"Out of memory on GPU {self.ordinal}: {size:,} more bytes are needed, the session "
                f"holds {self._pool.total_bytes():,} of at most {self.limit:,}, and the device has "
                f"{runtime.memGetInfo()[0]:,} free. Feed a smaller batch, or raise "
                "gpu_options.per_process_gpu_memory_fraction if it is set."
            ) from None

    def empty(self, shape: Shape, dtype: Dtype) -> Any:
        return cupy.ndarray(shape, dtype, self.allocate(math.prod(shape) * dtype.itemsize))

    def contiguous(self, array: Any) -> Any:
        """A row-major NumPy array, or a CuPy array that is also aligned as kernels need it. A copy
        is ready on the thread's stream."""
        if array.flags.c_contiguous and (
            isinstance(array, np.ndarray) or not array.data.ptr % PACK_BYTES
        ):
            return array
        with self.current():
            return array.copy("C")

    def usage(self) -> tuple[int, int]:
        """The bytes in use, and those that the pool has taken from the device."""
        if not self._is_started:
            return 0, 0
        with self.selected():
            return self._pool.used_bytes(), self._pool.total_bytes()

    def close(self) -> None:
        """Arrays that are still in use go back to the device when their last user drops them."""
        if self._is_started and not forking.is_forked:
            with cupy.cuda.Device(self.ordinal):
                self._pool.free_all_blocks()
            self._pool = cupy.cuda.MemoryPool(self._reserve)


class _StreamLease:
    """Passes a stream on when its thread ends: the pool keeps free blocks for each stream."""

    def __init__(self, spare: list[Any]) -> None:
        try:
            self.stream = spare.pop()
        except IndexError:
            self.stream = cupy.cuda.Stream(non_blocking=True)
        self.event = cupy.cuda.Event(disable_timing=True)
        weakref.finalize(self, spare.append, self.stream)


class _ThreadState(threading.local):
    lease: _StreamLease | None = None


def pinned_bytes(size: int) -> Array:
    """Page-locked host memory, which is freed with the array. A device must be current."""
    memory = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(max(size, 1)), 0)
    return np.frombuffer(memory, np.uint8, size)


def copy(target: int, source: int, size: int, stream: Any) -> None:
    """Queue a copy between any two addresses. Unlike CuPy's methods, this can be captured."""
    if size:
        runtime.memcpyAsync(target, source, size, runtime.memcpyDefault, stream.ptr)


def order(first: Any, before: Any, event: Any = None) -> None:
    """Make what is queued on `before` from now on wait for what `first` holds now."""
    event = event or cupy.cuda.Event(disable_timing=True)
    event.record(first)
    before.wait_event(event)
