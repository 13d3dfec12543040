"""Chooses, by the target, what serves a session."""

from __future__ import annotations

import abc
import logging

from gpusess.backend import SessionOptions
from gpusess.errors import InternalError, NotFoundError
from gpusess.graph.graph import Graph
from gpusess.session.direct import DirectSession

_factories: dict[str, SessionFactory] = {}


class SessionFactory(abc.ABC):
    """Exactly one registered factory must accept a session's options."""

    @abc.abstractmethod
    def accepts_options(self, options: SessionOptions) -> bool: ...

    @abc.abstractmethod
    def new_session(self, options: SessionOptions, graph: Graph) -> DirectSession: ...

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
    def accepts_options(self, options: SessionOptions) -> bool:
        return options.target == ""

    def new_session(self, options: SessionOptions, graph: Graph) -> DirectSession:
        return DirectSession(options, graph)


SessionFactory.register("DIRECT_SESSION", _DirectFactory())
