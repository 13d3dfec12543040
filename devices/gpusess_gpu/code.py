"""A function as launches and library calls, apart from the memory of any one run."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gpusess.compiler.function import Function
from gpusess.compiler.kernel import Buffer
from gpusess_gpu import modules
from gpusess_gpu.arena import Arena
from gpusess_gpu.codegen.lowering import is_moving, lower
from gpusess_gpu.codegen.nests import LibraryCall
from gpusess_gpu.codegen.render import Address, render
from gpusess_gpu.codegen.schedule import accesses_of, lay_out, nests_of, schedule
from gpusess_gpu.codegen.threads import THREADS

if TYPE_CHECKING:
    from gpusess_gpu.device import GpuDevice

_CAPTURE_ATTEMPTS = 2  # A library may need one plain run to set itself up.
_GRAPH_BYTES_PER_NODE = 8 << 10  # An allowance for what the driver holds.


class _Node(NamedTuple):
    """A launch or a library call. `enqueue` takes a stream, and the arguments with each Address
    turned into a number."""

    enqueue: Callable[[Any, Sequence[Any]], None]
    arguments: Sequence[Address | np.generic]


def _kernel_node(kernel: Any, blocks: int, arguments: Sequence[Address | np.generic]) -> _Node:
    def enqueue(stream: Any, values: Sequence[Any]) -> None:
        kernel((blocks,), (THREADS,), tuple(values), stream=stream)

    return _Node(enqueue, arguments)


def _library_node(call: LibraryCall) -> _Node:
    def enqueue(stream: Any, values: Sequence[Any]) -> None:
        call.enqueue(stream, [int(address) for address in values])

    matrices = [Address(buffer, layout.offset) for buffer, layout in (*call.operands, call.store)]
    return _Node(enqueue, [*matrices, Address(call.workspace)])


class Code:
    """The launches of a function, and the weights that they read."""

    def __init__(self, device: GpuDevice, function: Function) -> None:
        served = lower(function, device.libraries)
        waves = schedule(served)
        self.arena = Arena(function, lay_out(waves))
        units = [unit for wave in waves for unit in wave]
        moving = functools.partial(is_moving, function)
        sources = [render(unit, moving) for unit in units if not isinstance(unit, LibraryCall)]
        kernels = modules.load(sources, device.context.ordinal, device.architecture)
        launches = (
            _kernel_node(kernel, source.blocks, source.arguments)
            for kernel, source in zip(kernels, sources, strict=True)
        )
        self.waves = [
            [_library_node(x) if isinstance(x, LibraryCall) else next(launches) for x in wave]
            for wave in waves
        ]
        self._weights = {
            buffer: device.constant(buffer.value)
            for wave in waves
            for buffer, _ in accesses_of(wave)
            if buffer.value is not None
        }
        self._function = function
        self._served = [
            [served[task] for task in ([x] if isinstance(x, LibraryCall) else nests_of(x))]
            for x in units
        ]
        graph_bytes = _GRAPH_BYTES_PER_NODE * (len(units) + 2)
        self.replay_bytes = self.arena.nbytes + self.arena.download_end + graph_bytes
        self.captures_left = _CAPTURE_ATTEMPTS

    def labels(self) -> Iterator[tuple[str, str]]:
        """For each node in order, the graph's node that it mainly serves, and what it does."""
        origins = self._function.all_origins()
        for kernels in self._served:
            main = next((kernel for kernel in kernels if kernel.anchor), kernels[0]).value
            descriptions = dict.fromkeys(kernel.describe() for kernel in kernels)
            yield origins.get(main, "") if main is not None else "", "; ".join(descriptions)

    def enqueue(self, node: _Node, base: int, stream: Any) -> None:
        """Queue a node's work on the arena at `base`."""
        values = [self._locate(x, base) if type(x) is Address else x for x in node.arguments]
        node.enqueue(stream, values)

    def _locate(self, address: Address, base: int) -> np.uint64:
        buffer: Buffer = address.buffer
        if buffer.kind == "constant":
            start = self._weights[buffer].data.ptr
        elif buffer.kind == "scratch":
            start = base + self.arena.scratch_start + buffer.place
        else:
            slots = self.arena.inputs if buffer.kind == "input" else self.arena.outputs
            start = base + slots[buffer.place].offset
        return np.uint64(start + address.offset * buffer.dtype.itemsize)
