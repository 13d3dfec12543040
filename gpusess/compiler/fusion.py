"""Groups primitives into kernels.

The pass goes from the outputs to the inputs. A kernel asks for a value through a layout over its
index space; views only change that layout. When the value's turn comes, all requests for it are in.
An elementwise value is computed inside the kernels that asked, if that does no work twice, and is
otherwise stored by a new kernel. A concatenation has each piece computed straight into its place.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpusess.compiler.function import Function
from gpusess.compiler.kernel import Access, Buffer, Call, Expression, Kernel, Reduction, Step
from gpusess.primitives.indexing import TAKE
from gpusess.primitives.layout import Layout, Shape, broadcast_layout, compose, row_major
from gpusess.primitives.movement import CONCAT, MATERIALIZE, VIEW
from gpusess.primitives.reduction import REDUCE
from gpusess.primitives.value import Dtype, Value

# Compile time grows faster than a kernel's length, so long chains are cut.
MAX_TERMS = 128
_LITERALS = (-1, 0, 1, 2)  # Worth compiling in: other numbers would keep kernels from being shared.


@dataclass(eq=False, slots=True)
class _Term:
    """A Step in the making. It stays blank until the turn of the value that it stands for."""

    dtype: Dtype
    op: str = ""
    args: tuple[_Term, ...] = ()
    access: Access | None = None
    scalar: np.generic | None = None


@dataclass(eq=False)
class _Group:
    """A kernel in the making, or with no store, the expression under a reduction."""

    value: Value
    store: Access | None
    position: float
    root: _Term = field(init=False)
    anchor: _Anchor | None = None
    terms: int = 0

    @property
    def shape(self) -> Shape:
        return self.value.shape


@dataclass
class _Anchor:
    value: Value
    term: _Term
    work: _Group | Call


def is_fusible(value: Value) -> bool:
    """Whether a value becomes expressions and reductions, and not a Call."""
    primitive = value.primitive
    return primitive.is_elementwise or primitive in (VIEW, CONCAT, MATERIALIZE, TAKE, REDUCE)


def fuse(function: Function, takes_epilogue: Callable[[Value], bool]) -> list[Kernel]:
    """The kernels in order. A Call that takes no epilogue just fills a row-major buffer."""
    return _Fuser(function, takes_epilogue).kernels()


class _Fuser:
    def __init__(self, function: Function, takes_epilogue: Callable[[Value], bool]) -> None:
        self._takes_epilogue = takes_epilogue
        self._buffers = {
            value: Buffer("input", value.dtype, value.size, place)
            for place, value in enumerate(function.inputs)
        }
        self._given = set(function.inputs)
        self._requests: dict[Value, dict[tuple[_Group, Layout], _Term]] = defaultdict(dict)
        self._groups: dict[_Group, None] = {}
        computed = function.computed()
        self._positions = {value: position for position, value in enumerate(computed)}
        for place, value in enumerate(function.outputs):
            self._deliver(value, Buffer("output", value.dtype, value.size, place))
        for value in reversed(computed):
            self._resolve(value)

    def _deliver(self, value: Value, buffer: Buffer) -> None:
        source, layout = self._behind_views(value, row_major(value.shape))
        is_whole = layout.is_row_major and source.size == value.size
        if is_whole and source in self._positions and source not in self._buffers:
            self._buffers[source] = buffer
        else:
            self._copy(value, Access(buffer, row_major(value.shape)), len(self._positions))

    def _buffer(self, value: Value) -> Buffer:
        """Asking for a value's buffer makes it be stored."""
        if value not in self._buffers:
            if value.is_constant:
                self._buffers[value] = Buffer("constant", value.dtype, value.size, value=value)
            else:
                self._buffers[value] = Buffer("scratch", value.dtype, value.size)
        return self._buffers[value]

    def _behind_views(self, value: Value, layout: Layout) -> tuple[Value, Layout]:
        while value.primitive is VIEW and value not in self._given:
            source, inner = value.inputs[0], value.params["layout"]
            # A constant is better rearranged once, unless that would blow it up or undo a packing.
            is_kept = value.size > source.size or source.primitive is MATERIALIZE
            composed = compose(layout, inner) if is_kept or not value.is_constant else None
            if composed is None:
                break
            value, layout = source, composed
        return value, layout

    def _operand(self, value: Value) -> Access:
        source, layout = self._behind_views(value, row_major(value.shape))
        return Access(self._buffer(source), layout)

    def _request(self, value: Value, group: _Group, layout: Layout) -> _Term:
        value, layout = self._behind_views(value, layout)
        requests = self._requests[value]
        if (group, layout) not in requests:
            term = requests[group, layout] = _Term(value.dtype)
            group.terms += 1
            if value.is_constant and value.size == 1 and value.array == value.array:
                term.op, term.scalar = "scalar", value.array.flat[0]
            elif value not in self._positions:
                term.op, term.access = "load", Access(self._buffer(value), layout)
        return requests[group, layout]

    def _new_group(self, value: Value, store: Access, position: float) -> _Group:
        group = _Group(value, store, position)
        self._groups[group] = None
        return group

    def _copy(self, value: Value, store: Access, position: float) -> None:
        group = self._new_group(value, store, position)
        group.root = self._request(value, group, row_major(value.shape))

    def _resolve(self, value: Value) -> None:
        requests = self._requests.pop(value, {})
        if value not in self._buffers and (not requests or self._absorb(value, requests)):
            return
        store = Access(self._buffer(value), row_major(value.shape))
        for (_, layout), term in requests.items():
            term.op, term.access = "load", Access(store.buffer, layout)
        if value.primitive is CONCAT:
            self._place_pieces(value, store)
            return
        group = self._new_group(value, store, self._positions[value])
        if value.primitive is VIEW:
            group.root = self._request(value.inputs[0], group, value.params["layout"])
        elif value.primitive is MATERIALIZE:
            group.root = self._request(value.inputs[0], group, store.layout)
        else:
            group.root = _Term(value.dtype)
            if not self._inline(value, {(group, store.layout): group.root}):
                self._make_anchor(value, group, group.root)

    def _absorb(self, value: Value, requests: dict[tuple[_Group, Layout], _Term]) -> bool:
        """Compute the value inside the kernels that read it, if that pays."""
        if value.primitive.is_elementwise or value.primitive is TAKE:
            is_once = sum(layout.size for _, layout in requests) <= value.size
            has_room = all(group.terms < MAX_TERMS for group, _ in requests)
            return is_once and has_room and self._inline(value, requests)
        ((group, layout), term), *others = requests.items()
        if others or not group.store or not layout.is_row_major or layout.size != value.size:
            return False
        if value.primitive is CONCAT and term is group.root:
            destination = compose(row_major(value.shape), group.store.layout)
            if destination is not None:
                del self._groups[group]
                self._place_pieces(value, Access(group.store.buffer, destination))
            return destination is not None
        is_anchor = value.primitive is REDUCE or (
            not is_fusible(value) and self._takes_epilogue(value)
        )
        if is_anchor and group.anchor is None:
            self._make_anchor(value, group, term)
            return True
        return False

    def _inline(self, value: Value, requests: dict[tuple[_Group, Layout], _Term]) -> bool:
        if value.primitive.is_elementwise:
            readings = [broadcast_layout(x.shape, value.shape) for x in value.inputs]
        elif value.primitive is TAKE:
            readings, step = _take_layouts(value)
        else:
            return False
        composed = [[compose(layout, inner) for inner in readings] for _, layout in requests]
        if any(None in layouts for layouts in composed):
            return False
        for ((group, _), term), found in zip(requests.items(), composed, strict=True):
            layouts = [layout for layout in found if layout is not None]
            if value.primitive is TAKE:
                table, indices = value.inputs
                stride = _Term(np.dtype(np.int64), "scalar", scalar=np.int64(step))
                term.op, term.access = "gather", Access(self._buffer(table), layouts[0])
                term.args = self._request(indices, group, layouts[1]), stride
            else:
                term.op = value.primitive.name
                pairs = zip(value.inputs, layouts, strict=True)
                term.args = tuple(self._request(x, group, layout) for x, layout in pairs)
        return True

    def _place_pieces(self, value: Value, store: Access) -> None:
        axis, whole, start = value.params["axis"], store.layout, 0
        for piece in value.inputs:
            part = Layout.of(piece.shape, whole.strides, whole.offset + start * whole.strides[axis])
            position = self._positions.get(piece, self._positions[value] - 1) + 0.5
            self._copy(piece, Access(store.buffer, part), position)
            start += piece.shape[axis]

    def _make_anchor(self, value: Value, group: _Group, term: _Term) -> None:
        work: _Group | Call
        if value.primitive is REDUCE:
            work = _Group(value.inputs[0], None, 0)
            work.root = self._request(value.inputs[0], work, row_major(work.shape))
        else:
            work = Call(value.primitive, value.params, tuple(map(self._operand, value.inputs)))
        term.op, group.anchor = "anchor", _Anchor(value, term, work)

    def kernels(self) -> list[Kernel]:
        return [
            kernel
            for group in sorted(self._groups, key=lambda g: g.position)
            for kernel in _finish(group)
        ]


