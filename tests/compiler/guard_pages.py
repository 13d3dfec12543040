"""Gives each buffer of a CPU program memory of its own, flush with a page that faults.

Outputs and scratch buffers start each run as NaN (or -1), so what no kernel wrote shows too.
"""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np

from gpusess.backend import Program
from gpusess.primitives.value import compute
from gpusess_cpu import entry, program

_PROT_NONE = 0
_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def guarded_array(size, dtype, side):
    """A flat array that touches a guard page on one side, "before" or "after"."""
    nbytes = size * dtype.itemsize
    room = -(-nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * mmap.PAGESIZE), np.uint8)
    for page in (0, mmap.PAGESIZE + room):
        assert _protect(memory.ctypes.data + page, mmap.PAGESIZE, _PROT_NONE) == 0
    start = mmap.PAGESIZE + (room - nbytes if side == "after" else 0)
    return memory[start : start + nbytes].view(dtype)


def _build_guarded(build, side, function, *arguments):
    arrays = {}

    class GuardingLinker(program._Linker):
        def _address(self, buffer):
            if buffer not in arrays:
                arrays[buffer] = guarded_array(buffer.size, buffer.dtype, side)
                if buffer.kind == "constant":
                    arrays[buffer][:] = compute(buffer.value).reshape(-1)
            return entry.ABSOLUTE_BASE, super().keep(arrays[buffer])

        def keep(self, array):
            """Tables of offsets and arguments."""
            if array.dtype != np.int64:
                return super().keep(array)
            copy = guarded_array(array.size, array.dtype, side)
            copy[:] = array.reshape(-1)
            return super().keep(copy)

    with mock.patch.object(program, "_Linker", GuardingLinker):
        built = build(function, *arguments)

    def run(*given):
        for buffer, array in arrays.items():
            if buffer.kind == "input":
                array[:] = given[buffer.place].reshape(-1)
            elif buffer.kind != "constant":
                array.view(np.uint8)[:] = 0xFF
        results = built.run(*given)
        for buffer, array in arrays.items():
            if buffer.kind == "input":
                assert array.tobytes() == given[buffer.place].tobytes(), "an input was written to"
            elif buffer.kind == "output":
                results[buffer.place].reshape(-1)[:] = array
        return results

    return Program(run)


@contextlib.contextmanager
def guarding(side):
    """For the programs that are built within the context. Each serves one thread at a time."""
    build = program.build
    with mock.patch.object(program, "build", lambda *given: _build_guarded(build, side, *given)):
        yield
