"""The problems that we hand to cuBLAS and cuDNN, described without either of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, Protocol

from gpusess.primitives.convolution import CONV, CONV_TRANSPOSE, Window
from gpusess.primitives.layout import Shape
from gpusess.primitives.value import Dtype, Primitive

# Up to this many multiplications, a generated kernel is used: it takes any epilogue along, and
# the launch that this saves is a large part of the cost.
MOST_GENERATED_PRODUCTS = 1 << 25


def is_worth_a_library(products: int) -> bool:
    return products > MOST_GENERATED_PRODUCTS


class Matrix(NamedTuple):
    """How a stack of matrices lies in memory, in elements."""

    is_transposed: bool
    pitch: int
    batch_stride: int


class Gemm(NamedTuple):
    """`[batch, rows, terms]` times `[batch, terms, columns]`, into a row-major result."""

    dtype: Dtype
    batch: int
    rows: int
    columns: int
    terms: int
    left: Matrix
    right: Matrix


class Convolution(NamedTuple):
    """`y = conv(x, filters)`, or a gradient. `result` says which of the three is computed.

    All are contiguous with channels last; filters are `[outputs, window..., inputs]`. The operands
    come in the primitive's order, followed by the residual and the bias if there are any.
    """

    result: Literal["y", "x", "filters"]
    dtype: Dtype
    x: Shape
    filters: Shape
    y: Shape
    window: Window
    adds_residual: bool = False
    adds_bias: bool = False
    rectifies: bool = False

    @property
    def products(self) -> int:
        return math.prod(self.y) * math.prod(self.filters[1:])


class Prepared(NamedTuple):
    enqueue: Callable[[Any, Sequence[int]], None]  # See `nests.LibraryCall`.
    workspace_bytes: int


class Libraries(Protocol):
    """`gemm` and `convolution` give None if their library is missing or cannot do the work."""

    def uses_tensor_cores(self, dtype: Dtype) -> bool: ...
    def gemm(self, problem: Gemm) -> Prepared | None: ...
    def convolution(self, problem: Convolution) -> Prepared | None: ...


def convolution_of(
    primitive: Primitive,
    params: Mapping[str, Any],
    operands: Sequence[Shape],
    shape: Shape,
    dtype: Dtype,
) -> Convolution:
    result: Literal["y", "x", "filters"]
    if primitive is CONV:
        result, (x, filters), y = "y", operands, shape
    elif primitive is CONV_TRANSPOSE:
        result, (y, filters), x = "x", operands, shape
    else:
        result, (x, y), filters = "filters", operands, shape
    return Convolution(result, dtype, x, (filters[-1], *filters[:-1]), y, params["window"])
