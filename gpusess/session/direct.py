"""What a session owns: its devices, its resources and its executors."""

from __future__ import annotations

import threading
from collections.abc import Sequence

from gpusess.backend import DeviceFactory, SessionOptions
from gpusess.errors import CancelledError
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Operation, Tensor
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
        self._placer = Placer(self.devices, options.config)
        self._executors: dict[object, Executor] = {}
        self._planning = threading.Lock()

    def executor(
        self, feeds: Sequence[Tensor], fetches: Sequence[Tensor], targets: Sequence[Operation]
    ) -> Executor:
        key = tuple(feeds), tuple(fetches), frozenset(targets)
        if key not in self._executors:
            with self._planning:
                if key not in self._executors:
                    plan = Plan(self.graph, self._placer, self.resources, feeds, fetches, targets)
                    self._executors[key] = Executor(plan)
        return self._executors[key]

    def poll(self) -> None:
        if self.is_closed:
            raise CancelledError.of("Session has been closed.")

    def close(self) -> None:
        self.is_closed = True
        for executor in list(self._executors.values()):
            executor.forget_programs()
        self._executors = {}
        self.resources.containers = {}
        for device in self.devices.devices:
            device.close()
