"""Uses forms that are faster than the direct ones, but right only for most inputs."""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable

from gpusess.compiler.function import Function
from gpusess.compiler.simplify import simplify
from gpusess.primitives import Value


def with_fast_forms(
    function: Function, fast_form: Callable[[Value], tuple[Value, Value] | None]
) -> Function | None:
    """The function with one more output, which says whether the others can be trusted."""
    conditions: list[Value] = []

    def rule(value: Value) -> Value:
        found = fast_form(value)
        if found:
            conditions.append(found[1])
        return found[0] if found else value

    if not any(map(fast_form, function.computed())):
        return None
    fast = simplify(function, rule)
    return dataclasses.replace(
        fast,
        outputs=(*fast.outputs, functools.reduce(operator.and_, conditions)),
        outputs_on_host=(*fast.outputs_on_host, True),
    )
