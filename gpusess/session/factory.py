"""Chooses, by the target, what serves a session."""

from __future__ import annotations

import abc
import logging
import weakref
from collections.abc import Sequence

from gpusess.backend import SessionOptions
from gpusess.errors import InternalError, NotFoundError
from gpusess.graph.graph import Graph
from gpusess.locks import fork_safe_lock
from gpusess.session.direct import DirectSession

_factories: dict[str, SessionFactory] = {}
_makers: weakref.WeakKeyDictionary[DirectSession, SessionFactory] = weakref.WeakKeyDictionary()
_makers_lock = fork_safe_lock()


class SessionFactory(abc.ABC):
    """Exactly one registered factory must accept a session's options."""

    @abc.abstractmethod
    def accepts_options(self, options: SessionOptions) -> bool: ...

    @abc.abstractmethod
    def new_session(self, options: SessionOptions, graph: Graph) -> DirectSession: ...

    def live_sessions(self) -> list[DirectSession]:
        """The sessions of this factory that are neither closed nor garbage."""
        with _makers_lock:
            return [x for x, maker in _makers.items() if maker is self and not x.is_closed]

    def reset(self, options: SessionOptions, containers: Sequence[str]) -> None:
        for session in self.live_sessions():
            session.reset(containers)

    @staticmethod
    def create(options: SessionOptions, graph: Graph) -> DirectSession:
        factory = SessionFactory.get_factory(options)
        session = factory.new_session(options, graph)
        with _makers_lock:
            _makers[session] = factory
        return session

    @staticmethod
    def unregister(name: str) -> None:
        del _factories[name]

    @staticmethod
    def register(name: str, factory: SessionFactory) -> None:
        """As in TensorFlow, the first factory of a name stays."""
        if _factories.setdefault(name, factory) is not factory:
            logging.getLogger("gpusess").error("Two session factories are named %r", name)

    @staticmethod
    def get_factory(options: SessionOptions) -> SessionFactory:
        names = [name for name, factory in _factories.items() if factory.accepts_options(options)]
        if not names:
            raise NotFoundError.of(
                f"No session factory accepts the target {options.target!r}. "
                f"The registered factories are {', '.join(_factories)}."
            )
        if len(names) > 1:
            raise InternalError.of(
                f"Several factories accept the target {options.target!r}: {', '.join(names)}"
            )
        return _factories[names[0]]


class _DirectFactory(SessionFactory):
    """The devices read the target: under "no_threads" they keep to the caller's thread."""

    def __init__(self, target: str) -> None:
        self._target = target

    def accepts_options(self, options: SessionOptions) -> bool:
        return options.target == self._target

    def new_session(self, options: SessionOptions, graph: Graph) -> DirectSession:
        return DirectSession(options, graph)


SessionFactory.register("DIRECT_SESSION", _DirectFactory(""))
SessionFactory.register("NOTHREADS_SESSION", _DirectFactory("no_threads"))
