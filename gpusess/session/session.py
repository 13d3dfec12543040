"""The session, as `tf.compat.v1.Session`."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Self

from gpusess.backend import SessionOptions
from gpusess.errors import InvalidArgumentError
from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph import defaults, importer
from gpusess.graph.foreign import as_graph
from gpusess.graph.graph import get_default_graph
from gpusess.runtime.partial_run import PartialRun
from gpusess.session.call import Call, Threading
from gpusess.session.factory import SessionFactory
from gpusess.session.feeds import Feed, feed_tensors, feed_values
from gpusess.session.fetches import Fetches, is_flat
from gpusess.session.file_runs import FileUse

_MAX_REMEMBERED_CALLS = 1024
_NO_FEEDS: Mapping[Any, Any] = {}


class DeviceAttributes(NamedTuple):
    name: str
    device_type: str
    memory_limit_bytes: int
    physical_device_desc: str


class Session:
    """Runs parts of a graph, which may be TensorFlow's. Many threads may share one session."""

    def __init__(
        self,
        target: str = "",
        graph: Any = None,
        config: Message | None = None,
        *,
        precision: Literal["float32", "tf32"] = "float32",
    ) -> None:
        if precision not in ("float32", "tf32"):
            raise ValueError(f"precision must be 'float32' or 'tf32', not {precision!r}")
        self.graph = get_default_graph() if graph is None else as_graph(graph)
        self.sess_str = target
        self._given_graph = graph  # A mirror holds TensorFlow's graph only weakly.
        self._direct = SessionFactory.create(_options(target, config, precision), self.graph)
        self._calls: dict[Any, Callable[..., Any]] = {}
        self._calls_with_options: dict[Any, Callable[..., Any]] = {}
        self._partial_runs: dict[str, tuple[PartialRun, FileUse]] = {}
        self._partial_run_numbers = itertools.count()
        self._exit_stack = contextlib.ExitStack()

    def run(
        self,
        fetches: Any,
        feed_dict: Mapping[Any, Any] | None = None,
        options: Message = None,
        run_metadata: Message = None,
        threading: Threading | None = None,
        keep_on_device: bool = False,
    ) -> Any:
        """The values of `fetches`, nested as they are, with None for an operation.

        threading:      For this run, a number of threads, "no_threads", or an Executor to run on.
        keep_on_device: Results that a GPU computed stay there, as CuPy arrays.
        """
        if feed_dict is None:
            feed_dict = _NO_FEEDS
        kind = type(fetches)
        spelled = (
            tuple(fetches) if kind is list else tuple(fetches.items()) if kind is dict else fetches
        )
        key = (kind, spelled, *feed_dict)
        if options is None and run_metadata is None and threading is None and not keep_on_device:
            try:
                call = self._calls.get(key)
            except TypeError:
                call = None
            if call is None:
                call = self.make_callable(fetches, feed_dict)
                _remember(self._calls, key, fetches, call)
            return call(*feed_dict.values())
        key = (keep_on_device, *key)
        call = self._calls_with_options.get(key) if _can_be_key(fetches) else None
        if call is None:
            call = self.make_callable(fetches, feed_dict, True, keep_on_device=keep_on_device)
            _remember(self._calls_with_options, key, fetches, call)
        values = feed_dict.values()
        return call(*values, options=options, run_metadata=run_metadata, threading=threading)

    def make_callable(
        self,
        fetches: Any,
        feed_list: Iterable[Any] | None = None,
        accept_options: bool = False,
        *,
        keep_on_device: bool = False,
    ) -> Callable[..., Any]:
        """A function from the values of `feed_list` to those of `fetches`.

        With `accept_options` it also takes `options`, `run_metadata` and `threading`, as `run`.
        """
        self._require_runnable()
        if isinstance(feed_list, str | bytes):
            raise TypeError(f"feed_list must be a list of tensors or names, not {feed_list!r}")
        call = Call(self._direct, fetches, list(feed_list or ()), keep_on_device)
        return call.with_options if accept_options else call.quick

    def partial_run_setup(self, fetches: Any, feeds: Any = None) -> str:
        """Declare all that the `partial_run` calls with the handle will feed and fetch."""
        self._require_runnable()
        keys = [] if feeds is None else feeds if isinstance(feeds, list | tuple) else [feeds]
        fed = list(dict.fromkeys(feed_tensors(self.graph, keys)))
        wanted = Fetches(self.graph, fetches)
        request = fed, list(wanted.tensors), list(wanted.targets)
        handle = f"partial_run_{next(self._partial_run_numbers)}"
        plan = self._direct.executor(*request).plan
        self._partial_runs[handle] = PartialRun(plan, *request), FileUse(plan, wanted.elements)
        return handle

    def partial_run(
        self, handle: str, fetches: Any, feed_dict: Mapping[Any, Any] | None = None
    ) -> Any:
        """Go on with a run. Each declared feed and fetch is used once, and each node runs once."""
        self._require_open()
        begun = self._partial_runs.get(handle)
        if begun is None:
            raise InvalidArgumentError.of(
                f"{handle!r} is not from partial_run_setup, or all of its fetches are done."
            )
        run, file_use = begun
        keys, values = list(feed_dict or ()), list((feed_dict or {}).values())
        pairs = zip(feed_tensors(self.graph, keys), feed_values(keys, values), strict=True)
        feeds = {x: Feed(x, self._direct.devices).convert(value) for x, value in pairs}
        wanted = Fetches(self.graph, fetches)
        with file_use.permitted(feeds):
            results = run.advance(feeds, wanted.elements, self._direct.poller())
        if run.is_finished:
            self._partial_runs.pop(handle, None)
        return wanted.pack(results)

    def extend(self, graph_def: Message) -> None:
        """Add nodes to the graph under their own names. They may read the nodes that it has."""
        self._require_open()
        importer.extend(self.graph, schema.adopt("GraphDef", graph_def))

    def _require_open(self) -> None:
        if self._direct.is_closed:
            self._direct.refuse()

    def _require_runnable(self) -> None:
        self._require_open()
        self.graph.assert_open()
        if not self.graph.version and not self.graph.get_operations():
            raise RuntimeError(
                "The Session graph is empty. Add operations to it before calling run()."
            )

    def list_devices(self) -> list[DeviceAttributes]:
        return [
            DeviceAttributes(
                device.name, device.device_type, device.memory_limit, device.description
            )
            for device in self._direct.devices.devices
        ]

    def memory_stats(self) -> dict[str, dict[str, int]]:
        """By device name, the figures of each device that manages memory of its own, in bytes."""
        figures = {device.name: device.memory_stats() for device in self._direct.devices.devices}
        return {name: stats for name, stats in figures.items() if stats}

    @property
    def graph_def(self) -> Message:
        return self.graph.as_graph_def(
            add_shapes=self._direct.options.config.graph_options.infer_shapes
        )

    def as_default(self) -> contextlib.AbstractContextManager[Self]:
        """Have `Tensor.eval` and `Operation.run` use this session. Leaving does not close it."""
        return defaults.sessions.pushed(self)

    def close(self) -> None:
        """Free the session's resources, and cancel the runs that are under way."""
        self._direct.was_reset = False
        self._direct.close()
        self._calls, self._calls_with_options, self._partial_runs = {}, {}, {}

    @staticmethod
    def reset(target: str, containers: Sequence[str] | None = None, config: Message = None) -> None:
        """Clear the containers, and close every session of the target's factory."""
        options = _options(target, config)
        SessionFactory.get_factory(options).reset(options, containers or ())

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(self.graph.as_default())
        self._exit_stack.enter_context(self.as_default())
        return self

    def __exit__(self, *exception: object) -> None:
        self._exit_stack.close()
        self.close()


