"""Takes the part of a recurrent layer that does not depend on the state out of its unrolled loop.

At a small batch each step's product is bound by reading the weights. The steps' inputs are usually
slices of one tensor, so their share of the weights can be read once, in one larger product.
"""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from gpusess import primitives as p
from gpusess.compiler.function import Function
from gpusess.compiler.simplify import substitute
from gpusess.primitives import Layout, Shape, Value
from gpusess.primitives.movement import CONCAT, VIEW
from gpusess.primitives.reduction import CONTRACT

_LEAST_STEPS = 4
_MOST_ROWS = 8  # With more, a step's product is limited by arithmetic, and gains nothing.


class _Series(NamedTuple):
    """Slices of one tensor that differ only in where they start, times the same weights."""

    source: Value
    shape: Shape
    strides: Shape
    weights: Value


class _Step(NamedTuple):
    product: Value
    offset: int
    rest: tuple[Value, Value] | None  # The operands of what remains of the product.


def hoist_input_products(function: Function) -> Function:
    found: dict[_Series, list[_Step]] = defaultdict(list)
    for value in function.computed():
        is_plain = value.primitive is CONTRACT and value.ndim == value.inputs[1].ndim == 2
        if is_plain and value.shape[0] <= _MOST_ROWS and (split := _split(value)):
            found[split[0]].append(split[1])
    replacements: dict[Value, Value] = {}
    for series, steps in found.items():
        offsets = sorted({step.offset for step in steps})
        if len(offsets) < _LEAST_STEPS:
            continue
        first, spacing = offsets[0], offsets[1] - offsets[0]
        if offsets != list(range(first, offsets[-1] + 1, spacing)):
            continue
        layout = Layout.of((len(offsets), *series.shape), (spacing, *series.strides), first)
        products = p.contract(p.view(series.source, layout), series.weights)
        for product, offset, rest in steps:
            share = p.index(products, (offset - first) // spacing)
            replacements[product] = p.contract(*rest) + share if rest else share
    return substitute(function, replacements) if replacements else function


def _split(product: Value) -> tuple[_Series, _Step] | None:
    """Find the slice in `slice @ weights` or in `concat([slice, state...]) @ weights`."""
    (left, weights), rest = product.inputs, None
    is_joined = left.primitive is CONCAT and left.params["axis"] == 1
    first = left.inputs[0] if is_joined else left
    if first.primitive is not VIEW or first.is_constant or first.size >= first.inputs[0].size:
        return None
    if is_joined:
        width = first.shape[1]
        rest = p.concat(left.inputs[1:], 1), p.index(weights, slice(width, None))
        weights = p.index(weights, slice(width))
    layout: Layout = first.params["layout"]
    return _Series(first.inputs[0], layout.shape, layout.strides, weights), _Step(
        product, layout.offset, rest
    )
