"""A place where primitives run."""

from __future__ import annotations

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from gpusess.backend import interpreter
from gpusess.backend.device_spec import DeviceSpec
from gpusess.compiler.function import Function
from gpusess.compiler.hoisting import hoist_input_products
from gpusess.compiler.scaling import fold_scales_into_weights
from gpusess.compiler.simplify import simplify
from gpusess.compiler.speculation import with_fast_forms
from gpusess.compiler.stages import split
from gpusess.compiler.subsampling import skip_unread_pixels
from gpusess.primitives.layout import Shape
from gpusess.primitives.value import Array, Dtype, Value

if TYPE_CHECKING:
    from concurrent.futures import Executor

_DLPACK_HOST_MEMORY = (1, 3)  # kDLCPU and kDLCUDAHost.


class KernelTime(NamedTuple):
    node: str  # The node of the graph that the kernel mainly serves.
    kernel: str
    seconds: float


class Program(NamedTuple):
    """A compiled Function. Many threads may call it at once.

    run:     Takes arrays of the function's dtypes and shapes, with any strides, and writes to none.
             Gives a tuple of new, contiguous arrays that nothing else refers to.
    try_run: The same, but takes any objects and gives None unless they are such arrays. A back
             end supplies it if it can make that test faster than Python.
    profile: Runs like `run`, but gives the time of each kernel, if the back end can tell.
    """

    run: Callable[..., tuple[Any, ...]]
    try_run: Callable[..., tuple[Any, ...] | None] | None = None
    profile: Callable[..., list[KernelTime]] | None = None


class Device:
    """A device that keeps its arrays in the host's memory and runs every primitive with NumPy.

    A back end overrides the array methods if it has memory of its own, and the compiler methods
    if it generates code. A device belongs to one session.
    """

    device_type: ClassVar[str]
    is_host: ClassVar[bool] = True  # Whether its arrays are NumPy's.
    xp: Any = np  # The array library of the primitives that run uncompiled.

    def __init__(self, index: int, memory_limit: int = 256 << 20, description: str = "") -> None:
        self.spec = DeviceSpec("localhost", 0, 0, self.device_type, index)
        self.name = self.spec.to_string()
        self.memory_limit = memory_limit
        self.description = description
        self.generates_code = os.environ.get("GPUSESS_JIT") != "0"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    def close(self) -> None:
        """Give back what the device holds. Runs that are under way must still end safely."""

    def threading(self, choice: int | Executor) -> contextlib.AbstractContextManager[Any]:
        """Within this context, the calling thread's runs use that many threads or that executor."""
        return contextlib.nullcontext()

    # Arrays

    def holds(self, array: Any) -> bool:
        return isinstance(array, np.ndarray)

    def upload(self, array: Array) -> Any:
        """A host array in this device's memory."""
        return array

    def download(self, array: Any) -> Array:
        """One of this device's arrays in the host's memory."""
        return np.asarray(array)

    def receive(self, array: Any, source: Device) -> Any:
        """Another device's array in this device's memory."""
        return self.upload(source.download(array))

    def adopt(self, foreign: Any) -> Any | None:
        """Another library's array as one of this device's, or None if it lives elsewhere.

        Nothing is copied, and the device's work waits for the work that is filling the array.
        """
        is_here = self.is_host and hasattr(foreign, "__dlpack_device__")
        if is_here and foreign.__dlpack_device__()[0] in _DLPACK_HOST_MEMORY:
            return np.from_dlpack(foreign)
        return None

    def allocate(self, shape: Shape, dtype: Dtype) -> Any:
        """An uninitialized array in this device's memory."""
        return np.empty(shape, dtype)

    def allocate_pinned(self, shape: Shape, dtype: Dtype) -> Array:
        """An uninitialized host array that this device copies from and to at its best speed."""
        return np.empty(shape, dtype)

    def memory_stats(self) -> dict[str, int]:
        """Figures in bytes, by name, if the device manages memory of its own."""
        return {}

    def constant(self, value: Value) -> Any:
        """The array of a constant, for primitives that run uncompiled."""
        return self.upload(value.array)

    def activated(self) -> contextlib.AbstractContextManager[Any]:
        """A context in which `xp` works on this device."""
        return contextlib.nullcontext()

    def evaluates(self, value: Value) -> bool:
        """Whether `xp` can compute a value; if not, NumPy does, on copies."""
        return self.is_host or not value.primitive.host_only

    # Compiler

    def rewrite(self, value: Value) -> Value | None:
        """A form of the value that suits the generated code; see `compiler.simplify.Rule`."""
        return None

    def fast_form(self, value: Value) -> tuple[Value, Value] | None:
        """A faster form that is right for most inputs, and a boolean that says whether it was. If
        it was not, the whole function is computed again without such forms."""
        return None

    def generates(self, value: Value) -> bool:
        """Whether `generate` can compute a value, given its inputs."""
        return False

    def generate(self, function: Function) -> Program:
        """Compile a function, all of whose computed values the device `generates`."""
        raise NotImplementedError

    def compile(self, function: Function) -> Program:
        if not self.generates_code:
            return Program(interpreter.interpret(self, simplify(function, lambda value: None)))
        function = skip_unread_pixels(fold_scales_into_weights(function))
        fast = with_fast_forms(function, self.fast_form)
        if fast is None:
            return self._compile_as_it_is(function)
        usual = self._compile_as_it_is(fast)

        @functools.cache
        def careful() -> Program:
            with self.activated():
                return self._compile_as_it_is(function)

        def run(*arrays: Any) -> tuple[Any, ...]:
            *outputs, is_trusted = usual.run(*arrays)
            return tuple(outputs) if is_trusted else careful().run(*arrays)

        return Program(run, profile=usual.profile)

    def _compile_as_it_is(self, function: Function) -> Program:
        function = simplify(hoist_input_products(function), self.rewrite)
        stages = split(function, self.generates)
        programs: Sequence[Program] = [
            self.generate(part) if is_generated else Program(interpreter.interpret(self, part))
            for part, is_generated in stages
        ]
        if stages[0].function is function:
            return programs[0]
        return self._chained(function, [part for part, _ in stages], programs)

    def _chained(
        self, function: Function, parts: Sequence[Function], programs: Sequence[Program]
    ) -> Program:
        def chain(runs: Iterable[Callable[..., tuple[Any, ...]]]) -> Callable[..., tuple[Any, ...]]:
            steps = [
                interpreter.Step(run, *ends) for run, ends in zip(runs, boundaries, strict=True)
            ]
            return interpreter.chain(self, function, steps)

        def profile(*arrays: Any) -> list[KernelTime]:
            times: list[KernelTime] = []
            origins = function.all_origins()

            def timed(program: Program, part: Function, *given: Any) -> tuple[Any, ...]:
                start = time.perf_counter()
                results = program.run(*given)
                seconds, last = time.perf_counter() - start, part.outputs[-1]
                whole = KernelTime(origins.get(last, ""), f"uncompiled {last}", seconds)
                times.extend(program.profile(*given) if program.profile else [whole])
                return results

            chain(functools.partial(timed, *pair) for pair in zip(programs, parts, strict=True))(
                *arrays
            )
            return times

        boundaries = [(part.inputs, part.outputs) for part in parts]
        return Program(chain(program.run for program in programs), profile=profile)
