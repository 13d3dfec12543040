"""Calls into NVIDIA's libraries, which CuPy does not wrap or will not let be captured."""

from __future__ import annotations

import ctypes
import logging
import weakref
from collections.abc import Callable
from typing import Any

from gpusess.errors import InternalError
from gpusess_gpu import forking

_logger = logging.getLogger("gpusess")


class LibraryError(InternalError):
    """A function of cuBLAS or cuDNN gave a status other than success."""


class Library:
    """Plain integers are passed as C's int, so addresses and sizes need a ctypes type."""

    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._functions, name)(*arguments):
            raise LibraryError.of(f"{name} failed with status {status}")

    def destroy_with(self, owner: object, destructor: str, handle: ctypes.c_void_p) -> None:
        """Destroy a handle once its owner is gone, unless the process is ending anyway."""
        weakref.finalize(owner, self._destroy, destructor, handle).atexit = False

    def _destroy(self, destructor: str, handle: ctypes.c_void_p) -> None:
        if not forking.is_forked:
            getattr(self._functions, destructor)(handle)


def start[T](name: str, connect: Callable[[Library], T]) -> T | None:
    """Connect to the copy of a library that the process has loaded, or else to the installed one.
    Gives None if there is none or it does not start, since generated kernels can stand in."""
    from cuda import pathfinder  # It comes with CuPy.

    try:
        return connect(Library(pathfinder.load_nvidia_dynamic_lib(name).abs_path))
    except (RuntimeError, OSError, LibraryError) as error:
        _logger.info("Doing without %s: %s", name, error)
        return None
