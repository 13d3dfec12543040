"""Splits a function into stages that a device generates code for, and stages that it does not."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from gpusess.compiler.function import Function
from gpusess.primitives.movement import MATERIALIZE
from gpusess.primitives.value import Value, parameter


class Stage(NamedTuple):
    function: Function
    is_generated: bool


def split(function: Function, generates: Callable[[Value], bool]) -> list[Stage]:
    """Stages to run in order. Arrays pass between them in the device's memory.

    A function of one kind throughout is its own single stage. Otherwise no stage gives an output
    of the function that is an input or a constant.
    """
    computed = function.computed()
    # Even levels are generated. Taking the lowest level that a value can have makes the fewest.
    level: dict[Value, int] = {}
    for value in computed:
        lowest = max((level.get(x, 0) for x in value.inputs), default=0)
        level[value] = lowest + (lowest % 2 == generates(value))
    levels = set(level.values())
    if levels in (set(), {1}) or (levels == {0} and _holds_boundary(function, generates)):
        return [Stage(function, levels == {0})]

    inputs: dict[int, dict[Value, None]] = defaultdict(dict)
    outputs: dict[int, dict[Value, None]] = defaultdict(dict)
    for value in computed:
        for x in value.inputs:
            if not x.is_constant and level.get(x) != level[value]:
                inputs[level[value]][x] = None
                if x in level:
                    outputs[level[x]][x] = None
    for value in function.outputs:
        if value in level:
            outputs[level[value]][value] = None
    on_host = dict(zip(function.inputs, function.inputs_on_host, strict=True))
    return [
        Stage(
            Function(
                tuple(inputs[number]),
                tuple(outputs[number]),
                tuple(on_host.get(x, False) for x in inputs[number]),
                (False,) * len(outputs[number]),
                function.origins,
            ),
            number % 2 == 0,
        )
        for number in sorted(outputs)
    ]


def _holds_boundary(function: Function, generates: Callable[[Value], bool]) -> bool:
    """An input that is unused, or is passed straight on, may be of any dtype."""
    dtypes = {value.dtype for value in (*function.inputs, *function.outputs)}
    return all(generates(MATERIALIZE(parameter((), dtype))) for dtype in dtypes)
