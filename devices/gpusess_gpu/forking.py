"""CUDA does not survive a fork: a child that calls it gets errors at best, and may hang."""

from __future__ import annotations

import os
import weakref

from gpusess.errors import FailedPreconditionError

EXPLANATION = (
    "This process was forked from one that had started CUDA, which does not survive a fork. "
    "Start processes with multiprocessing.get_context('spawn'), or fork before the first session."
)

is_forked = False
_has_started_cuda = False
_owners: weakref.WeakSet[object] = weakref.WeakSet()
_inherited: list[object] = []


def note_cuda_start() -> None:
    global _has_started_cuda
    _has_started_cuda = True


def keep_in_children(owner: object) -> None:
    """In a child, never let go of this owner of CUDA objects, whose destructors would call CUDA."""
    _owners.add(owner)


def refuse_if_forked() -> None:
    if is_forked:
        raise FailedPreconditionError.of(EXPLANATION)


def _note_fork() -> None:
    global is_forked
    is_forked = _has_started_cuda
    _inherited.extend(_owners)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
