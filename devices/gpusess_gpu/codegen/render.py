"""Writes a launch as a CUDA C kernel over the loops of loops.cuh.

Addresses, scalars and outermost extents are arguments, so that layers of one structure, the steps
of an unrolled loop and most batch sizes share their text, and with it their machine code.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from typing import NamedTuple, TypeAlias

import numpy as np

from gpusess.compiler.kernel import Access, Buffer, Expression
from gpusess.primitives.layout import Layout, coalesce
from gpusess.primitives.reduction import identity_of
from gpusess.primitives.value import Dtype
from gpusess_gpu.codegen import threads
from gpusess_gpu.codegen.expressions import c_type, combination, converted, operation, widened
from gpusess_gpu.codegen.nests import Axes, Fold, Guard, Nest, Routine
from gpusess_gpu.codegen.schedule import Chain, Launch, nests_of
from gpusess_gpu.codegen.threads import THREADS

# The C variables of a loop body, each with the axes that it counts through in row-major order.
Indices: TypeAlias = Mapping[str, Axes]

# Without a least number of blocks, the assembler spills registers to fit more of them.
_LAUNCH_BOUNDS = "__launch_bounds__(THREADS, 2)"
_SHARED_BYTES_PER_THREAD = {"tile": 64, "fold": 16}
_INT32_REACH = 2**30  # Leaves room for the loops to overshoot.


class Address(NamedTuple):
    """That of an element; or for a moving buffer, that of the place where its address is kept."""

    buffer: Buffer
    offset: int = 0


class Source(NamedTuple):
    name: str
    text: str
    blocks: int
    arguments: tuple[Address | np.generic, ...]


@functools.cache
def prelude() -> str:
    folder = resources.files("gpusess_gpu.codegen")
    headers = [(folder / f"{name}.cuh").read_text() for name in ("numbers", "loops", "routines")]
    return "\n".join([f"constexpr int THREADS = {THREADS};", *headers])


def render(launch: Launch, is_moving: Callable[[Buffer], bool]) -> Source:
    nests = nests_of(launch)
    sizes = [nest.size * 2 for nest in nests] + [nest.count for nest in nests]
    sizes += [access.buffer.size for nest in nests for access in (nest.store, *nest.reads())]
    writer = _Writer(np.dtype(np.int32 if max(sizes) < _INT32_REACH else np.int64), is_moving)
    writer.line("Index block = blockIdx.x;")
    for chain in launch[:-1]:
        blocks = writer.number(chain.blocks)
        with writer.block(f"if (block < {blocks})"):
            writer.chain(chain)
            writer.line("return;")
        writer.line(f"block -= {blocks};")
    writer.chain(launch[-1])
    return writer.finish(sum(chain.blocks for chain in launch))


def _position(layout: Layout, indices: Indices) -> str:
    """The layout's position at the indices, without its offset."""
    parts = []
    for name, axes in indices.items():
        part = layout.permuted(axes)
        sizes, (strides,) = coalesce(part.shape, [part.strides])
        for axis, stride in enumerate(strides):
            inner = math.prod(sizes[axis + 1 :])
            digit = name if inner == 1 else f"{name} / {inner}"
            digit = f"{digit} % {sizes[axis]}" if axis else digit
            if stride:
                parts.append(digit if stride == 1 else f"{digit} * {stride}")
    return " + ".join(parts) or "0"


def _admits(guards: Sequence[Guard], indices: Indices) -> str:
    return " & ".join(
        f"(Unsigned({_position(at, indices)} + {at.offset}) < {extent})" for at, extent in guards
    )


def _declared(indices: Indices) -> str:
    return ", ".join(f"Index {name}" for name in indices)


def _boolean(flag: bool) -> str:
    return str(flag).lower()


