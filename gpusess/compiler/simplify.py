"""Rewrites a function into the primitives that a device wants, and drops needless work."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from gpusess.compiler.function import Function
from gpusess.primitives.movement import VIEW, broadcast_to, view
from gpusess.primitives.value import Value, topological_order

# Gives a replacement for a value, the value itself to keep a composite primitive whole, or None.
type Rule = Callable[[Value], Value | None]


def uniform_constant(value: Value) -> Any:
    """The one number that a constant repeats, as a NumPy scalar, or None."""
    while value.primitive is VIEW:
        value = value.inputs[0]
    return value.array.flat[0] if value.is_constant and value.size == 1 else None


def _without_neutral(neutral: int, sides: tuple[int, ...]) -> Rule:
    def rule(value: Value) -> Value | None:
        if value.dtype.kind in "iuf":  # A complex infinity times 1 is NaN.
            for side in sides:
                if uniform_constant(value.inputs[side]) == neutral:
                    return broadcast_to(value.inputs[1 - side], value.shape)
        return None

    return rule


def _power_by_multiplying(value: Value) -> Value | None:
    base, exponent = value.inputs[0], uniform_constant(value.inputs[1])
    if exponent is None or exponent not in (1, 2, 3, 4):
        return None
    product = base
    for _ in range(int(exponent.real) - 1):
        product = product * base
    return broadcast_to(product, value.shape)


def _decided_select(value: Value) -> Value | None:
    condition = uniform_constant(value.inputs[0])
    if condition is None:
        return None
    return broadcast_to(value.inputs[1 if condition else 2], value.shape)


_RULES: dict[str, Rule] = {
    "multiply": _without_neutral(1, (0, 1)),
    "divide": _without_neutral(1, (1,)),
    "subtract": _without_neutral(0, (1,)),
    "power": _power_by_multiplying,
    "select": _decided_select,
}


def with_inputs(value: Value, inputs: tuple[Value, ...]) -> Value:
    if inputs == value.inputs:
        return value
    if value.primitive is VIEW:
        return view(inputs[0], value.params["layout"])
    return value.primitive(*inputs, **value.params)


def simplify(function: Function, device_rule: Rule) -> Function:
    """Apply the rules, the device's among them, and expand the composites that it left alone."""
    final = {value: value for value in function.inputs}

    def is_settled(value: Value) -> bool:
        return value.is_constant or value in final

    def replacement(value: Value) -> Value:
        for rule in (_RULES.get(value.primitive.name), device_rule):
            replaced = rule(value) if rule else None
            if replaced is not None:
                return replaced
        expand = value.primitive.expand
        return expand(*value.inputs, **value.params) if expand else value

    def settle(roots: tuple[Value, ...]) -> tuple[Value, ...]:
        """The recursion goes as deep as replacements nest, whatever the size of the graph."""
        for value in topological_order(roots, is_settled):
            if not is_settled(value):
                rebuilt = with_inputs(value, tuple(final.get(x, x) for x in value.inputs))
                replaced = rebuilt if is_settled(rebuilt) else replacement(rebuilt)
                if replaced is rebuilt:
                    final[value] = final.setdefault(rebuilt, rebuilt)
                else:
                    final[value] = final[rebuilt] = settle((replaced,))[0]
        return tuple(final.get(root, root) for root in roots)

    settle(function.outputs)
    return _renamed(function, final)


def substitute(function: Function, replacements: Mapping[Value, Value]) -> Function:
    """Put other values in the place of some. A replacement may use any value that does not depend
    on the one it replaces, and the replacements apply there too."""
    final = {value: value for value in function.inputs}
    stack = list(function.outputs)
    while stack:
        value = stack[-1]
        sources = (replacements[value],) if value in replacements else value.inputs
        if value.is_constant or value in final:
            stack.pop()
        elif waiting := [x for x in sources if not x.is_constant and x not in final]:
            stack += waiting
        else:
            settled = tuple(final.get(x, x) for x in sources)
            final[value] = settled[0] if value in replacements else with_inputs(value, settled)
    return _renamed(function, final)


def _renamed(function: Function, final: Mapping[Value, Value]) -> Function:
    outputs = tuple(final.get(value, value) for value in function.outputs)
    origins = {final[value]: name for value, name in function.origins.items() if value in final}
    return dataclasses.replace(function, outputs=outputs, origins=origins)
