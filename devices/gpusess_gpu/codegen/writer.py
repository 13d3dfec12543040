"""The text and the arguments of one kernel, and the loop bodies in it.

Addresses, scalars and outermost extents are arguments, so that layers of one structure, the steps
of an unrolled loop and most batch sizes share their text, and with it their machine code.
"""

from __future__ import annotations

import contextlib
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpusess.compiler.kernel import Access, Buffer, Expression
from gpusess.primitives.layout import Layout, coalesce
from gpusess.primitives.value import Dtype
from gpusess_gpu.codegen.expressions import c_type, converted, operation
from gpusess_gpu.codegen.nests import Axes, Guard
from gpusess_gpu.codegen.packs import PACK_BYTES, is_one_access, step_in_pack

# Without a least number of blocks, the assembler spills registers to fit more of them.
_LAUNCH_BOUNDS = "__launch_bounds__(THREADS, 2)"


class Address(NamedTuple):
    """That of an element; or for a moving buffer, that of the place where its address is kept."""

    buffer: Buffer
    offset: int = 0


class Source(NamedTuple):
    name: str
    text: str
    blocks: int
    arguments: tuple[Address | np.generic, ...]


class Indices(NamedTuple):
    """The C variables of a loop body, each with the axes that it counts through in row-major order.

    The body works on a pack of `width` elements, which are neighbours along the variable `packed`.
    """

    axes: Mapping[str, Axes]
    packed: str
    width: int

    @property
    def declared(self) -> str:
        return ", ".join(f"Index {name}" for name in self.axes)

    def pack(self, dtype: Dtype) -> str:
        return f"Pack<{c_type(dtype)}, {self.width}>"

    def moves_at_once(self, access: Access) -> bool:
        return self.width > 1 and is_one_access(access, self.axes[self.packed])

    def position(self, layout: Layout) -> str:
        """That of a pack's first element, without the layout's offset."""
        parts = []
        for name, axes in self.axes.items():
            part = layout.permuted(axes)
            sizes, (strides,) = coalesce(part.shape, [part.strides])
            for axis, stride in enumerate(strides):
                inner = math.prod(sizes[axis + 1 :])
                digit = f"Unsigned({name})"  # Which divides in fewer instructions.
                digit += f" / {inner}" * (inner > 1) + f" % {sizes[axis]}" * (axis > 0)
                if stride:
                    parts.append(f"Index({digit})" + f" * {stride}" * (stride != 1))
        return " + ".join(parts) or "0"

    def within_pack(self, layout: Layout) -> str:
        """What to add to the position for element `j`."""
        return f" + j * {step_in_pack(layout, self.axes[self.packed])}" if self.width > 1 else ""

    def admits(self, guards: Sequence[Guard]) -> str:
        return " & ".join(
            f"(Unsigned({self.position(at)} + {at.offset}) < {extent})" for at, extent in guards
        )


