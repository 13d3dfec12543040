"""Turns the kernels of the fusion pass into loop nests and library calls."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from gpusess import primitives as p
from gpusess.compiler.function import Function
from gpusess.compiler.fusion import fuse
from gpusess.compiler.kernel import Access, Buffer, Call, Kernel, Reduction
from gpusess.compiler.winograd import TILE_TRANSFORM
from gpusess.primitives.convolution import CONV, POOL
from gpusess.primitives.layout import Layout, coalesce
from gpusess.primitives.reduction import CONTRACT, SCAN
from gpusess_gpu.codegen import epilogues, folds, tiles
from gpusess_gpu.codegen.libraries import (
    Convolution,
    Gemm,
    Libraries,
    Matrix,
    Prepared,
    convolution_of,
    is_worth_a_library,
)
from gpusess_gpu.codegen.nests import (
    Axes,
    Fold,
    Guard,
    LibraryCall,
    Nest,
    Routine,
    Task,
    Transform,
    along,
    anchor_alone,
    constant,
    coordinate,
    loading,
    scratch,
)
from gpusess_gpu.codegen.reordering import with_gates_interleaved, without_transposing_copies
from gpusess_gpu.codegen.rewrites import CONVOLUTIONS, MERGE_RUNS

_FOLDS: dict[p.Primitive, Callable[[Kernel, Call], Nest]] = {
    CONTRACT: folds.contraction,
    POOL: folds.pooling,
    SCAN: folds.short_scan,
}
_MOST_UNFOLDED_ELEMENTS = 1 << 29  # Beyond this, windows are read in place and not copied out.
_LEAST_EXACT_PRODUCTS = 1 << 31
_LEAST_EXACT_TERMS = 1024
_FEW_TERMS = 48  # With no more, a second pass over the result costs more than cuBLAS saves.
_NARROWEST_MATRIX = 4  # A stack of narrower ones, as in a depthwise convolution, is not for BLAS.


def is_moving(function: Function, buffer: Buffer) -> bool:
    """Whether a buffer is an array of the caller's, and so lies elsewhere in each run."""
    on_host = {"input": function.inputs_on_host, "output": function.outputs_on_host}
    return buffer.kind in on_host and not on_host[buffer.kind][buffer.place]


def lower(function: Function, libraries: Libraries) -> dict[Task, Kernel]:
    """The tasks, each after those that write what it reads, and the kernel that each serves."""
    lowering = _Lowering(function, libraries)
    served: dict[Task, Kernel] = {}
    kernels = fuse(function, takes_epilogue=lambda value: True)
    for kernel in with_gates_interleaved(without_transposing_copies(kernels)):
        lowering.add(kernel)
        served |= dict.fromkeys(lowering.tasks[len(served) :], kernel)
    return served


