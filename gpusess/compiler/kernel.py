"""The loop form that back ends render.

A kernel runs over every index of its shape, evaluates one expression there and stores the result.
The expression may use the result of an anchor at that index: a reduction, or a primitive that the
back end has a kernel of its own for. No kernel reads a buffer that it writes.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from gpusess.primitives.layout import Layout, Shape
from gpusess.primitives.reduction import Combiner
from gpusess.primitives.value import Dtype, Primitive, Value


@dataclass(eq=False)
class Buffer:
    """Memory for `size` elements. `place` is the position among the function's inputs or outputs,
    or the offset in bytes into the scratch memory. A constant's elements are `value`'s."""

    kind: Literal["input", "output", "constant", "scratch"]
    dtype: Dtype
    size: int
    place: int = 0
    value: Value | None = None

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Access(NamedTuple):
    buffer: Buffer
    layout: Layout


class Step(NamedTuple):
    """One operation of an expression, on the earlier steps `args`.

    `op` is the name of an elementwise primitive, or one of:
    load:    the element of `loads[source]` at the current index
    gather:  the same, moved on by `args[0] * args[1]` elements, which is always in bounds
    scalar:  `scalars[source]`, which is never NaN
    literal: the number `source`
    anchor:  the anchor's result
    """

    op: str
    dtype: Dtype
    args: tuple[int, ...] = ()
    source: int = 0


class Expression(NamedTuple):
    """The last step is the result. `steps` holds no sizes or weights, so it can key a cache."""

    steps: tuple[Step, ...]
    loads: tuple[Access, ...]
    scalars: tuple[np.generic, ...]


class Reduction(NamedTuple):
    """Combines an expression over the axes `shape`, which follow the kernel's in its layouts."""

    combiner: Combiner
    shape: Shape
    expression: Expression


class Call(NamedTuple):
    """A primitive whose result has the kernel's shape, with a layout of its own for each input."""

    primitive: Primitive
    params: dict[str, Any]
    operands: tuple[Access, ...]


class Kernel(NamedTuple):
    shape: Shape
    expression: Expression
    store: Access
    anchor: Reduction | Call | None = None
    value: Value | None = None  # What it is there to compute, for profiles.

    def reads(self) -> Iterator[Access]:
        yield from self.expression.loads
        if isinstance(self.anchor, Reduction):
            yield from self.anchor.expression.loads
        elif self.anchor:
            yield from self.anchor.operands

    def describe(self) -> str:
        """What it does and its shape, for profiles."""
        sources = ("load", "scalar", "literal", "anchor")
        names = [step.op for step in self.expression.steps if step.op not in sources]
        if isinstance(self.anchor, Reduction):
            names.insert(0, f"{self.anchor.combiner} over {list(self.anchor.shape)}")
        elif self.anchor:
            names.insert(
                0, f"{self.anchor.primitive} of {list(self.anchor.operands[0].layout.shape)}"
            )
        return f"{', '.join(dict.fromkeys(names)) or 'copy'} -> {list(self.shape)}"
