"""Recognises the epilogues that cuDNN runs inside a convolution."""

from __future__ import annotations

from typing import NamedTuple

from gpusess import primitives as p
from gpusess.compiler.kernel import Access, Expression, Step
from gpusess.primitives.value import Value


class Epilogue(NamedTuple):
    """`anchor + bias + residual`, and then perhaps the maximum with 0.

    The bias is a constant with an element for each channel.
    """

    bias: Value | None = None
    residual: Access | None = None
    rectifies: bool = False


def recognise(expression: Expression, channels: int) -> Epilogue | None:
    """Follows the anchor through the steps, each of which must fit what came before."""
    found, current = Epilogue(), -1
    for number, step in enumerate(expression.steps):
        if step.op == "anchor":
            current = number
        elif step.args:
            others = [expression.steps[arg] for arg in step.args if arg != current]
            if len(step.args) != 2 or len(others) != 1 or found.rectifies:
                return None
            extended = _extend(found, step.op, others[0], expression, channels)
            if extended is None:
                return None
            found, current = extended, number
    return found


def _extend(
    found: Epilogue, op: str, other: Step, expression: Expression, channels: int
) -> Epilogue | None:
    if op == "maximum" and (other.op, other.source) == ("literal", 0):
        return found._replace(rectifies=True)
    vector = _per_channel(other, expression, channels)
    if op == "add" and vector is not None:
        return found._replace(bias=vector if found.bias is None else found.bias + vector)
    if found.residual is not None:
        return None
    if op == "add" and other.op == "load" and expression.loads[other.source].layout.is_row_major:
        return found._replace(residual=expression.loads[other.source])
    return None


def _per_channel(step: Step, expression: Expression, channels: int) -> Value | None:
    if step.op == "scalar":
        return p.full((channels,), expression.scalars[step.source], step.dtype)
    if step.op == "load":
        buffer, layout = expression.loads[step.source]
        if buffer.value is not None and not any(layout.strides[:-1]):
            return p.view(
                buffer.value, p.Layout.of((channels,), layout.strides[-1:], layout.offset)
            )
    return None
