"""Runs the plans that use files, under a permit that follows from what the caller asked for."""

from __future__ import annotations

import contextlib
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import numpy as np

from gpusess import dtypes
from gpusess.formats.file_rules import FILE_OPS, RESTORING_OPS, Permit, permitted
from gpusess.graph.operation import Operation, Tensor
from gpusess.runtime.executor import Executor, Observer
from gpusess.runtime.plan import Plan
from gpusess.session.restoring import run_all_or_nothing

# The names that TensorFlow gives the input of a saver. Whoever feeds one knows what it is for.
_SAVER_INPUT = re.compile(r"(?i)(?:.*/)?(?:\w*save\w*/Const|saver_filename)(?:_\d+)?")

_stated: ContextVar[tuple[list[str], list[str]] | None] = ContextVar("stated", default=None)


@contextlib.contextmanager
def granting_only(*, restore: Sequence[str] = (), save: Sequence[str] = ()) -> Iterator[None]:
    """For the runs that a saver or a loader makes: these prefixes count, and not what is fed."""
    token = _stated.set((list(restore), list(save)))
    try:
        yield
    finally:
        _stated.reset(token)


class FileUse:
    """The file ops of a plan, and the operations that the caller named in asking for it."""

    def __init__(self, plan: Plan, requested: Iterable[Tensor | Operation]) -> None:
        self._rules = plan.graph.files
        self.nodes = [node for node in plan.nodes if node.type in FILE_OPS]
        self._requested = [(x.op if isinstance(x, Tensor) else x).name for x in requested]
        # A node of a function can have the name of one of the caller's.
        own = {x.name for x in self.nodes if x.name in self._rules.own_nodes}
        self._own = own - {x.name for x in self.nodes if x.name != x.origin.name}

    def permitted(self, feeds: Mapping[Tensor, Any]) -> contextlib.AbstractContextManager[None]:
        if stated := _stated.get():
            sources = np.array(list(map(os.fsencode, stated[0])), object)
            return permitted(Permit(self._rules, (), [sources], stated[1], self._own))
        strings = {x: array for x, array in feeds.items() if x.dtype.base_dtype is dtypes.string}
        # A saver is fed what a model's `checkpoint` file says, which may be any path.
        files = [x for fed, x in strings.items() if not _SAVER_INPUT.fullmatch(fed.op.name)]
        destinations = [
            os.fsdecode(array.item())
            for fed, array in strings.items()
            if array.ndim == 0 and self._is_destination(fed)
        ]
        return permitted(Permit(self._rules, files, [*strings.values()], destinations, self._own))

    def _is_destination(self, fed: Tensor) -> bool:
        """Where the graph sends a string proves nothing, since the graph is what is in doubt."""
        return (
            bool(_SAVER_INPUT.fullmatch(fed.op.name))
            and self._rules.never_saving.isdisjoint([fed.op.name, *self._requested])
            and not any("restore" in name.rpartition("/")[2].lower() for name in self._requested)
        )


def runner(
    executor: Executor, feeds: Sequence[Tensor], requested: Iterable[Tensor | Operation]
) -> Callable[..., list[Any]]:
    """What to call in place of `executor.run`. For most plans it is just that."""
    plan = executor.plan
    use = FileUse(plan, requested)
    if not use.nodes:
        return executor.run
    is_restore = not plan.fetch_slots and any(node.type in RESTORING_OPS for node in use.nodes)

    def run(
        arrays: Sequence[Any], poll: Callable[[], None], observe: Observer | None = None
    ) -> list[Any]:
        with use.permitted(dict(zip(feeds, arrays, strict=True))):
            if not is_restore:
                return executor.run(arrays, poll, observe)
            run_all_or_nothing(plan, arrays, poll, observe)
            return []

    return run