def _take_layouts(value: Value) -> tuple[list[Layout], int]:
    """Where a take reads its table (for index 0) and its indices, and the stride of an index."""
    (table, indices), axis = value.inputs, value.params["axis"]
    strides = row_major(table.shape).strides
    before, after = strides[:axis], strides[axis + 1 :]
    of_table = (*before, *[0] * indices.ndim, *after)
    of_indices = (*[0] * len(before), *row_major(indices.shape).strides, *[0] * len(after))
    layouts = [Layout.of(value.shape, of_table), Layout.of(value.shape, of_indices)]
    return layouts, math.prod(table.shape[axis + 1 :])


def _finish(group: _Group) -> list[Kernel]:
    assert group.store
    expression, pending = _expression(group.root), group.anchor
    if pending is None:
        return [Kernel(group.shape, expression, group.store, None, group.value)]
    value, anchor = pending.value, pending.work
    work: Reduction | Call
    if isinstance(anchor, _Group):
        work = Reduction(
            value.params["combiner"], anchor.shape[value.ndim :], _expression(anchor.root)
        )
    else:
        work = anchor
    # The kernel runs over the anchor's shape, from which the group's may be a reshape away.
    whole = row_major(value.shape)
    moved = [(x.buffer, compose(whole, x.layout)) for x in (group.store, *expression.loads)]
    accesses = [Access(buffer, layout) for buffer, layout in moved if layout is not None]
    if len(accesses) == len(moved):
        return [
            Kernel(
                value.shape,
                expression._replace(loads=tuple(accesses[1:])),
                accesses[0],
                work,
                value,
            )
        ]
    buffer = Buffer("scratch", value.dtype, value.size)
    alone = Kernel(value.shape, _expression(pending.term), Access(buffer, whole), work, value)
    pending.term.op, pending.term.access = "load", Access(buffer, row_major(group.shape))
    return [alone, Kernel(group.shape, _expression(group.root), group.store, None, group.value)]


def _expression(root: _Term) -> Expression:
    numbers: dict[_Term, int] = {}
    steps: list[Step] = []
    loads: list[Access] = []
    scalars: list[np.generic] = []

    def number(term: _Term) -> int:  # MAX_TERMS bounds the depth.
        if term not in numbers:
            args, op, source = tuple(map(number, term.args)), term.op, 0
            if term.access:
                source = len(loads)
                loads.append(term.access)
            elif term.scalar is not None and _is_literal(term.scalar):
                op, source = "literal", int(term.scalar.item())
            elif term.scalar is not None:
                source = len(scalars)
                scalars.append(term.scalar)
            numbers[term] = len(steps)
            steps.append(Step(op, term.dtype, args, source))
        return numbers[term]

    number(root)
    return Expression(tuple(steps), tuple(loads), tuple(scalars))


def _is_literal(scalar: np.generic) -> bool:
    number = scalar.item()
    if isinstance(number, complex) or number not in _LITERALS:
        return False
    return number != 0 or not any(scalar.tobytes())  # Not the negative zero.
