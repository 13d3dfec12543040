"""Threads that share the tasks of a kernel.

Workers are Python threads that stay inside native code, without the GIL. The caller takes chunks of
tasks from the front and workers from the back, so the caller finishes alone whatever nobody claims:
a worker that is asleep, descheduled or lost to a fork costs speed and nothing else. A worker spins
briefly, then yields, then sleeps, because pure spinning collapses when threads share a core.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusess_cpu import jit
from gpusess_cpu.ir import BOOL, INT32, INT64, POINTER, Builder, Reg
from gpusess_cpu.target import Target

if TYPE_CHECKING:
    from concurrent.futures import Executor

_SPINS, _YIELDS = 2000, 300
_CHUNKS_PER_THREAD = 4
_AWAKE, _ASLEEP = 0, 1


class Field(enum.IntEnum):
    """The 64-bit words of a pool. Those that change apart lie on cache lines apart."""

    WORKERS = 0
    STOPPING = 1
    IS_TAKEN = 8  # By a run; another run that finds it so works alone.
    UNCLAIMED = 16  # The first chunk in the low half, and the end in the high half.
    KERNEL = 17
    BASES = 18
    ARGUMENTS = 19
    TASKS = 20
    CHUNKS = 21
    UNFINISHED = 22
    SLEEPERS = 24  # For each worker, whether it is asleep and the lock that it sleeps on.


def _field(pool: Reg, index: Reg | int) -> Reg:
    return pool.advanced(INT64, index)


def _read(pointer: Reg) -> Reg:
    return pointer.builder.emit(INT64, f"load atomic i64, {pointer} seq_cst, align 8")


def _write(pointer: Reg, value: Reg | int) -> None:
    b = pointer.builder
    b.statement(f"store atomic {b.coerce(value, INT64)}, {pointer} seq_cst, align 8")


def _exchange(pointer: Reg, expected: Reg | int, new: Reg | int) -> Reg:
    """Whether the word was `expected`, and so has been replaced."""
    b = pointer.builder
    operands = f"{pointer}, {b.coerce(expected, INT64)}, {b.coerce(new, INT64)}"
    pair = b.emit(BOOL, f"cmpxchg {operands} seq_cst seq_cst")
    return b.emit(BOOL, f"extractvalue {{i64, i1}} {pair.text}, 1")


@contextlib.contextmanager
def flushing_denormals(b: Builder, target: Target) -> Iterator[None]:
    """As TensorFlow does; x86 processors are many times slower on them."""
    if not target.is_x86:
        yield
        return
    saved, changed = b.stack(INT32), b.stack(INT32)
    b.perform("llvm.x86.sse.stmxcsr", saved)
    b.store(b.load(INT32, saved) | 0x8040, changed)
    b.perform("llvm.x86.sse.ldmxcsr", changed)
    yield
    b.perform("llvm.x86.sse.ldmxcsr", saved)


def emit_pool(b: Builder, target: Target) -> None:
    """Define `take_pool`, `share_kernel`, `release_pool`, `wake` and `work`."""
    _emit_run_chunk(b)
    _emit_wake(b)
    _emit_share_kernel(b, target)
    _emit_work(b, target)
    with b.function("take_pool", BOOL, POINTER) as (pool,):
        b.leave(_exchange(_field(pool, Field.IS_TAKEN), 0, 1))
    with b.function("release_pool", None, POINTER) as (pool,):
        _write(_field(pool, Field.IS_TAKEN), 0)


def _has_chunks(unclaimed: Reg) -> Reg:
    return (unclaimed & 0xFFFFFFFF) < (unclaimed >> 32)


def _emit_run_chunk(b: Builder) -> None:
    """Gives whether there was a chunk to try for. The job cannot change while one is unfinished."""
    with b.function("run_chunk", BOOL, POINTER, BOOL) as (pool, from_front):
        unclaimed = _read(_field(pool, Field.UNCLAIMED))
        with b.when(~_has_chunks(unclaimed)):
            b.leave(b.constant(BOOL, 0))
        remaining = b.select(from_front, unclaimed + 1, unclaimed - (1 << 32))
        with b.when(_exchange(_field(pool, Field.UNCLAIMED), unclaimed, remaining)):
            chunk = b.select(from_front, unclaimed & 0xFFFFFFFF, remaining >> 32)
            tasks, chunks = b.word(pool, Field.TASKS), b.word(pool, Field.CHUNKS)
            job = [b.word(pool, x, POINTER) for x in (Field.KERNEL, Field.BASES, Field.ARGUMENTS)]
            b.perform(*job, chunk * tasks / chunks, (chunk + 1) * tasks / chunks)
            b.emit(INT64, f"atomicrmw sub {_field(pool, Field.UNFINISHED)}, i64 1 seq_cst")
        b.leave(b.constant(BOOL, 1))


def _emit_wake(b: Builder) -> None:
    with b.function("wake", None, POINTER) as (pool,):

        @b.each(0, b.word(pool, Field.WORKERS))
        def _(worker: Reg) -> None:
            state = _field(pool, worker * 2 + Field.SLEEPERS)
            with b.when(_read(state).equals(_ASLEEP)), b.when(_exchange(state, _ASLEEP, _AWAKE)):
                b.perform("PyThread_release_lock", b.word(state, 1, POINTER))


def _idle(b: Builder, target: Target, counter: Reg) -> Reg:
    """Wait a moment, and give how often that has happened in a row."""
    count = b.load(INT64, counter) + 1
    b.store(count, counter)
    with b.when(count > _SPINS):
        b.call("yield_processor", INT32)
    if target.is_x86:
        b.perform("llvm.x86.sse2.pause")
    return count


def _emit_share_kernel(b: Builder, target: Target) -> None:
    parameters = POINTER, POINTER, POINTER, POINTER, INT64
    with b.function("share_kernel", None, *parameters) as (pool, *job):
        chunks = b.lesser(job[-1], (b.word(pool, Field.WORKERS) + 1) * _CHUNKS_PER_THREAD)
        for index, value in enumerate([*job, chunks, chunks], Field.KERNEL):
            b.store(value, _field(pool, index))
        _write(_field(pool, Field.UNCLAIMED), chunks << 32)
        b.perform("wake", pool)
        with b.repeat(lambda: b.call("run_chunk", BOOL, pool, b.constant(BOOL, 1))):
            pass
        waits = b.stack(INT64)
        b.store(b.constant(INT64, 0), waits)
        with b.repeat(lambda: _read(_field(pool, Field.UNFINISHED)) > 0):
            _idle(b, target, waits)


def _emit_work(b: Builder, target: Target) -> None:
    with b.function("work", None, POINTER, INT64) as (pool, worker), flushing_denormals(b, target):
        state, waits = _field(pool, worker * 2 + Field.SLEEPERS), b.stack(INT64)
        zero = b.constant(INT64, 0)
        b.store(zero, waits)
        with b.repeat(lambda: _read(_field(pool, Field.STOPPING)).equals(0)):
            with b.repeat(lambda: b.call("run_chunk", BOOL, pool, b.constant(BOOL, 0))):
                b.store(zero, waits)
            with b.when(_idle(b, target, waits) > _SPINS + _YIELDS):
                b.store(zero, waits)
                _write(state, _ASLEEP)
                # A waker that came just before would have missed us, so look again. Whoever turns
                # the state back decides: if that was a waker, its release has to be taken.
                is_needed = _has_chunks(_read(_field(pool, Field.UNCLAIMED)))
                is_needed |= _read(_field(pool, Field.STOPPING)).differs(0)
                with b.when(
                    ~_exchange(state, _ASLEEP, b.select(is_needed, zero, _ASLEEP)) | ~is_needed
                ):
                    b.call(
                        "PyThread_acquire_lock",
                        INT32,
                        b.word(state, 1, POINTER),
                        b.constant(INT32, 1),
                    )


def imports() -> dict[str, Any]:
    if sys.platform == "win32":
        yield_processor = ctypes.windll.kernel32.SwitchToThread
    else:
        yield_processor = ctypes.CDLL(None).sched_yield
    names = ("PyThread_acquire_lock", "PyThread_release_lock")
    return {"yield_processor": yield_processor, **{name: ctypes.pythonapi[name] for name in names}}


def python_function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """A function of Python's C API, without changing how `ctypes.pythonapi` declares it."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


