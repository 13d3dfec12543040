"""The calling convention of kernels: `kernel(bases, arguments, first task, end task)`.

A kernel loops over a few flat axes. Its key says only how each operand walks each axis, so that one
kernel serves all sizes; extents, strides, addresses and scalars are its arguments. An address is an
entry of `bases` plus an offset, so the arguments are the same on every run.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol, Self

import numpy as np

from gpusess.compiler.kernel import Access, Buffer, Step
from gpusess.primitives import Array, Dtype, Shape
from gpusess.primitives.layout import coalesce
from gpusess_cpu import arithmetic
from gpusess_cpu.ir import BOOL, BYTE, INT32, INT64, POINTER, Builder, Reg, Type
from gpusess_cpu.target import Target

# A table lists the offsets along an axis that stands for several axes of the operand.
type Walk = Literal["none", "unit", "stride", "table"]


class Signature(NamedTuple):
    axes: int
    operands: tuple[tuple[Dtype, tuple[Walk, ...]], ...]
    scalars: tuple[Dtype, ...]


class KernelKey(Protocol):
    """A NamedTuple with all that decides a kernel's code."""

    def emit(self, b: Builder, target: Target) -> None: ...


@dataclass
class Launch:
    """`words` are the arguments, but for an address standing as a (buffer, byte offset) pair and a
    table as its array. `nanoseconds` is a rough cost, to decide on threads."""

    key: KernelKey
    words: list[int | tuple[Buffer, int] | Array]
    tasks: int
    nanoseconds: float


class Axis(NamedTuple):
    """A flat axis: its extents, and each operand's strides along them.

    Unless it is `specialised`, the key does not tell strides of 0 and 1 from others.
    """

    shape: Shape
    strides: Sequence[Shape]
    specialised: bool = False

    @property
    def extent(self) -> int:
        return math.prod(self.shape)

    @property
    def is_strided(self) -> bool:
        """Whether vectors along it would have to be gathered."""
        return any(strides not in ((), (0,), (1,)) for strides in self.strides)

    def split_last(self) -> tuple[Axis, Axis]:
        """The innermost stretch that every operand walks evenly, apart from the rest."""
        shape, strides = coalesce(self.shape, self.strides)
        rest = Axis(shape[:-1], [x[:-1] for x in strides])
        return rest, Axis(shape[-1:], [x[-1:] for x in strides], specialised=True)

    def walk(self, operand: int) -> tuple[Walk, int | Array]:
        shape, strides = self.shape, self.strides[operand]
        if len(shape) > 1:
            shape, (strides,) = coalesce(shape, [strides])
        if len(shape) > 1:
            return "table", _offsets(shape, strides)
        stride = strides[0] if shape else 0
        if self.specialised and stride in (0, 1):
            return "unit" if stride else "none", stride
        return "stride", stride


@functools.lru_cache(maxsize=64)
def _offsets(shape: Shape, strides: Shape) -> Array:
    steps = [
        np.arange(size, dtype=np.int64) * stride
        for size, stride in zip(shape, strides, strict=True)
    ]
    return functools.reduce(np.add.outer, steps).reshape(-1)


def strides_along(accesses: Sequence[Access], start: int, stop: int) -> list[Shape]:
    """Each operand's strides along some axes, which are 0 if its layout ends before them."""
    return [x.layout.strides[start:stop] or (0,) * (stop - start) for x in accesses]


def pack(
    axes: Sequence[Axis], accesses: Sequence[Access], scalars: Sequence[np.generic]
) -> tuple[Signature, list[int | tuple[Buffer, int] | Array]]:
    """A kernel's signature and arguments. `kernel_frame` reads them back."""
    words: list[int | tuple[Buffer, int] | Array] = [axis.extent for axis in axes]
    operands = []
    for number, (buffer, layout) in enumerate(accesses):
        walks, parameters = zip(*(axis.walk(number) for axis in axes), strict=True)
        operands.append((buffer.dtype, walks))
        words += [(buffer, layout.offset * buffer.dtype.itemsize), *parameters]
    words += [int.from_bytes(x.tobytes(), "little", signed=True) for x in scalars]
    return Signature(len(axes), tuple(operands), tuple(x.dtype for x in scalars)), words


class Lanes(NamedTuple):
    """Where a vector lies: along which axis, how wide it is, and which lanes count."""

    axis: int
    width: int
    active: Reg | int
    mask: Reg | None

    @staticmethod
    def first(b: Builder, axis: int, width: int, count: Reg | int) -> Lanes:
        """The first `count` lanes, or all if there are fewer."""
        if isinstance(count, int):
            mask = b.sequence(BOOL, [i < count for i in range(width)]) if count < width else None
            return Lanes(axis, width, min(count, width), mask)
        active = b.lesser(count, width)
        return Lanes(axis, width, active, b.sequence(INT32, range(width)) < active.to(INT32))


