"""Compiles kernels with NVRTC, and keeps them loaded for the life of the process."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Iterable
from typing import Any

import cupy
from cupy.cuda import nvrtc

from gpusess.backend import kernel_cache
from gpusess.errors import InternalError, UnavailableError
from gpusess_gpu.codegen.render import prelude
from gpusess_gpu.codegen.writer import Source

# Fusing a multiplication into an addition would move results across rounding boundaries.
_OPTIONS = ("--std=c++17", "--fmad=false", "--device-as-default-execution-space")

_loaded: dict[tuple[int, str], Any] = {}  # By the device's ordinal and the kernel's name.
_loading = threading.Lock()


@functools.cache
def architecture_for(major: int, minor: int) -> str:
    """NVRTC's name of the code to make for a GPU of that compute capability."""
    try:
        supported = nvrtc.getSupportedArchs()
    except (RuntimeError, OSError) as error:
        raise UnavailableError.of(
            f"CuPy cannot load NVRTC, CUDA's compiler ({error}). Install gpusess with the extra "
            "cuda13 or cuda12, which brings it."
        ) from None
    capability = 10 * major + minor
    usable = max((number for number in supported if number <= capability), default=None)
    if usable is None:
        raise UnavailableError.of(
            f"This CUDA has no compiler for a GPU of compute capability {major}.{minor}. "
            "Uninstall CuPy and install gpusess with its cuda12 extra, which supports older GPUs."
        )
    # The driver compiles PTX for a GPU that is newer than NVRTC.
    needs_ptx = usable != capability or os.environ.get("CUPY_COMPILE_WITH_PTX") == "1"
    return f"{'compute' if needs_ptx else 'sm'}_{usable}"


def module_text(sources: Iterable[Source]) -> str:
    distinct = {source.name: source.text for source in sources}
    return "\n".join([prelude(), *distinct.values()])


def compile_text(text: str, architecture: str, *options: str) -> tuple[bytes, str]:
    """PTX or machine code, as the architecture's name says, and the log. This needs no GPU."""
    program = nvrtc.createProgram(text, "gpusess.cu", (), ())
    try:
        nvrtc.compileProgram(program, (*_OPTIONS, f"--gpu-architecture={architecture}", *options))
        is_ptx = architecture.startswith("compute")
        image = nvrtc.getPTX(program) if is_ptx else nvrtc.getCUBIN(program)
        return image + b"\0", nvrtc.getProgramLog(program)  # CuPy cuts off the last byte.
    except nvrtc.NVRTCError:
        log = nvrtc.getProgramLog(program)
        raise InternalError.of(f"A generated CUDA kernel does not compile:\n{log}") from None
    finally:
        nvrtc.destroyProgram(program)


def compile_module(text: str, architecture: str) -> bytes:
    key = f"cuda {nvrtc.getVersion()} {architecture} {_OPTIONS}\n{text}"
    return kernel_cache.cached(key, lambda: compile_text(text, architecture)[0])


def load(sources: list[Source], ordinal: int, architecture: str) -> list[Any]:
    """A CuPy function for each source, on the current device. New ones make up one module."""
    with _loading:
        missing = [source for source in sources if (ordinal, source.name) not in _loaded]
        if missing:
            module = cupy.cuda.Module()
            module.load(compile_module(module_text(missing), architecture))
            _loaded.update({(ordinal, x.name): module.get_function(x.name) for x in missing})
    return [_loaded[ordinal, source.name] for source in sources]
