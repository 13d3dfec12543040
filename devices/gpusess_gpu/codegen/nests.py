"""The units of work: loop nests that we generate, and calls of libraries."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from gpusess.compiler.kernel import Access, Buffer, Expression, Step
from gpusess.compiler.winograd import Matrix
from gpusess.primitives.layout import Layout, Shape, row_major
from gpusess.primitives.reduction import Combiner
from gpusess.primitives.value import Dtype, Value

type Axes = tuple[int, ...]


class Guard(NamedTuple):
    """Admits the indices at which `0 <= coordinate < extent`."""

    coordinate: Layout
    extent: int


class Fold(NamedTuple):
    """Combines the terms that the guards admit, over axes that follow the nest's in its layouts.

    Reductions, matrix products, convolutions, pooling and scans are all folds.
    """

    combiner: Combiner
    shape: Shape
    expression: Expression
    guards: tuple[Guard, ...] = ()
    skips_nan: bool = False  # Makes a maximum start from the least finite number, as in pooling.

    @property
    def dtype(self) -> Dtype:
        return self.expression.steps[-1].dtype

    @property
    def is_sum_of_products(self) -> bool:
        steps = [(step.op, step.args) for step in self.expression.steps]
        return self.combiner == "sum" and steps == [
            ("load", ()),
            ("load", ()),
            ("multiply", (0, 1)),
        ]

    def with_layouts(self, shape: Shape, change: Callable[[Layout], Layout]) -> Fold:
        guards = tuple(Guard(change(guard.coordinate), guard.extent) for guard in self.guards)
        expression = with_layouts(self.expression, change)
        return self._replace(shape=shape, expression=expression, guards=guards)


class Routine(NamedTuple):
    """A function of routines.cuh. It gets a pointer for each operand, from which it may read
    anywhere in that buffer, then the coordinate, the numbers and, if there is one, the combiner."""

    name: str
    dtype: Dtype
    operands: tuple[Access, ...]
    coordinate: Layout
    numbers: tuple[int, ...]
    combiner: str | None = None


class Transform(NamedTuple):
    """Winograd's `TILE_TRANSFORM`. A thread takes one channel of one tile."""

    matrix: Matrix
    tiles: Access

    @property
    def threads(self) -> int:
        return self.tiles.layout.size // len(self.matrix[0]) ** 2


class Product(NamedTuple):
    """The axes of a sum of products, sorted by which of the factors vary along them."""

    batch: Axes
    rows: Axes
    columns: Axes
    terms: Axes


@dataclass(frozen=True, eq=False)
class Nest:
    """As a `Kernel`, with the anchors that the GPU has loops for."""

    shape: Shape
    expression: Expression
    store: Access
    anchor: Fold | Routine | Transform | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def count(self) -> int:
        """The number of terms in each output."""
        return math.prod(self.anchor.shape) if isinstance(self.anchor, Fold) else 1

    @property
    def output_axes(self) -> Axes:
        return tuple(range(len(self.shape)))

    @property
    def term_axes(self) -> Axes:
        terms = self.anchor.shape if isinstance(self.anchor, Fold) else ()
        return tuple(range(len(self.shape), len(self.shape) + len(terms)))

    @property
    def expressions(self) -> list[Expression]:
        return [
            self.expression,
            *([self.anchor.expression] if isinstance(self.anchor, Fold) else []),
        ]

    def reads(self) -> Iterator[Access]:
        for expression in self.expressions:
            yield from expression.loads
        if isinstance(self.anchor, Routine):
            yield from self.anchor.operands
        elif isinstance(self.anchor, Transform):
            yield self.anchor.tiles

    def searches(self, buffer: Buffer) -> bool:
        """Whether data decides where the nest reads a buffer."""
        if isinstance(self.anchor, Routine) and any(
            x.buffer is buffer for x in self.anchor.operands
        ):
            return True
        return any(
            step.op == "gather" and expression.loads[step.source].buffer is buffer
            for expression in self.expressions
            for step in expression.steps
        )

    @functools.cached_property
    def product(self) -> Product | None:
        fold = self.anchor
        if not isinstance(fold, Fold) or not fold.is_sum_of_products:
            return None
        left, right = (load.layout.strides for load in fold.expression.loads)
        rank = len(self.shape)
        return Product(
            batch=tuple(axis for axis in range(rank) if left[axis] and right[axis]),
            rows=tuple(axis for axis in range(rank) if not right[axis]),
            columns=tuple(axis for axis in range(rank) if right[axis] and not left[axis]),
            terms=self.term_axes,
        )

    def extent(self, axes: Axes) -> int:
        whole = self.shape + (self.anchor.shape if isinstance(self.anchor, Fold) else ())
        return math.prod(whole[axis] for axis in axes)

    def reading_anchor_from(self, source: Access) -> Nest:
        """What is left to do once something else has stored the anchor's results."""
        steps, loads, scalars = self.expression
        steps = tuple(
            Step("load", step.dtype, source=len(loads)) if step.op == "anchor" else step
            for step in steps
        )
        expression = Expression(steps, (*loads, source), scalars)
        return dataclasses.replace(self, expression=expression, anchor=None)


@dataclass(frozen=True, eq=False)
class LibraryCall:
    """`enqueue(stream, addresses)` gets those of the operands, the result and the workspace."""

    enqueue: Callable[[Any, Sequence[int]], None]
    operands: tuple[Access, ...]
    store: Access
    workspace: Buffer

    def reads(self) -> Iterator[Access]:
        yield from self.operands


type Task = Nest | LibraryCall


def with_layouts(expression: Expression, change: Callable[[Layout], Layout]) -> Expression:
    loads = tuple(Access(buffer, change(layout)) for buffer, layout in expression.loads)
    return expression._replace(loads=loads)


def loading(source: Access) -> Expression:
    return Expression((Step("load", source.buffer.dtype),), (source,), ())


def product_of(left: Access, right: Access) -> Expression:
    dtype = left.buffer.dtype
    steps = Step("load", dtype), Step("load", dtype, source=1), Step("multiply", dtype, (0, 1))
    return Expression(steps, (left, right), ())


def anchor_alone(dtype: Dtype) -> Expression:
    return Expression((Step("anchor", dtype),), (), ())


def scratch(shape: Shape, dtype: Dtype) -> Access:
    return Access(Buffer("scratch", dtype, math.prod(shape)), row_major(shape))


def constant(value: Value) -> Access:
    return Access(Buffer("constant", value.dtype, value.size, value=value), row_major(value.shape))


def along(layout: Layout, axes: Sequence[int | None], shape: Shape) -> Layout:
    """A layout over `shape`, each axis of which is the given axis of `layout`, or a broadcast."""
    strides = [0 if axis is None else layout.strides[axis] for axis in axes]
    return Layout.of(shape, strides, layout.offset)


def coordinate(shape: Shape, weights: dict[int, int], offset: int = 0) -> Layout:
    """The weighted sum of the indices along some axes."""
    return Layout.of(shape, [weights.get(axis, 0) for axis in range(len(shape))], offset)


def split_axis(layout: Layout, axis: int, outer: int, inner: int) -> Layout:
    shape, strides = list(layout.shape), list(layout.strides)
    shape[axis : axis + 1] = outer, inner
    strides[axis : axis + 1] = strides[axis] * inner, strides[axis]
    return Layout.of(shape, strides, layout.offset)
