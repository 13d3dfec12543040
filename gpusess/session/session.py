"""The session, as `tf.compat.v1.Session`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from gpusess.backend import SessionOptions
from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph.graph import Graph, get_default_graph
from gpusess.graph.operation import Tensor
from gpusess.session.factory import SessionFactory
from gpusess.session.feeds import Feed
from gpusess.session.fetches import Fetches, is_flat

_MAX_REMEMBERED_CALLS = 1024
_NO_FEEDS: Mapping[Any, Any] = {}


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int
    physical_device_desc: str


class Session:
    """Runs parts of a graph. Many threads may share one session."""

    def __init__(
        self,
        target: str = "",
        graph: Graph | None = None,
        config: Message | None = None,
        *,
        precision: Literal["float32", "tf32"] = "float32",
    ) -> None:
        if graph is not None and not isinstance(graph, Graph):
            raise TypeError(f"graph must be a Graph, not {type(graph).__name__}")
        if precision not in ("float32", "tf32"):
            raise ValueError(f"precision must be 'float32' or 'tf32', not {precision!r}")
        config = schema.ConfigProto() if config is None else schema.adopt("ConfigProto", config)
        options = SessionOptions(target, config, precision)
        self.graph = get_default_graph() if graph is None else graph
        self.sess_str = target
        self._direct = SessionFactory.get_factory(options).new_session(options, self.graph)
        self._calls: dict[Any, Callable[..., Any]] = {}
        self._exit_stack = contextlib.ExitStack()

    def run(self, fetches: Any, feed_dict: Mapping[Any, Any] | None = None) -> Any:
        """The values of `fetches`, nested as they are, with None for an operation."""
        if feed_dict is None:
            feed_dict = _NO_FEEDS
        kind = type(fetches)
        spelled = (
            tuple(fetches) if kind is list else tuple(fetches.items()) if kind is dict else fetches
        )
        key = (kind, spelled, *feed_dict)
        try:
            call = self._calls[key]
        except (KeyError, TypeError):
            call = self.make_callable(fetches, feed_dict)
            # Nested fetches could be equal as keys and yet differ in their containers.
            if kind in (str, Tensor) or (kind in (list, tuple, dict) and is_flat(fetches)):
                if len(self._calls) >= _MAX_REMEMBERED_CALLS:
                    self._calls = {}
                self._calls[key] = call
        return call(*feed_dict.values())

    def make_callable(
        self, fetches: Any, feed_list: Iterable[Any] | None = None
    ) -> Callable[..., Any]:
        """A function from the values of `feed_list` to those of `fetches`."""
        self._require_open()
        if not self.graph.version:
            raise RuntimeError(
                "The Session graph is empty. Add operations to it before calling run()."
            )
        wanted = Fetches(self.graph, fetches)
        feeds = [Feed(self._feed_tensor(key)) for key in feed_list or ()]
        # Of two feeds for one tensor the last counts, and fetching a fed tensor gives the feed.
        position = {feed.tensor: index for index, feed in enumerate(feeds)}
        computed = [tensor for tensor in wanted.tensors if tensor not in position]
        executor = self._direct.executor(list(position), computed, list(wanted.targets))
        poll, pack = self._direct.poll, wanted.pack

        def convert_and_run(values: Sequence[Any]) -> Sequence[Any]:
            if feeds:
                self._require_open()
            poll()
            if len(values) != len(feeds):
                raise TypeError(f"Expected {len(feeds)} values to feed, got {len(values)}")
            arrays = [feed.convert(value) for feed, value in zip(feeds, values, strict=True)]
            given = [arrays[index] for index in position.values()]
            results = executor.shortcut(*given) or executor.run(given, poll)
            if len(computed) == len(wanted.tensors):
                return results
            remaining = iter(results)
            return [
                arrays[position[x]] if x in position else next(remaining) for x in wanted.tensors
            ]

        if len(position) < len(feeds) or len(computed) < len(wanted.tensors):
            return lambda *values: pack(convert_and_run(values))
        return lambda *values: pack(executor.shortcut(*values) or convert_and_run(values))

    def _feed_tensor(self, key: Any) -> Tensor:
        try:
            tensor = self.graph.as_graph_element(key, allow_operation=False)
        except (KeyError, TypeError, ValueError) as error:
            raise TypeError(f"Cannot interpret feed_dict key as Tensor: {error.args[0]}") from None
        assert isinstance(tensor, Tensor)
        return tensor

    def _require_open(self) -> None:
        if self._direct.is_closed:
            raise RuntimeError("Attempted to use a closed Session.")

    def list_devices(self) -> list[DeviceAttributes]:
        return [
            DeviceAttributes(
                device.name, device.device_type, device.memory_limit, device.description
            )
            for device in self._direct.devices.devices
        ]

    @property
    def graph_def(self) -> Message:
        return self.graph.as_graph_def()

    def close(self) -> None:
        self._direct.close()
        self._calls = {}

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self.graph.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()
        self.close()