class _Writer:
    def __init__(self, index_dtype: Dtype, is_moving: Callable[[Buffer], bool]) -> None:
        self._index_dtype = index_dtype
        self._is_moving = is_moving
        self._parameters: list[str] = []
        self._arguments: list[Address | np.generic] = []
        self._preamble: list[str] = []
        self._lines: list[str] = []
        self._depth = 1
        self._shared_bytes = 0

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

    def _function(self, name: str, parameters: str) -> contextlib.AbstractContextManager[None]:
        return self.block(f"auto {name} = [&]({parameters}) LAMBDA", ";")

    def finish(self, blocks: int) -> Source:
        index = c_type(self._index_dtype)
        shared = [f"  __shared__ __align__(16) char shared[{self._shared_bytes}];"]
        lines = [
            f"({', '.join(self._parameters)}) {{",
            f"  using Index = {index};",
            f"  using Unsigned = unsigned {index};",
            *(shared if self._shared_bytes else ()),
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

    def _scalar(self, value: np.generic) -> str:
        # CuPy passes the bytes of the common types only, and bfloat16 is not among them.
        passed = value.view(np.uint16) if value.itemsize == 2 else value
        return self._argument(c_type(value.dtype), passed)

    def number(self, value: int) -> str:
        return self._scalar(self._index_dtype.type(value))

    def _element(
        self, access: Access, indices: Indices, further: str = "", is_guarded: bool = False
    ) -> str:
        """A guarded access that is not admitted reads element 0, which is cheaper than a branch."""
        buffer, layout = access
        position, offset = _position(layout, indices) + further, layout.offset
        if is_guarded:
            position, offset = f"is_admitted ? {position} + {self.number(offset)} : 0", 0
        pointer = c_type(buffer.dtype) + "*"
        if self._is_moving(buffer):
            kept = self._argument(f"{pointer} const*", Address(buffer))
            start = f"{kept}_start"
            self._preamble.append(f"  {pointer} const {start} = *{kept} + {self.number(offset)};")
        else:
            start = self._argument(pointer, Address(buffer, offset))
        return f"{start}[{position}]"

    # Expressions

    def _evaluate(
        self, expression: Expression, indices: Indices, anchor: str = "", is_guarded: bool = False
    ) -> str:
        """Write a line for each step, and give the name of the result."""
        steps = expression.steps
        for number, step in enumerate(steps):
            operands = [f"v{arg}" for arg in step.args]
            if step.op in ("load", "gather"):
                further = " + Index({}) * Index({})".format(*operands) if operands else ""
                text = self._element(expression.loads[step.source], indices, further, is_guarded)
            elif step.op == "scalar":
                text = self._scalar(expression.scalars[step.source])
            elif step.op == "literal":
                text = converted(str(step.source), step.dtype)
            elif step.op == "anchor":
                text = converted(anchor, step.dtype)
            else:
                text = operation(step.op, operands, steps[step.args[-1]].dtype, step.dtype)
            self.line(f"const {c_type(step.dtype)} v{number} = {text};")
        return f"v{len(steps) - 1}"

    def _write_finish(self, nest: Nest, indices: Indices, total: Dtype) -> None:
        with self._function("finish", f"{_declared(indices)}, {c_type(total)} total"):
            self.line(f"return {self._evaluate(nest.expression, indices, 'total')};")
        self._write_store(nest, indices)

    def _write_store(self, nest: Nest, indices: Indices) -> None:
        with self._function(
            "store", f"{_declared(indices)}, {c_type(nest.store.buffer.dtype)} result"
        ):
            self.line(f"{self._element(nest.store, indices)} = result;")

    def _write_combine(self, combiner: str, dtype: Dtype) -> None:
        with self._function("combine", f"{c_type(dtype)} x, {c_type(dtype)} y"):
            self.line(f"return {combination(combiner, 'x', 'y', dtype)};")

    def _use_shared_memory(self, loop: str) -> None:
        self._shared_bytes = max(self._shared_bytes, THREADS * _SHARED_BYTES_PER_THREAD[loop])

    # Loops

    def chain(self, chain: Chain) -> None:
        unpublished: set[Buffer] = set()
        for nest in chain.nests:
            if any(read.buffer in unpublished for read in nest.reads()):
                self.line("__syncthreads();")
                unpublished.clear()
            unpublished.add(nest.store.buffer)
            with self.block(""):
                if tile := threads.tile_size(nest):
                    self._tile(nest, tile)
                    continue
                share = chain.share(nest)
                self.line(
                    f"Span<Index> span(block, {self.number(share)}, {self.number(nest.size)});"
                )
                if isinstance(nest.anchor, Fold):
                    self._fold(nest, nest.anchor, threads.lanes(nest, share))
                else:
                    self._map(nest)

    def _map(self, nest: Nest) -> None:
        indices = {"i": tuple(range(len(nest.shape)))}
        with self._function("compute", "Index i"):
            found = self._call(nest.anchor, indices) if isinstance(nest.anchor, Routine) else ""
            self.line(f"return {self._evaluate(nest.expression, indices, found)};")
        self._write_store(nest, indices)
        self.line(f"map<{threads.batch_per_thread(nest)}>(span, compute, store);")

    def _call(self, routine: Routine, indices: Indices) -> str:
        arguments = [f"&{self._element(operand, indices)}" for operand in routine.operands]
        arguments.append(f"Index({_position(routine.coordinate, indices)})")
        arguments += map(self.number, routine.numbers)
        if routine.combiner:
            self._write_combine(routine.combiner, routine.dtype)
            arguments.append("combine")
        return f"{routine.name}({', '.join(arguments)})"

    def _fold(self, nest: Nest, fold: Fold, lanes: int) -> None:
        rank, dtype = len(nest.shape), widened(fold.dtype)
        outputs = {"i": tuple(range(rank))}
        indices = outputs | {"k": tuple(range(rank, rank + len(fold.shape)))}
        self._write_combine(fold.combiner, dtype)
        with self._function("accumulate", f"{c_type(dtype)} total, Index i, Index k"):
            if fold.guards:
                self.line(f"const bool is_admitted = {_admits(fold.guards, indices)};")
            term = self._evaluate(fold.expression, indices, is_guarded=bool(fold.guards))
            if fold.is_sum_of_products and dtype.kind == "f":
                result = f"fma({converted('v0', dtype)}, {converted('v1', dtype)}, total)"
            else:
                result = (
                    f"{'fmax' if fold.skips_nan else 'combine'}(total, {converted(term, dtype)})"
                )
            self.line(
                f"return is_admitted ? {result} : total;" if fold.guards else f"return {result};"
            )
        self._write_finish(nest, outputs, dtype)
        self._use_shared_memory("fold")
        batch = threads.terms_at_a_time(nest, lanes)
        count = f"Index({batch})" if batch == nest.count else self.number(nest.count)
        start = np.finfo(dtype).min if fold.skips_nan else identity_of(fold.combiner, dtype)
        identity = self._scalar(start)
        loop = f"fold<{lanes}, {_boolean(threads.reads_along_terms(nest))}, {batch}>"
        self.line(f"{loop}(span, {count}, {identity}, shared, accumulate, combine, finish, store);")

    def _tile(self, nest: Nest, size: int) -> None:
        product, fold = nest.product, nest.anchor
        assert product and isinstance(fold, Fold)
        sides = ("left", product.rows, product.columns), ("right", product.columns, product.rows)
        orientations = []
        for (name, lines, others), factor in zip(sides, fold.expression.loads, strict=True):
            indices = {"b": product.batch, "line": lines, "k": product.terms}
            guards = [x for x in fold.guards if not any(x.coordinate.permuted(others).strides)]
            with self._function(name, "Index b, Index line, Index k"):
                if guards:
                    self.line(f"if (!({_admits(guards, indices)})) return 0.0f;")
                self.line(f"return float({self._element(factor, indices)});")
            orientations.append(_boolean(threads.lies_along(factor.layout, product.terms, lines)))
        outputs = {"b": product.batch, "m": product.rows, "n": product.columns}
        self._write_finish(nest, outputs, np.dtype(np.float32))
        self._use_shared_memory("tile")
        extents = ", ".join(self.number(nest.extent(axes)) for axes in product[1:])
        loop = f"tile<{size}, {', '.join(orientations)}, {threads.outputs_at_a_time(nest, size)}>"
        self.line(f"{loop}(block, {extents}, shared, left, right, finish, store);")
