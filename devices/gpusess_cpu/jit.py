"""From IR text to addresses in this process, by way of the disk cache."""

from __future__ import annotations

import ctypes
import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import llvmlite
import llvmlite.binding as llvm

from gpusess.backend import kernel_cache
from gpusess.locks import fork_safe_lock
from gpusess_cpu.target import Target

# Programs hold bare addresses, and pool threads never leave their code, so nothing is unloaded.
_libraries: dict[tuple[Any, Target], Any] = {}
_lock = fork_safe_lock()  # A child must not inherit LLVM in the middle of a compile.
_link_numbers = itertools.count()  # A link that Ctrl-C cut short has still used up its name.


@functools.cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # The other linker overflows 32-bit relocations once the process has mapped much memory.
    return llvm.create_lljit_compiler(use_jit_link=True)


def compile_object(text: str, target: Target) -> bytes:
    """Machine code for IR. Optimisation passes would double the time and gain nothing."""
    module = llvm.parse_assembly(text)
    module.triple = target.triple
    module.verify()  # LLVM aborts the process on invalid IR.
    return bytes(_machine(target).emit_object(module))


def load(
    key: Any,
    target: Target,
    emit: Callable[[], str],
    exports: Sequence[str],
    imports: Mapping[str, Any] | None = None,
) -> Mapping[str, int]:
    """The addresses of a module's functions. The `repr` of `key` must decide its IR."""
    library = _libraries.get((key, target))
    if library is None:
        with _lock:
            library = _libraries.get((key, target)) or _link(
                key, target, emit, exports, imports or {}
            )
    return {name: library[name] for name in exports}


def _link(
    key: Any,
    target: Target,
    emit: Callable[[], str],
    exports: Sequence[str],
    imports: Mapping[str, Any],
) -> Any:
    identity = repr((key, target, llvmlite.__version__, kernel_cache.source_digest(__file__)))
    code = kernel_cache.cached(identity, lambda: compile_object(emit(), target))
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for name in exports:
        builder.export_symbol(name)
    for name, function in imports.items():
        builder.import_symbol(name, ctypes.cast(function, ctypes.c_void_p).value)
    library = _libraries[key, target] = builder.link(_linker(), f"gpusess_{next(_link_numbers)}")
    return library
