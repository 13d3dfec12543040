"""Keeps Python's cycle collector from searching a large graph again and again as it is built."""

from __future__ import annotations

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def collection_paused() -> Iterator[None]:
    """Loading and planning make many objects and next to no garbage, and the searches would take a
    third of their time. Enter this under a `fork_safe_lock`, so that no child inherits the pause.
    """
    if not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