def _library(target: Target) -> Any:
    def emit() -> str:
        b = Builder()
        emit_pool(b, target)
        return b.text()

    return jit.load("pool", target, emit, ["work", "wake", *ENTRY_POINTS], imports())


ENTRY_POINTS = ("take_pool", "share_kernel", "release_pool")


def entry_points(target: Target) -> dict[str, int]:
    """What a run calls, to be linked with it."""
    return {name: _library(target)[name] for name in ENTRY_POINTS}


class Pool:
    def __init__(self, workers: int, target: Target) -> None:
        self._library = _library(target)
        self._words = np.zeros(Field.SLEEPERS + 2 * workers, np.int64)
        self.address: int = self._words.ctypes.data
        self._words[Field.WORKERS] = workers
        allocate = python_function("PyThread_allocate_lock", ctypes.c_void_p)
        acquire = python_function(
            "PyThread_acquire_lock", ctypes.c_int, ctypes.c_void_p, ctypes.c_int
        )
        self._locks = [allocate() for _ in range(workers)]
        for lock in self._locks:
            acquire(lock, 1)
        self._words[Field.SLEEPERS + 1 :: 2] = self._locks

    def work(self, worker: int) -> None:
        """Serve as a worker until `stop`."""
        ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64)(self._library["work"])(
            self.address, worker
        )

    def stop(self) -> None:
        self._words[Field.STOPPING] = 1
        ctypes.CFUNCTYPE(None, ctypes.c_void_p)(self._library["wake"])(self.address)

    def __del__(self) -> None:
        for lock in self._locks:
            _free_lock(lock)


_free_lock = python_function("PyThread_free_lock", None, ctypes.c_void_p)


def usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool_of_process(process: int, threads: int, target: Target) -> Pool:
    pool = Pool(threads - 1, target)
    for worker in range(threads - 1):
        threading.Thread(target=pool.work, args=(worker,), name="gpusess", daemon=True).start()
    return pool


def shared_pool(threads: int, target: Target) -> Pool:
    """The pool that all sessions with that many threads use. A forked child gets new ones."""
    return _pool_of_process(os.getpid(), threads, target)


@contextlib.contextmanager
def borrowed_pool(executor: Executor, threads: int, target: Target) -> Iterator[Pool]:
    """A pool whose workers are tasks of the host's executor, for as long as the context lasts."""
    pool = Pool(threads - 1, target)
    try:
        for worker in range(threads - 1):
            executor.submit(pool.work, worker)
        yield pool
    finally:
        pool.stop()