class Writer:
    def __init__(self, index_dtype: Dtype, is_moving: Callable[[Buffer], bool]) -> None:
        self._index_dtype = index_dtype
        self._is_moving = is_moving
        self._parameters: list[str] = []
        self._arguments: list[Address | np.generic] = []
        self._preamble: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._shared_bytes = 0
        self.in_shared_memory: dict[Buffer, str] = {}  # The C pointer to each one's element 0.

    # Text

    def line(self, text: str) -> None:
        self._lines.append("  " * self._depth + text)

    @contextlib.contextmanager
    def block(self, opening: str, closing: str = "") -> Iterator[None]:
        self.line(f"{opening} {{".lstrip())
        self._depth += 1
        yield
        self._depth -= 1
        self.line("}" + closing)

    def function(self, name: str, parameters: str) -> contextlib.AbstractContextManager[None]:
        return self.block(f"auto {name} = [&]({parameters}) LAMBDA", ";")

    def use_shared_memory(self, size: int) -> None:
        self._shared_bytes = max(self._shared_bytes, size)

    def finish(self, blocks: int) -> Source:
        index = c_type(self._index_dtype)
        shared = [f"  __shared__ __align__({PACK_BYTES}) char shared[{self._shared_bytes}];"]
        lines = [
            f"({', '.join(self._parameters)}) {{",
            f"  using Index = {index};",
            f"  using Unsigned = unsigned {index};",
            *(shared if self._shared_bytes else ()),
            *(["  await_earlier_kernels();"] if self._preamble else ()),
            *self._preamble,
            *self._lines,
            "}",
        ]
        body = "\n".join(lines)
        name = "k" + hashlib.sha256(body.encode()).hexdigest()[:24]
        text = f'extern "C" __global__ void {_LAUNCH_BOUNDS} {name}{body}\n'
        return Source(name, text, blocks, tuple(self._arguments))

    # Arguments

    def _argument(self, declared: str, value: Address | np.generic) -> str:
        name = f"a{len(self._arguments)}"
        self._parameters.append(f"{declared} {name}")
        self._arguments.append(value)
        return name

    def scalar(self, value: np.generic) -> str:
        return self._argument(c_type(value.dtype), value)

    def number(self, value: int) -> str:
        return self.scalar(self._index_dtype.type(value))

    def _start(self, buffer: Buffer, offset: int) -> str:
        pointer = c_type(buffer.dtype) + "*"
        if buffer in self.in_shared_memory:
            return f"({self.in_shared_memory[buffer]} + {self.number(offset)})"
        if not self._is_moving(buffer):
            return self._argument(pointer, Address(buffer, offset))
        kept = self._argument(f"{pointer} const*", Address(buffer))
        start = f"in_global_memory(*{kept}) + {self.number(offset)}"
        self._preamble.append(f"  {pointer} const {kept}_start = {start};")
        return f"{kept}_start"

    def element(
        self, access: Access, indices: Indices, further: str = "", is_guarded: bool = False
    ) -> str:
        """A guarded access that is not admitted reads element 0, which is cheaper than a branch."""
        buffer, layout = access
        position, offset = indices.position(layout) + further, layout.offset
        if is_guarded:
            position, offset = f"is_admitted ? {position} + {self.number(offset)} : 0", 0
        return f"{self._start(buffer, offset)}[{position}]"

    # Bodies

    @contextlib.contextmanager
    def each_element(
        self, expression: Expression, indices: Indices, anchor: str = "", is_guarded: bool = False
    ) -> Iterator[str]:
        """Open the loop over a pack's elements `j`, with a line for each step in it, and give the
        name of the result. Whole packs are loaded first, where no branch can come between."""
        steps, loads, scalars = expression
        loaded = {}
        for number, step in enumerate(steps):
            if step.op == "load" and indices.moves_at_once(loads[step.source]):
                first = self.element(loads[step.source], indices, is_guarded=is_guarded)
                self.line(f"const auto p{number} = load_pack(&{first});")
                loaded[number] = f"p{number}.at[j]"
        with self.block(f"EACH(j, {indices.width})"):
            for number, step in enumerate(steps):
                operands = [f"v{arg}" for arg in step.args]
                if number in loaded:
                    text = loaded[number]
                elif step.op in ("load", "gather"):
                    further = indices.within_pack(loads[step.source].layout)
                    further += " + Index({}) * Index({})".format(*operands) if operands else ""
                    text = self.element(loads[step.source], indices, further, is_guarded)
                elif step.op == "scalar":
                    text = self.scalar(scalars[step.source])
                elif step.op == "literal":
                    text = converted(str(step.source), step.dtype)
                elif step.op == "anchor":
                    text = converted(anchor, step.dtype)
                else:
                    text = operation(step.op, operands, steps[step.args[-1]].dtype, step.dtype)
                self.line(f"const {c_type(step.dtype)} v{number} = {text};")
            yield f"v{len(steps) - 1}"

    def return_pack(self, expression: Expression, indices: Indices, anchor: str = "") -> None:
        self.line(f"{indices.pack(expression.steps[-1].dtype)} result;")
        with self.each_element(expression, indices, anchor) as result:
            self.line(f"result.at[j] = {result};")
        self.line("return result;")

    def write_store(self, store: Access, indices: Indices) -> None:
        pack = indices.pack(store.buffer.dtype)
        with self.function("store", f"{indices.declared}, {pack} result"):
            if indices.moves_at_once(store):
                self.line(f"*({pack}*)&{self.element(store, indices)} = result;")
            else:
                element = self.element(store, indices, indices.within_pack(store.layout))
                self.line(f"EACH(j, {indices.width}) {element} = result.at[j];")
