"""The native function that runs a program: a Python built-in, generated once for all programs.

It checks its arguments, makes the outputs, leases scratch memory, and runs the kernels with the GIL
released. Going through ctypes instead would cost several times as much as a small model. It relies
on the layout of NumPy's arrays and on its C API, which NumPy keeps fixed within a major version.
"""

from __future__ import annotations

import contextlib
import ctypes
import enum
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpusess_cpu import jit, pool
from gpusess_cpu.ir import BOOL, INT32, INT64, POINTER, Builder, Reg
from gpusess_cpu.pool import python_function
from gpusess_cpu.target import Target

ALIGNMENT = 64
SPARE_SCRATCH_BLOCKS = 32
# The entries of a kernel's `bases`: 0 for absolute addresses, scratch memory, inputs, outputs.
ABSOLUTE_BASE, SCRATCH_BASE, FIRST_ARRAY_BASE = range(3)


class Header(enum.IntEnum):
    """The first 64-bit words of a program's description."""

    INPUT_COUNT = 0
    OUTPUT_COUNT = 1
    ARRAYS = 2  # For each input, each output and the scratch memory: dtype, rank, extents.
    LAUNCH_COUNT = 3
    LAUNCHES = 4  # For each kernel: code, arguments, tasks, whether threads should share it.
    SPARE_SCRATCH = 5  # The items of an object array, which the GIL guards.
    POOL = 6  # Or 0.
    IS_WORTH_THREADS = 7
    POOL_OVERRIDE = 8  # The key of a thread-specific pool, which takes precedence.
    ARRAY_TYPE = 9
    NONE = 10


class Description(np.ndarray[Any, Any]):
    """The words of a description, which keep alive all that they point at."""

    referents: list[Any]


# Positions in 64-bit words.
_OBJECT_TYPE = object.__basicsize__ // 8 - 1
_DATA, _RANK, _EXTENTS, _STRIDES, _BASE, _DTYPE, _FLAGS = range(_OBJECT_TYPE + 1, _OBJECT_TYPE + 8)
_CONTIGUOUS_AND_ALIGNED = 0x101
_NEW_FROM_DESCR = 94  # In NumPy's table of functions.
_FAST_CALL = 0x80

_PYTHON_API = (
    "Py_IncRef",
    "Py_DecRef",
    "PyTuple_New",
    "PyTuple_SetItem",
    "PyEval_SaveThread",
    "PyEval_RestoreThread",
    "PyThread_tss_get",
)