class InteractiveSession(Session):
    """A session that is the default one until it is closed."""

    def __init__(self, target: str = "", graph: Any = None, config: Message = None) -> None:
        config = _options(target, config).config
        config.graph_options.place_pruned_graph = True
        super().__init__(target, graph, config)
        if graph is not None:
            self._exit_stack.enter_context(self.graph.as_default())
        self._exit_stack.enter_context(self.as_default())

    def close(self) -> None:
        self._exit_stack.close()
        super().close()


def _options(
    target: str | bytes, config: Message, precision: Literal["float32", "tf32"] = "float32"
) -> SessionOptions:
    if not isinstance(target, str | bytes):
        raise TypeError(f"target must be a string, not {type(target).__name__}")
    config = schema.ConfigProto() if config is None else schema.adopt("ConfigProto", config)
    return SessionOptions(target if isinstance(target, str) else target.decode(), config, precision)


def _can_be_key(fetches: Any) -> bool:
    """Nested fetches could be equal as keys and yet differ in their containers."""
    if isinstance(fetches, Mapping | list | tuple):
        items = fetches.values() if isinstance(fetches, Mapping) else fetches
        is_known_container = isinstance(fetches, tuple) or type(fetches) in (list, dict)
        return is_known_container and is_flat(fetches) and all(map(_can_be_key, items))
    try:
        hash(fetches)
    except TypeError:  # TensorFlow's variables refuse.
        return False
    return True


def _remember(calls: dict[Any, Any], key: Any, fetches: Any, call: Callable[..., Any]) -> None:
    if _can_be_key(fetches):
        if len(calls) >= _MAX_REMEMBERED_CALLS:
            calls.clear()
        calls[key] = call
