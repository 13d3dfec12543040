"""Turns a function into native code: its kernels, its constants and its description."""

from __future__ import annotations

import ctypes
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess.backend import KernelTime, Program
from gpusess.compiler.function import Function
from gpusess.compiler.fusion import fuse
from gpusess.compiler.kernel import Buffer, Call, Kernel
from gpusess.compiler.memory import lay_out_scratch
from gpusess.compiler.winograd import TILE_TRANSFORM
from gpusess.primitives import Array, Dtype, Primitive, Shape, Value
from gpusess.primitives.indexing import SCATTER
from gpusess.primitives.value import compute
from gpusess_cpu import arithmetic, depthwise, entry, jit, loops, matmul, scatter, winograd
from gpusess_cpu.entry import ALIGNMENT, Header
from gpusess_cpu.ir import Builder
from gpusess_cpu.nest import KernelKey, Launch
from gpusess_cpu.pool import Pool
from gpusess_cpu.target import Target

# The primitives that have kernels of their own.
CALLS: dict[Primitive, Callable[[Kernel, Target], Launch]] = {
    matmul.PANEL_PRODUCT: matmul.launch,
    TILE_TRANSFORM: winograd.launch,
    depthwise.DEPTHWISE: depthwise.launch,
    SCATTER: scatter.launch,
}

# Estimated nanoseconds from which a kernel is shared among threads, and a program wakes them.
_SHARED_KERNEL, _SHARED_PROGRAM = 2_000, 25_000

_KERNEL_TYPE = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)

_CANONICAL_DTYPES = {dtype: np.dtype(dtype.str) for dtype in arithmetic.DTYPES}

# Shared by all programs and sessions, for as long as one of them uses the constant.
_constants: weakref.WeakKeyDictionary[Value, Array] = weakref.WeakKeyDictionary()


def _aligned_constant(value: Value) -> Array:
    if value not in _constants:
        contents = compute(value)
        memory = np.empty(value.nbytes + ALIGNMENT, np.uint8)
        start = -memory.ctypes.data % ALIGNMENT
        array = memory[start : start + value.nbytes].view(value.dtype).reshape(value.shape)
        array[...] = contents
        return _constants.setdefault(value, array)
    return _constants[value]


def plan_launch(kernel: Kernel, target: Target) -> Launch:
    plan = CALLS[kernel.anchor.primitive] if isinstance(kernel.anchor, Call) else loops.launch
    return plan(kernel, target)


def kernel_text(key: KernelKey, target: Target) -> str:
    b = Builder()
    key.emit(b, target)
    return b.text()


class _Linker:
    """Writes the description that `entry` reads."""

    def __init__(self, function: Function, target: Target) -> None:
        self.function, self.target = function, target
        self.referents: list[Any] = []
        self._addresses: dict[Buffer, tuple[int, int]] = {}

    def keep(self, array: Array) -> int:
        self.referents.append(array)
        return int(array.__array_interface__["data"][0])

    def rows(self, rows: Sequence[Sequence[int]]) -> list[int]:
        """Put lists of words into one array, and give the address of each."""
        start = self.keep(np.array([word for row in rows for word in row], np.int64))
        return [start + 8 * int(n) for n in np.cumsum([0, *map(len, rows)])[:-1]]

    def table(self, rows: Sequence[Sequence[int]]) -> int:
        return self.keep(np.array(rows, np.int64))

    def _address(self, buffer: Buffer) -> tuple[int, int]:
        if buffer.value is not None:
            self.referents.append(buffer.value)
            return entry.ABSOLUTE_BASE, self.keep(_aligned_constant(buffer.value))
        if buffer.kind == "scratch":
            return entry.SCRATCH_BASE, buffer.place
        skipped = len(self.function.inputs) if buffer.kind == "output" else 0
        return entry.FIRST_ARRAY_BASE + skipped + buffer.place, 0

    def _arguments(self, launch: Launch) -> list[int]:
        words: list[int] = []
        for word in launch.words:
            if isinstance(word, tuple):
                buffer, offset = word
                if buffer not in self._addresses:
                    self._addresses[buffer] = self._address(buffer)
                base, start = self._addresses[buffer]
                words += [base, start + offset]
            else:
                words.append(self.keep(word) if isinstance(word, np.ndarray) else word)
        return words

    def _code(self, key: KernelKey) -> int:
        return jit.load(key, self.target, lambda: kernel_text(key, self.target), ["kernel"])[
            "kernel"
        ]

    def launches(self, launches: Sequence[Launch]) -> list[tuple[int, ...]]:
        arguments = self.rows([self._arguments(launch) for launch in launches])
        return [
            (self._code(launch.key), address, launch.tasks, _is_shared(launch))
            for launch, address in zip(launches, arguments, strict=True)
        ]

    def arrays(self, arrays: Sequence[tuple[Dtype, Shape]]) -> int:
        extents = self.rows([shape for _, shape in arrays])
        return self.table(
            [
                (id(_canonical(dtype)), len(shape), address)
                for (dtype, shape), address in zip(arrays, extents, strict=True)
            ]
        )


