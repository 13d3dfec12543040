"""The processor that code is generated for."""

from __future__ import annotations

import functools
import os
from typing import NamedTuple

import llvmlite.binding as llvm


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int
    registers: int

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    def lanes(self, itemsize: int) -> int:
        return self.vector_bytes // itemsize


# The levels of x86-64 that GPUSESS_CPU can name, with the features that each needs.
_X86_LEVELS = {
    "x86-64-v4": (64, 32, {"avx512f", "avx512bw", "avx512dq", "avx512vl"}),
    "x86-64-v3": (32, 16, {"avx2", "fma"}),
    "x86-64": (16, 16, set()),
}


def host_target() -> Target:
    """This processor, or the lower level of x86-64 that `GPUSESS_CPU` names."""
    return _target(os.environ.get("GPUSESS_CPU", ""))


@functools.cache
def _target(forced: str) -> Target:
    triple, features = llvm.get_process_triple(), llvm.get_host_cpu_features()
    native = Target(triple, llvm.get_host_cpu_name(), features.flatten(), 16, 32)
    present = {name for name, is_present in features.items() if is_present}
    levels = {
        name: level for name, level in _X86_LEVELS.items() if native.is_x86 and level[2] <= present
    }
    if forced and forced not in levels:
        raise ValueError(f"GPUSESS_CPU is {forced!r}, but this processor runs only {list(levels)}")
    if not levels:
        return native
    vector_bytes, registers, _ = levels[forced or next(iter(levels))]
    native = native._replace(vector_bytes=vector_bytes, registers=registers)
    return native._replace(cpu=forced, features="") if forced else native
