"""What a session owns: its devices, its resources and its executors."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from gpusess.backend import DeviceFactory, SessionOptions
from gpusess.errors import CancelledError, DeadlineExceededError
from gpusess.garbage import collection_paused
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.locks import fork_safe_lock
from gpusess.ops.resources import ResourceManager
from gpusess.runtime.executor import Executor
from gpusess.runtime.placement import Placer
from gpusess.runtime.plan import Plan


class DirectSession:
    """Runs a graph in this process. `Session` adds TensorFlow's calling conventions."""

    def __init__(self, options: SessionOptions, graph: Graph) -> None:
        self.options = options
        self.graph = graph
        self.devices = DeviceFactory.add_devices(options)
        self.resources = ResourceManager()
        self.is_closed = False
        self.was_reset = False  # Closed by `Session.reset`, and not by its owner.
        self._timeout_in_ms: int = options.config.operation_timeout_in_ms
        self._placer = Placer(self.devices, options.config)
        self._executors: dict[object, Executor] = {}
        self._planning = fork_safe_lock()

    def executor(
        self,
        feeds: Sequence[Tensor],
        fetches: Sequence[Tensor],
        targets: Sequence[Operation],
        keep_on_device: bool = False,
    ) -> Executor:
        key = tuple(feeds), tuple(fetches), frozenset(targets), keep_on_device
        executor = self._executors.get(key)
        if executor is None:
            with self._planning, collection_paused():
                self.poll()
                executor = self._executors.get(key)
                if executor is None:
                    request = feeds, fetches, targets, keep_on_device
                    plan = Plan(self.graph, self._placer, self.resources, *request)
                    executor = self._executors[key] = Executor(plan)
        return executor

    def poll(self) -> None:
        if self.is_closed:
            raise CancelledError.of("Session has been closed.")

    def poller(self, timeout_in_ms: int = 0) -> Callable[[], None]:
        """`poll` for a run that starts now. Without a time-out of its own it has the config's."""
        limit = timeout_in_ms if timeout_in_ms > 0 else self._timeout_in_ms
        if limit <= 0:
            return self.poll
        deadline = time.monotonic() + limit / 1000

        def poll_with_deadline() -> None:
            self.poll()
            if time.monotonic() > deadline:
                raise DeadlineExceededError.of(f"The run timed out after {limit} ms.")

        return poll_with_deadline

    def refuse(self, is_fed: bool = True) -> NoReturn:
        """Raise what TensorFlow does for a run of a closed session."""
        if is_fed and not self.was_reset:
            raise RuntimeError("Attempted to use a closed Session.")
        raise CancelledError.of("Session has been closed.")

    def reset(self, containers: Sequence[str]) -> None:
        """Close. No other session shares this one's containers, so all of them go."""
        self.was_reset = True
        self.close()

    def close(self) -> None:
        """Runs that are under way end at their next `poll`."""
        with self._planning:
            if self.is_closed:
                return
            self.is_closed = True
            executors, self._executors = self._executors, {}
        for executor in executors.values():
            executor.forget_programs()
        self.resources.containers = {}
        for device in self.devices.devices:
            device.close()