class Operand(NamedTuple):
    """A position in an array."""

    address: Reg
    type: Type
    walks: tuple[Walk, ...]
    parameters: list[Reg]

    @staticmethod
    def on_stack(b: Builder, type: Type, lanes: Lanes) -> Operand:
        """Room for one vector."""
        address, axes = b.stack(INT64, lanes.width), lanes.axis + 1
        unit: Walk = "unit"
        return Operand(address, type, (unit,) * axes, [address] * axes)

    @property
    def stored_type(self) -> Type:
        return BYTE if self.type.kind == "b" else self.type

    def offset(self, axis: int, index: Reg | int) -> Reg | int:
        walk, parameter = self.walks[axis], self.parameters[axis]
        if walk == "table":
            return parameter.builder.word(parameter, index)
        return 0 if walk == "none" else index if walk == "unit" else parameter * index

    def moved(self, offset: Reg | int) -> Operand:
        if isinstance(offset, int) and offset == 0:
            return self
        return self._replace(address=self.address.advanced(self.stored_type, offset))

    def at(self, axis: int, index: Reg | int) -> Operand:
        return self.moved(self.offset(axis, index))

    def _lane_offsets(self, lanes: Lanes) -> Reg | int:
        b = self.address.builder
        return self.offset(lanes.axis, b.sequence(INT64, range(lanes.width)))

    def load(self, lanes: Lanes, shift: Reg | None = None) -> Reg:
        """A scalar, if all lanes are the same. `shift` moves each lane on by that many elements."""
        b, walk = self.address.builder, self.walks[lanes.axis] if lanes.width > 1 else "none"
        if shift and shift.type.lanes > 1:
            address = self.moved(shift + self._lane_offsets(lanes)).address
        else:
            start = self.moved(shift or 0)
            address = (
                start.moved(self._lane_offsets(lanes)) if walk == "stride" else start
            ).address
        if walk == "none" and address.type.lanes == 1:
            value = b.load(self.stored_type, address)
        else:
            value = b.load(self.stored_type.times(lanes.width), address, lanes.mask)
        return value.differs(0) if self.type.kind == "b" else value

    def store(self, value: Reg, lanes: Lanes) -> None:
        is_scattered = lanes.width > 1 and self.walks[lanes.axis] == "stride"
        address = (self.moved(self._lane_offsets(lanes)) if is_scattered else self).address
        value.builder.store(value.to(self.stored_type).splat(lanes.width), address, lanes.mask)


class Held(NamedTuple):
    """Stands in for an Operand whose vector is the same everywhere, and in a register already."""

    vector: Reg

    def at(self, axis: int, index: Reg | int) -> Held:
        return self

    def load(self, lanes: Lanes, shift: Reg | None = None) -> Reg:
        return self.vector


class Source(Protocol):
    """An Operand, or a Held."""

    def at(self, axis: int, index: Reg | int) -> Self: ...
    def load(self, lanes: Lanes, shift: Reg | None = None) -> Reg: ...


def advance[S: Source](operands: Sequence[S], axis: int, index: Reg | int) -> list[S]:
    return [operand.at(axis, index) for operand in operands]


def has_gather(steps: Sequence[Step]) -> bool:
    return any(step.op == "gather" for step in steps)


class Frame(NamedTuple):
    """A kernel's arguments, as registers. `extra` points at the words after the scalars."""

    first_task: Reg
    end_task: Reg
    extents: list[Reg]
    operands: list[Operand]
    scalars: list[Reg]
    extra: Reg


@contextlib.contextmanager
def kernel_frame(b: Builder, signature: Signature) -> Iterator[Frame]:
    with b.function("kernel", None, POINTER, POINTER, INT64, INT64) as (bases, words, first, end):
        position = 0

        def next_word(type: Type = INT64) -> Reg:
            nonlocal position
            position += 1
            if type.kind == "b":
                return b.word(words, position - 1, BYTE).differs(0)
            return b.word(words, position - 1, type)

        extents = [next_word() for _ in range(signature.axes)]
        operands = []
        for dtype, walks in signature.operands:
            address = b.word(bases, next_word(), POINTER).advanced(BYTE, next_word())
            parameters = [next_word(POINTER if walk == "table" else INT64) for walk in walks]
            operands.append(Operand(address, Type.of(dtype), walks, parameters))
        scalars = [next_word(Type.of(dtype)) for dtype in signature.scalars]
        yield Frame(first, end, extents, operands, scalars, words.advanced(INT64, position))


def evaluate(
    b: Builder,
    steps: Sequence[Step],
    loads: Sequence[Source],
    scalars: Sequence[Reg],
    lanes: Lanes,
    anchor: Reg | None = None,
) -> list[Reg]:
    """Emit an expression at the operands' positions, and give the value of each step."""
    values: list[Reg] = []
    for op, dtype, args, source in steps:
        operands = [values[number] for number in args]
        known = [steps[number].op in ("scalar", "literal") for number in args]
        if op == "load":
            value = loads[source].load(lanes)
        elif op == "gather":
            value = loads[source].load(lanes, operands[0].to(INT64) * operands[1])
        elif op == "scalar":
            value = scalars[source]
        elif op == "literal":
            value = b.constant(Type.of(dtype), source)
        elif op == "anchor":
            assert anchor
            value = anchor
        elif op in ("maximum", "minimum") and any(known):
            value = arithmetic.apply_to_number(op, *(operands if known[0] else operands[::-1]))
        else:
            value = arithmetic.apply(op, dtype, *operands)
        values.append(value)
    return values


_COSTS = {"exp": 14, "expm1": 14, "log": 24, "log1p": 34, "tanh": 20, "divide": 5, "sqrt": 8}
_COSTS |= {"scalar": 0, "literal": 0, "anchor": 0}


def instruction_count(steps: Sequence[Step]) -> int:
    """Roughly, for each vector."""
    return sum(_COSTS.get(step.op, 1) for step in steps)
