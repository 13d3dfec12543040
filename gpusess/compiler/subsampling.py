"""Computes only the pixels that something reads.

A 1 x 1 convolution with a stride skips most of its input. If nothing else reads that input, the
stride moves up through the elementwise work and the convolutions that make it.
"""

from __future__ import annotations

from collections import defaultdict

from gpusess import primitives as p
from gpusess.compiler.function import Function
from gpusess.compiler.simplify import substitute
from gpusess.primitives import Shape, Value
from gpusess.primitives.convolution import CONV


def skip_unread_pixels(function: Function) -> Function:
    computed = function.computed()
    strides = _strides_of_readers(function, computed)
    if not strides:
        return function
    sampled: dict[Value, Value] = {}
    replacements: dict[Value, Value] = {}
    for value in computed:
        own = strides.get(value)
        if value.primitive is CONV and (own or value.inputs[0] in sampled):
            (x, filters), window = value.inputs, value.params["window"]
            steps = (1,) * len(window.sizes) if x in sampled else _times(window.strides, own)
            result = p.conv(sampled.get(x, x), filters, window._replace(strides=steps))
            (sampled if own else replacements)[value] = result
        elif own:
            inputs = [sampled[x] if x in sampled else _sample(x, own) for x in value.inputs]
            sampled[value] = value.primitive(*inputs, **value.params)
    return substitute(function, replacements)


def _strides_of_readers(function: Function, computed: list[Value]) -> dict[Value, Shape]:
    """The values that can be computed at a stride, because all their readers take the same one."""
    asked: dict[Value, set[Shape | None]] = defaultdict(set)  # None asks for every pixel.
    for output in function.outputs:
        asked[output].add(None)
    strides: dict[Value, Shape] = {}
    for value in reversed(computed):
        is_conv, is_elementwise = value.primitive is CONV, value.primitive.is_elementwise
        own = asked[value].pop() if len(asked[value]) == 1 else None
        if own and max(own) > 1 and (is_conv or is_elementwise):
            strides[value] = own
        for position, x in enumerate(value.inputs):
            if is_conv and position == 0 and _is_pointwise(value):
                asked[x].add(_times(value.params["window"].strides, strides.get(value)))
            else:
                asked[x].add(
                    strides.get(value) if is_elementwise and x.shape == value.shape else None
                )
    return strides


def _is_pointwise(conv: Value) -> bool:
    window = conv.params["window"]
    return set(window.sizes) == {1} and set(window.padding) == {(0, 0)}


def _times(strides: Shape, more: Shape | None) -> Shape:
    return tuple(a * b for a, b in zip(strides, more, strict=True)) if more else strides


def _sample(x: Value, strides: Shape) -> Value:
    """An operand that broadcasts may lack some of the leading axes."""
    steps = (1, *strides, 1)[len(strides) + 2 - x.ndim :]
    return p.index(x, *(slice(None, None, step) for step in steps))