class _Lowering:
    def __init__(self, function: Function, libraries: Libraries) -> None:
        self._function = function
        self._libraries = libraries
        self._copies: dict[tuple[Access, tuple[Guard, ...]], Access] = {}
        self.tasks: list[Task] = []

    def add(self, kernel: Kernel) -> None:
        anchor = kernel.anchor
        nest = Nest(kernel.shape, kernel.expression, kernel.store)
        if isinstance(anchor, Reduction):
            fold = Fold(anchor.combiner, anchor.shape, anchor.expression)
            nest = dataclasses.replace(nest, anchor=fold)
        elif anchor is not None and anchor.primitive in CONVOLUTIONS:
            # A gradient is here only if cuDNN has a plan for it.
            folded = folds.convolution(kernel, anchor) if anchor.primitive is CONV else None
            if (folded is None or self._needs_a_library(folded)) and self._add_convolution(
                nest, anchor
            ):
                return
            assert folded
            nest = folded
        elif anchor is not None and anchor.primitive in _FOLDS:
            nest = _FOLDS[anchor.primitive](kernel, anchor)
        elif anchor is not None and anchor.primitive is TILE_TRANSFORM:
            transform = Transform(anchor.params["matrix"], anchor.operands[0])
            nest = dataclasses.replace(nest, anchor=transform)
        elif anchor is not None:
            nest = dataclasses.replace(nest, anchor=self._routine(kernel, anchor))
        if not (self._needs_a_library(nest) and self._add_gemm(nest)):
            self.tasks += folds.in_two_steps(nest)

    # Operands

    def _copied(self, source: Access, guards: tuple[Guard, ...] = ()) -> Access:
        """A row-major copy, with zeros where a guard fails. That of a constant is made once."""
        if source.buffer.value is not None and not guards:
            return constant(p.view(source.buffer.value, source.layout))
        if (source, guards) not in self._copies:
            shape, dtype = source.layout.shape, source.buffer.dtype
            copy = self._copies[source, guards] = scratch(shape, dtype)
            if guards:
                fold = Fold("sum", (), loading(source), guards)
                self.tasks.append(Nest(shape, anchor_alone(dtype), copy, fold))
            else:
                self.tasks.append(Nest(shape, loading(source), copy))
        return self._copies[source, guards]

    def _contiguous(self, source: Access) -> Access:
        return source if source.layout.is_row_major else self._copied(source)

    def _is_fixed(self, access: Access) -> bool:
        """A captured library call keeps its addresses, so it cannot use a caller's array."""
        return not is_moving(self._function, access.buffer)

    def _fixed(self, source: Access) -> Access:
        return self._contiguous(source) if self._is_fixed(source) else self._copied(source)

    # Sorting and scattering

    def _routine(self, kernel: Kernel, call: Call) -> Routine:
        shape, last = kernel.shape, len(kernel.shape) - 1
        operands = [self._contiguous(operand) for operand in call.operands]
        name = call.primitive.name
        if call.primitive is MERGE_RUNS:
            rows = tuple(Access(x, along(at, [*range(last), None], shape)) for x, at in operands)
            numbers = shape[-1], call.params["run"]
            return Routine(name, np.dtype(np.int32), rows, coordinate(shape, {last: 1}), numbers)
        x, targets, order, updates = operands
        start = coordinate(shape, {})
        column = along(updates.layout, [None, *range(1, len(shape))], shape)
        pointers = (
            x,
            Access(targets.buffer, start),
            Access(order.buffer, start),
            Access(updates.buffer, column),
        )
        numbers = targets.layout.size, math.prod(shape[1:])
        row = coordinate(shape, {0: 1})
        return Routine(name, x.buffer.dtype, pointers, row, numbers, call.params["combiner"])

    # Libraries

    def _needs_a_library(self, nest: Nest) -> bool:
        """Whether a nest is a matrix product or a convolution that a library does faster."""
        fold = nest.anchor
        if nest.product is None or not is_worth_a_library(nest.size * nest.count):
            return False
        assert isinstance(fold, Fold)
        batch, rows, columns, terms = map(nest.extent, nest.product)
        if batch > 1 and min(rows, columns) < _NARROWEST_MATRIX:
            return False
        if not tiles.tile_of(nest):
            return True
        if self._libraries.uses_tensor_cores(fold.dtype):
            return terms > _FEW_TERMS or len(nest.expression.steps) == 1
        # Without them, cuBLAS has to make up for a pass over the result, and cuDNN never does.
        is_plain = sum(size > 1 for size in fold.shape) == 1 and batch == 1
        is_large = nest.size * nest.count >= _LEAST_EXACT_PRODUCTS
        return is_plain and is_large and terms >= _LEAST_EXACT_TERMS

    def _add_call(
        self, prepared: Prepared, operands: list[Access], order: Axes, rest: Nest
    ) -> None:
        """The library stores the nest's axes in that order; `rest` is the epilogue left to do."""
        dtype = operands[0].buffer.dtype
        stored = rest.store.layout.permuted(order)
        is_final = len(rest.expression.steps) == 1 and stored.is_row_major
        is_final = is_final and self._is_fixed(rest.store)
        result = Access(rest.store.buffer, stored) if is_final else scratch(stored.shape, dtype)
        workspace = Buffer("scratch", np.dtype(np.uint8), max(prepared.workspace_bytes, 1))
        self.tasks.append(LibraryCall(prepared.enqueue, tuple(operands), result, workspace))
        if not is_final:
            restored = result.layout.permuted([order.index(axis) for axis in range(len(order))])
            self.tasks.append(rest.reading_anchor_from(Access(result.buffer, restored)))

    def _add_gemm(self, nest: Nest) -> bool:
        product, fold = nest.product, nest.anchor
        assert product and isinstance(fold, Fold)
        batch, rows, columns, terms = map(nest.extent, product)
        is_too_large = bool(fold.guards) and batch * rows * terms > _MOST_UNFOLDED_ELEMENTS
        if is_too_large or max(batch, rows, columns, terms) >= 2**31:
            return False
        groups = [
            (product.batch, product.rows, product.terms),
            (product.batch, product.terms, product.columns),
        ]
        left, right = fold.expression.loads
        in_place = [
            _as_matrices(operand.layout, axes) if self._is_fixed(operand) and not guards else None
            for operand, axes, guards in zip((left, right), groups, (fold.guards, ()), strict=True)
        ]
        left_matrix = in_place[0] or Matrix(False, terms, rows * terms)
        right_matrix = in_place[1] or Matrix(False, columns, terms * columns)
        problem = Gemm(fold.dtype, batch, rows, columns, terms, left_matrix, right_matrix)
        prepared = self._libraries.gemm(problem)
        if prepared is None:
            return False
        if not in_place[0]:  # For a convolution, this copy is im2col.
            order = sum(groups[0], ())
            guards = tuple(Guard(at.permuted(order), extent) for at, extent in fold.guards)
            left = self._copied(Access(left.buffer, left.layout.permuted(order)), guards)
        if not in_place[1]:
            right = self._copied(Access(right.buffer, right.layout.permuted(sum(groups[1], ()))))
        self._add_call(
            prepared, [left, right], product.batch + product.rows + product.columns, nest
        )
        return True

    def _add_convolution(self, nest: Nest, call: Call) -> bool:
        first, second = call.operands
        shapes = [first.layout.shape, second.layout.shape]
        problem = convolution_of(
            call.primitive, call.params, shapes, nest.shape, first.buffer.dtype
        )
        order = tuple(range(len(nest.shape)))
        outputs_first = (order[-1], *order[:-1])
        if problem.result == "filters":
            order = outputs_first
        else:
            second = Access(second.buffer, second.layout.permuted(outputs_first))
        if call.primitive is CONV and self._add_fused_convolution(nest, problem, first, second):
            return True
        prepared = self._libraries.convolution(problem)
        if prepared is not None:
            self._add_call(prepared, [self._fixed(first), self._fixed(second)], order, nest)
        return prepared is not None

    def _add_fused_convolution(
        self, nest: Nest, problem: Convolution, x: Access, filters: Access
    ) -> bool:
        epilogue = epilogues.recognise(nest.expression, nest.shape[-1])
        if epilogue is None or epilogue.bias is None:
            return False
        residuals = [] if epilogue.residual is None else [epilogue.residual]
        prepared = self._libraries.convolution(
            problem._replace(
                adds_residual=bool(residuals), adds_bias=True, rectifies=epilogue.rectifies
            )
        )
        if prepared is None:
            return False
        operands = [self._fixed(operand) for operand in (x, filters, *residuals)]
        rest = dataclasses.replace(nest, expression=anchor_alone(problem.dtype))
        order = tuple(range(len(nest.shape)))
        self._add_call(prepared, [*operands, constant(epilogue.bias)], order, rest)
        return True


def _as_matrices(layout: Layout, groups: tuple[Axes, Axes, Axes]) -> Matrix | None:
    """The layout as BLAS describes it, given its batch, row and column axes, if BLAS can."""
    extents, steps = [], []
    for axes in groups:
        part = layout.permuted(axes)
        sizes, (strides,) = coalesce(part.shape, [part.strides])
        if len(sizes) > 1:
            return None
        extents.append(part.size)
        steps.append(strides[0] if sizes else 0)
    if steps[0] < 0:
        return None
    for is_transposed, (outer, inner) in ((False, (1, 2)), (True, (2, 1))):
        pitch = steps[outer] if extents[outer] > 1 else extents[inner]
        if (steps[inner] == 1 or extents[inner] == 1) and extents[inner] <= pitch < 2**31:
            return Matrix(is_transposed, pitch, steps[0])
    return None
