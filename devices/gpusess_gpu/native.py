"""Calls into NVIDIA's libraries, which CuPy does not wrap or will not let be captured."""

from __future__ import annotations

import ctypes
from typing import Any

from gpusess.errors import InternalError


class LibraryError(InternalError):
    """A function of cuBLAS or cuDNN gave a status other than success."""


class Library:
    """Plain integers are passed as C's int, so addresses and sizes need a ctypes type."""

    def __init__(self, path: str) -> None:
        self._functions = ctypes.CDLL(path)

    def call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._functions, name)(*arguments):
            raise LibraryError.of(f"{name} failed with status {status}")

    def discard(self, name: str, handle: ctypes.c_void_p) -> None:
        """Call a destructor, whose failure nobody could act on."""
        getattr(self._functions, name)(handle)


def find(name: str) -> Library | None:
    """The copy that the process has loaded already, or else the installed one, if there is one."""
    from cuda import pathfinder  # It comes with CuPy.

    try:
        return Library(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
    except (RuntimeError, OSError):
        return None
