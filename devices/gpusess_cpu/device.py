"""The CPU device."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import numpy as np

from gpusess.backend import Device, DeviceFactory, Program, SessionOptions
from gpusess.compiler.function import Function
from gpusess.compiler.fusion import is_fusible
from gpusess.primitives import Value
from gpusess_cpu import arithmetic, blas, convolutions, entry, pool, program, rewrites
from gpusess_cpu.target import host_target

if TYPE_CHECKING:
    from concurrent.futures import Executor

_threads_of_run: ContextVar[int] = ContextVar("threads_of_run")


class CpuDevice(Device):
    device_type = "CPU"

    def __init__(self, index: int, threads: int) -> None:
        super().__init__(index)
        self.threads = threads
        self.target = host_target()
        self._cpus = pool.usable_cpus()
        self._spare_scratch = np.full(entry.SPARE_SCRATCH_BLOCKS, None, object)

    def close(self) -> None:
        self._spare_scratch[:] = None

    @contextlib.contextmanager
    def threading(self, choice: int | Executor) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if isinstance(choice, int):
                chosen = pool.shared_pool(min(choice, self._cpus), self.target)
            else:
                chosen = stack.enter_context(pool.borrowed_pool(choice, self._cpus, self.target))
            stack.enter_context(entry.using_pool(chosen))
            # BLAS cannot use the host's executor, so then it gets no threads.
            token = _threads_of_run.set(choice if isinstance(choice, int) else 1)
            stack.callback(_threads_of_run.reset, token)
            yield

    def activated(self) -> contextlib.AbstractContextManager[Any]:
        threads = _threads_of_run.get(self.threads)
        return blas.limited_to(threads) if threads < self._cpus else contextlib.nullcontext()

    def rewrite(self, value: Value) -> Value | None:
        return rewrites.rewrite(value, self.target)

    def fast_form(self, value: Value) -> tuple[Value, Value] | None:
        return convolutions.fast_form(value, self.target)

    def generates(self, value: Value) -> bool:
        if not arithmetic.has_dtypes(value):
            return False
        if value.primitive.is_elementwise:
            return arithmetic.is_supported(value)
        return is_fusible(value) or value.primitive in program.CALLS

    def generate(self, function: Function) -> Program:
        with self.activated():  # Packing weights may multiply matrices.
            return program.build(function, self.target, self._spare_scratch, self._pool)

    def _pool(self) -> pool.Pool | None:
        return pool.shared_pool(self.threads, self.target) if self.threads > 1 else None


class Factory(DeviceFactory):
    def create_devices(self, options: SessionOptions, limit: int | None) -> list[Device]:
        asked = 1 if options.target == "no_threads" else options.config.intra_op_parallelism_threads
        threads = min(asked, pool.usable_cpus()) if asked > 0 else pool.usable_cpus()
        return [CpuDevice(index, threads) for index in range(limit or 1)]