class _Emitter:
    def __init__(self, b: Builder, target: Target, description: Reg) -> None:
        self.b, self.target = b, target
        self.words = b.word(description, _DATA, POINTER)
        self.null = b.constant(POINTER, 0)

    def number(self, field: Header) -> Reg:
        return self.b.word(self.words, field)

    def pointer(self, field: Header) -> Reg:
        return self.b.word(self.words, field, POINTER)

    def array_record(self, index: Reg) -> Reg:
        return self.pointer(Header.ARRAYS).advanced(INT64, index * 3)

    def decline_unless(self, condition: Reg) -> None:
        with self.b.when(~condition):
            self.b.perform("Py_IncRef", self.pointer(Header.NONE))
            self.b.leave(self.pointer(Header.NONE))

    def new_array(self, record: Reg, results: Reg) -> Reg:
        b, dtype = self.b, self.b.word(record, 0, POINTER)
        b.perform("Py_IncRef", dtype)
        shape = b.word(record, 1, INT32), b.word(record, 2, POINTER)
        defaults = self.null, self.null, b.constant(INT32, 0), self.null
        array = b.call(
            "new_array", POINTER, self.pointer(Header.ARRAY_TYPE), dtype, *shape, *defaults
        )
        with b.when(array.equals(self.null)):
            b.perform("Py_DecRef", results)
            b.leave(self.null)
        return array

    def take_inputs(self, arguments: Reg, bases: Reg) -> None:
        b = self.b

        @b.each(0, self.number(Header.INPUT_COUNT))
        def _(index: Reg) -> None:
            array, record = b.word(arguments, index, POINTER), self.array_record(index)
            self.decline_unless(b.word(array, _OBJECT_TYPE).equals(self.number(Header.ARRAY_TYPE)))
            flags = b.word(array, _FLAGS, INT32) & _CONTIGUOUS_AND_ALIGNED
            self.decline_unless(
                b.word(array, _DTYPE).equals(b.word(record, 0))
                & b.word(array, _RANK, INT32).equals(b.word(record, 1, INT32))
                & flags.equals(_CONTIGUOUS_AND_ALIGNED)
            )
            found, expected = b.word(array, _EXTENTS, POINTER), b.word(record, 2, POINTER)

            @b.each(0, b.word(record, 1))
            def _(axis: Reg) -> None:
                self.decline_unless(b.word(found, axis).equals(b.word(expected, axis)))

            b.store(b.word(array, _DATA), bases.advanced(INT64, index + FIRST_ARRAY_BASE))

    def make_outputs(self, bases: Reg) -> Reg:
        b, count = self.b, self.number(Header.OUTPUT_COUNT)
        results = b.call("PyTuple_New", POINTER, count)
        with b.when(results.equals(self.null)):
            b.leave(self.null)

        @b.each(0, count)
        def _(index: Reg) -> None:
            position = index + self.number(Header.INPUT_COUNT)
            array = self.new_array(self.array_record(position), results)
            b.store(b.word(array, _DATA), bases.advanced(INT64, position + FIRST_ARRAY_BASE))
            b.call("PyTuple_SetItem", INT32, results, index, array)

        return results

    def _swap_first_spare(self, held: Reg, while_holding_none: bool) -> None:
        """Take the first spare block, or put the held one into the first free place."""
        b, none, index = self.b, self.pointer(Header.NONE), self.b.stack(INT64)
        b.store(b.constant(INT64, 0), index)

        def goes_on() -> Reg:
            holds_none = b.load(POINTER, held).equals(none)
            wanted = holds_none if while_holding_none else ~holds_none
            return wanted & (b.load(INT64, index) < SPARE_SCRATCH_BLOCKS)

        with b.repeat(goes_on):
            place = self.pointer(Header.SPARE_SCRATCH).advanced(INT64, b.load(INT64, index))
            spare = b.load(POINTER, place)
            b.store(b.load(POINTER, held), place)
            b.store(spare, held)
            b.store(b.load(INT64, index) + 1, index)

    @contextlib.contextmanager
    def scratch(self, bases: Reg, results: Reg) -> Iterator[None]:
        """`held` owns one reference throughout, to None or to a block."""
        b, none, held = self.b, self.pointer(Header.NONE), self.b.stack(POINTER)
        record = self.array_record(
            self.number(Header.INPUT_COUNT) + self.number(Header.OUTPUT_COUNT)
        )
        needed = b.load(INT64, b.word(record, 2, POINTER))
        b.perform("Py_IncRef", none)
        b.store(none, held)
        with b.when(needed > 0):
            self._swap_first_spare(held, while_holding_none=True)
            spare, size = b.load(POINTER, held), b.stack(INT64)
            b.store(b.constant(INT64, 0), size)
            with b.when(spare.differs(none)):
                b.store(b.load(INT64, b.word(spare, _EXTENTS, POINTER)), size)
            with b.when(b.load(INT64, size) < needed):
                b.perform("Py_DecRef", spare)
                b.store(self.new_array(record, results), held)
            start = (b.word(b.load(POINTER, held), _DATA) + (ALIGNMENT - 1)) & -ALIGNMENT
            b.store(start, bases.advanced(INT64, SCRATCH_BASE))
        yield
        self._swap_first_spare(held, while_holding_none=False)
        b.perform("Py_DecRef", b.load(POINTER, held))

    @contextlib.contextmanager
    def helpers(self) -> Iterator[Reg]:
        """The pool that this run has taken, or null."""
        b, taken = self.b, self.b.stack(POINTER)
        b.store(self.null, taken)
        with b.when(self.number(Header.IS_WORTH_THREADS).differs(0)):
            override = b.call("PyThread_tss_get", POINTER, self.pointer(Header.POOL_OVERRIDE))
            chosen = b.select(override.equals(self.null), self.pointer(Header.POOL), override)
            with (
                b.when(chosen.differs(self.null)),
                b.when(b.word(chosen, pool.Field.WORKERS) > 0),
                b.when(b.call("take_pool", BOOL, chosen)),
            ):
                b.store(chosen, taken)
        helpers = b.load(POINTER, taken)
        yield helpers
        with b.when(helpers.differs(self.null)):
            b.perform("release_pool", helpers)

    def run_kernels(self, bases: Reg) -> None:
        b = self.b
        with self.helpers() as helpers, pool.flushing_denormals(b, self.target):

            @b.each(0, self.number(Header.LAUNCH_COUNT))
            def _(index: Reg) -> None:
                launch = self.pointer(Header.LAUNCHES).advanced(INT64, index * 4)
                code, arguments = b.word(launch, 0, POINTER), b.word(launch, 1, POINTER)
                is_shared = helpers.differs(self.null) & b.word(launch, 3).differs(0)
                with b.when(is_shared):
                    b.perform("share_kernel", helpers, code, bases, arguments, b.word(launch, 2))
                with b.when(~is_shared):
                    b.perform(code, bases, arguments, b.constant(INT64, 0), b.word(launch, 2))


