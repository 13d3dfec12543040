"""CUDA does not survive a fork: a child that calls it gets errors at best, and may hang."""

from __future__ import annotations

import os

from gpusess.errors import FailedPreconditionError

EXPLANATION = (
    "This process was forked from one that had started CUDA, which does not survive a fork. "
    "Start processes with multiprocessing.get_context('spawn'), or fork before the first session."
)

is_forked = False
_has_started_cuda = False


def note_cuda_start() -> None:
    global _has_started_cuda
    _has_started_cuda = True


def refuse_if_forked() -> None:
    if is_forked:
        raise FailedPreconditionError.of(EXPLANATION)


def _note_fork() -> None:
    global is_forked
    is_forked = _has_started_cuda


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
