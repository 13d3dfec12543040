"""The default graph and the default session of each thread."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any


class DefaultStack[T](threading.local):
    def __init__(self) -> None:
        self._items: list[T] = []

    @property
    def top(self) -> T | None:
        return self._items[-1] if self._items else None

    @contextlib.contextmanager
    def pushed(self, item: T) -> Iterator[T]:
        items = self._items
        items.append(item)
        try:
            yield item
        finally:
            # Interactive sessions may be closed in any order.
            del items[-1 - items[::-1].index(item)]


sessions = DefaultStack[Any]()


def get_default_session() -> Any:
    """The innermost session whose `as_default` or `with` block the thread is in, or None."""
    return sessions.top


def run_in(session: Any, element: Any, feed_dict: Any) -> Any:
    """Run a tensor or an operation in the given session, or else in the default one."""
    session = session or sessions.top
    if session is None:
        raise ValueError(
            f"Cannot evaluate {element.name!r}: there is no default session. "
            "Use `with session.as_default()`, or pass `session=`."
        )
    return session.run(element, feed_dict)
