"""Locks that a forked child finds free, with what they guard in a whole state.

A child has only the thread that forked, so a lock that another thread held would stay taken for
good. A fork therefore first takes every lock made here. Using one costs no more than an RLock.
"""

from __future__ import annotations

import os
import threading
import weakref

_PATIENCE_IN_SECONDS = 0.05

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_making = threading.RLock()
_held_for_fork: list[threading.RLock] = []


def fork_safe_lock() -> threading.RLock:
    lock = threading.RLock()
    with _making:
        _locks.add(lock)
    return lock


def _take_all() -> None:
    """Locks nest in many orders. So if one stays busy, let the others go and take that first."""
    first: threading.RLock | None = _making
    while first:
        first.acquire()
        held = [first]
        try:
            first = _take_each([_making], held) or _take_each(list(_locks), held)
        finally:  # Ctrl-C does not stop a fork, and must not leave the parent's locks taken.
            if first:
                _release(held)
    _held_for_fork.extend(held)


def _take_each(locks: list[threading.RLock], held: list[threading.RLock]) -> threading.RLock | None:
    """Stops at a lock that stays busy, and gives it."""
    for lock in locks:
        if not lock.acquire(timeout=_PATIENCE_IN_SECONDS):
            return lock
        held.append(lock)
    return None


def _release(held: list[threading.RLock]) -> None:
    locks = held.copy()
    held.clear()
    for lock in locks:
        lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_take_all,
        after_in_parent=lambda: _release(_held_for_fork),
        after_in_child=lambda: _release(_held_for_fork),
    )
