"""One request, of fetches and feeds, made ready to run many times."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gpusess.errors import OpError
from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph.sparse import components
from gpusess.session import file_runs
from gpusess.session.direct import DirectSession
from gpusess.session.feeds import Feed, feed_tensors, feed_values
from gpusess.session.fetches import Fetches
from gpusess.session.metadata import Recording

if TYPE_CHECKING:
    from concurrent.futures import Executor

type Threading = int | str | Executor


class Call:
    """`quick(*values)` is the whole of a warm run; `with_options` is for all else."""

    def __init__(
        self, direct: DirectSession, fetches: Any, keys: Sequence[Any], keep_on_device: bool
    ) -> None:
        self._direct, self._keys = direct, keys
        self._wanted = Fetches(direct.graph, fetches)
        self._feeds = [Feed(x, direct.devices) for x in feed_tensors(direct.graph, keys)]
        self._has_nested_keys = any(isinstance(components(key), tuple) for key in keys)
        # Of two feeds for one tensor the last counts, and fetching a fed tensor gives the feed.
        self._position = {feed.tensor: index for index, feed in enumerate(self._feeds)}
        computed = [x for x in self._wanted.tensors if x not in self._position]
        self._is_plain = len(self._position) == len(self._feeds)
        self._is_plain &= len(computed) == len(self._wanted.tensors)
        self._executor = executor = direct.executor(
            list(self._position), computed, list(self._wanted.targets), keep_on_device
        )
        self._execute = file_runs.runner(executor, list(self._position), self._wanted.elements)
        pack, run = self._wanted.pack, self._run
        self.quick: Callable[..., Any] = lambda *values: pack(run(values))
        if self._is_plain and not self._has_nested_keys:
            self.quick = lambda *values: pack(executor.shortcut(*values) or run(values))

    def with_options(
        self,
        *values: Any,
        options: Message = None,
        run_metadata: Message = None,
        threading: Threading | None = None,
    ) -> Any:
        options = schema.RunOptions() if options is None else schema.adopt("RunOptions", options)
        recording = None
        if run_metadata is not None:
            recording = Recording(self._executor.plan, options, self._direct.options.config)
        with contextlib.ExitStack() as stack:
            if threading is not None:
                for device in self._direct.devices.devices:
                    stack.enter_context(device.threading(_checked(threading)))
            results = self._run(values, options.timeout_in_ms, recording)
        if recording:
            run_metadata.ParseFromString(recording.metadata().SerializeToString())
        return self._wanted.pack(results)

    def _run(
        self, values: Sequence[Any], timeout_in_ms: int = 0, recording: Recording | None = None
    ) -> Sequence[Any]:
        direct, executor, position = self._direct, self._executor, self._position
        if direct.is_closed:
            direct.refuse(is_fed=bool(self._feeds))
        if self._has_nested_keys or len(values) != len(self._keys):
            values = list(feed_values(self._keys, values))
        given = arrays = list(map(Feed.convert, self._feeds, values))
        if not self._is_plain:
            given = [arrays[index] for index in position.values()]
        observe = recording.observe if recording and recording.needs_steps else None
        results = None if observe else executor.shortcut(*given)
        if not results:
            # Closing takes variables and tables away, so what a run then comes to is not trusted.
            try:
                results = self._execute(given, direct.poller(timeout_in_ms), observe)
            except OpError:
                direct.poll()
                raise
            direct.poll()
        if self._is_plain:
            return results
        remaining = iter(results)
        return [
            arrays[position[x]] if x in position else next(remaining) for x in self._wanted.tensors
        ]


def _checked(threading: Threading) -> int | Executor:
    if threading == "no_threads":
        return 1
    is_count = isinstance(threading, int) and threading > 0
    if isinstance(threading, str) or not (is_count or hasattr(threading, "submit")):
        raise ValueError(
            f"threading is a number of threads, 'no_threads' or an Executor, not {threading!r}"
        )
    return threading
