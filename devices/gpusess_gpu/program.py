"""Compiled functions, and the cache of the CUDA graphs that replay them."""

from __future__ import annotations

import itertools
import threading
import weakref
from typing import TYPE_CHECKING, Any

from gpusess.backend import KernelTime
from gpusess.compiler.function import Function
from gpusess.errors import CancelledError
from gpusess_gpu import forking
from gpusess_gpu.code import Code
from gpusess_gpu.context import CUDA_ERRORS
from gpusess_gpu.replay import Replay

if TYPE_CHECKING:
    from gpusess_gpu.device import GpuDevice

_clock = itertools.count()


class GpuProgram:
    """Concurrent runs each take a replay, so a warm run needs no lock."""

    def __init__(self, device: GpuDevice, function: Function) -> None:
        self._device = device
        with device.context.current():
            self._code: Code | None = Code(device, function)
        self.idle: list[Replay] = []
        self.last_used = next(_clock)
        self.replay_bytes = self._code.replay_bytes
        forking.keep_in_children(self)

    def run(self, *arrays: Any) -> tuple[Any, ...]:
        forking.refuse_if_forked()
        self.last_used = next(_clock)
        try:
            replay = self.idle.pop()
        except IndexError:
            replay = self._new_replay()
        try:
            results = replay.run(arrays)
        except CUDA_ERRORS as error:
            raise self._device.context.translated(error) from error
        if self._code is not None:
            self.idle.append(replay)
        return results

    def profile(self, *arrays: Any) -> list[KernelTime]:
        replay = self._new_replay()
        times = zip(replay.code.labels(), replay.profile(arrays), strict=True)
        return [KernelTime(*label, seconds) for label, seconds in times]

    def _new_replay(self) -> Replay:
        code = self._code
        if code is None:
            raise CancelledError.of("The session was closed during the run.")
        with self._device.context.current():
            self._device.programs.make_room(code.replay_bytes)
            return Replay(code, self._device.context, self._device.enqueuing)

    def close(self) -> None:
        self._code = None
        self.idle.clear()


class Programs:
    """A device's programs. Their idle replays are a cache, which is kept within a budget."""

    def __init__(self, budget: int) -> None:
        self.budget = budget
        self._programs: weakref.WeakSet[GpuProgram] = weakref.WeakSet()
        self._lock = threading.Lock()

    def add(self, program: GpuProgram) -> None:
        with self._lock:
            self._programs.add(program)

    def _oldest_first(self) -> list[GpuProgram]:
        with self._lock:
            return sorted(self._programs, key=lambda program: program.last_used)

    @property
    def idle_bytes(self) -> int:
        return sum(len(program.idle) * program.replay_bytes for program in self._oldest_first())

    def make_room(self, size: int) -> None:
        excess = self.idle_bytes + size - self.budget
        for program in self._oldest_first():
            if excess > 0:
                excess -= len(program.idle) * program.replay_bytes
                program.idle.clear()

    def drop_replays(self) -> None:
        for program in self._oldest_first():
            program.idle.clear()

    def close(self) -> None:
        for program in self._oldest_first():
            program.close()
