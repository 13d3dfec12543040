"""Keeps NumPy's BLAS within a session's thread count.

BLAS has one setting for the whole process, so it is lowered only while such a session is using
NumPy, to the least count of those that are.
"""

from __future__ import annotations

import contextlib
import functools
import os
import threading
from collections.abc import Iterator
from typing import Any


class _Limits:
    def __init__(self) -> None:
        import threadpoolctl  # Searches the loaded libraries, which takes milliseconds.

        self.libraries: list[Any] = (
            threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers
        )
        self.lock = threading.Lock()
        self.active: list[int] = []
        self.originals: list[int] = []

    def add(self, threads: int) -> None:
        with self.lock:
            if not self.active:
                self.originals = [library.get_num_threads() for library in self.libraries]
            self.active.append(threads)
            self._apply()

    def remove(self, threads: int) -> None:
        with self.lock:
            self.active.remove(threads)
            self._apply()

    def _apply(self) -> None:
        for library, original in zip(self.libraries, self.originals, strict=True):
            library.set_num_threads(min([original, *self.active]))
            # Otherwise threadpoolctl would ignore every other thread, the host's included.
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()


@functools.cache
def _limits_of_process(process: int) -> _Limits:
    """A forked child gets its own, as the parent's lock may have been held."""
    return _Limits()


@contextlib.contextmanager
def limited_to(threads: int) -> Iterator[None]:
    limits = _limits_of_process(os.getpid())
    limits.add(threads)
    try:
        yield
    finally:
        limits.remove(threads)