def emit_entry(target: Target) -> str:
    b = Builder()
    with b.function("run", POINTER, POINTER, POINTER, INT64) as (description, arguments, count):
        emitter = _Emitter(b, target, description)
        emitter.decline_unless(count.equals(emitter.number(Header.INPUT_COUNT)))
        base_count = count + emitter.number(Header.OUTPUT_COUNT) + FIRST_ARRAY_BASE
        bases = b.emit(POINTER, f"alloca ptr, {base_count}")
        b.store(emitter.null, bases.advanced(INT64, ABSOLUTE_BASE))
        emitter.take_inputs(arguments, bases)
        results = emitter.make_outputs(bases)
        with emitter.scratch(bases, results):
            thread_state = b.call("PyEval_SaveThread", POINTER)
            emitter.run_kernels(bases)
            b.perform("PyEval_RestoreThread", thread_state)
        b.leave(results)
    return b.text()


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("code", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


@functools.cache
def _method(target: Target) -> _MethodDef:
    capsule = np._core._multiarray_umath._ARRAY_API  # type: ignore[attr-defined]
    open_capsule = python_function(
        "PyCapsule_GetPointer", ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p
    )
    imports: dict[str, Any] = {name: ctypes.pythonapi[name] for name in _PYTHON_API}
    imports |= {"new_array": open_capsule(capsule, None)[_NEW_FROM_DESCR]} | pool.entry_points(
        target
    )
    library = jit.load(
        ("entry", _OBJECT_TYPE), target, lambda: emit_entry(target), ["run"], imports
    )
    method = _MethodDef(b"program", library["run"], _FAST_CALL, None)
    # Built-ins point at it without owning it, and may be the last to go at shutdown.
    python_function("Py_IncRef", None, ctypes.py_object)(method)
    return method


_new_built_in = python_function(
    "PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)


def built_in(description: Description, target: Target) -> Callable[..., tuple[Any, ...] | None]:
    """The program as a function of its input arrays, which gives None if they do not fit."""
    function: Callable[..., Any] = _new_built_in(
        ctypes.addressof(_method(target)), description, None
    )
    return function


POOL_OVERRIDE_KEY: int = python_function("PyThread_tss_alloc", ctypes.c_void_p)()
python_function("PyThread_tss_create", ctypes.c_int, ctypes.c_void_p)(POOL_OVERRIDE_KEY)
_get_override = python_function("PyThread_tss_get", ctypes.c_void_p, ctypes.c_void_p)
_set_override = python_function("PyThread_tss_set", ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)


@contextlib.contextmanager
def using_pool(chosen: pool.Pool) -> Iterator[None]:
    """Make the calling thread's runs use this pool."""
    previous = _get_override(POOL_OVERRIDE_KEY)
    _set_override(POOL_OVERRIDE_KEY, chosen.address)
    try:
        yield
    finally:
        _set_override(POOL_OVERRIDE_KEY, previous)