def _canonical(dtype: Dtype) -> Dtype:
    """The one object that NumPy keeps for a built-in dtype; the entry compares by identity."""
    return _CANONICAL_DTYPES[dtype]


def _is_shared(launch: Launch) -> bool:
    return launch.tasks > 1 and launch.nanoseconds >= _SHARED_KERNEL


def build(
    function: Function, target: Target, spare_scratch: Array, pool: Callable[[], Pool | None]
) -> Program:
    kernels = fuse(function, lambda value: value.primitive is not SCATTER)
    scratch_bytes = lay_out_scratch(kernels, ALIGNMENT)
    planned = [plan_launch(kernel, target) for kernel in kernels]
    is_worth_threads = sum(x.nanoseconds for x in planned if _is_shared(x)) >= _SHARED_PROGRAM
    helpers = pool() if is_worth_threads else None
    arrays = [(value.dtype, value.shape) for value in (*function.inputs, *function.outputs)]
    arrays.append((np.dtype(np.uint8), (scratch_bytes and scratch_bytes + ALIGNMENT,)))
    linker = _Linker(function, target)
    header = {
        Header.INPUT_COUNT: len(function.inputs),
        Header.OUTPUT_COUNT: len(function.outputs),
        Header.ARRAYS: linker.arrays(arrays),
        Header.SPARE_SCRATCH: linker.keep(spare_scratch),
        Header.POOL: helpers.address if helpers else 0,
        Header.IS_WORTH_THREADS: is_worth_threads,
        Header.POOL_OVERRIDE: entry.POOL_OVERRIDE_KEY,
        Header.ARRAY_TYPE: id(np.ndarray),
        Header.NONE: id(None),
    }
    records, origins = linker.launches(planned), function.all_origins()
    labels = [
        (origins.get(kernel.value, "") if kernel.value is not None else "", kernel.describe())
        for kernel in kernels
    ]
    referents = linker.referents  # The program must not keep the linker, and the graph with it.

    def enter(launches: Sequence[Sequence[int]]) -> Callable[..., tuple[Any, ...] | None]:
        table = np.array(launches, np.int64)
        words = header | {Header.LAUNCH_COUNT: len(table), Header.LAUNCHES: table.ctypes.data}
        description = np.array([words[field] for field in Header], np.int64).view(entry.Description)
        description.referents = [table, referents]
        return entry.built_in(description, target)

    try_run = enter(records)

    def run(*given: Array) -> tuple[Any, ...]:
        results = try_run(*given) or try_run(*map(_plain, given))
        assert results is not None, "a program was given arrays of other shapes than its own"
        return results

    def profile(*given: Array) -> list[KernelTime]:
        """A callback reads the clock between kernels; twice in a row, to learn its own cost."""
        times: list[float] = []
        clock = _KERNEL_TYPE(lambda *_: times.append(time.perf_counter()))
        stamp = (ctypes.cast(clock, ctypes.c_void_p).value or 0, 0, 0, 0)
        enter([stamp, *(x for record in records for x in (stamp, record, stamp))])(
            *map(_plain, given)
        )
        gaps = np.diff(times)
        seconds = np.maximum(gaps[1::2] - np.median(gaps[::2]), 0).tolist()
        return [KernelTime(*label, x) for label, x in zip(labels, seconds, strict=True)]

    return Program(run, try_run, profile)


def _plain(array: Array) -> Array:
    array = np.asarray(array, order="C")
    if not array.flags.aligned:
        array = array.copy()
    return array if array.dtype is _canonical(array.dtype) else array.view(_canonical(array.dtype))
