"""Placeholders, assertions, and the ops that the runtime adds when it flattens a graph."""

from __future__ import annotations

from typing import Any, NoReturn

from gpusess import primitives as p
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.ops import effects
from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext, op
from gpusess.ops.state import access
from gpusess.ops.text.printing import first_elements
from gpusess.primitives import Value
from gpusess.tensor_shape import TensorShape

_NAMES_IN_MESSAGES = {"float32": "float", "float64": "double", "float16": "half"}


@op("Placeholder", "PlaceholderV2", anywhere=True)
def placeholder(*, node: NodeContext, dtype: DType, shape: TensorShape) -> NoReturn:
    message = (
        f"You must feed a value for placeholder tensor '{node.name}' "
        f"with dtype {_NAMES_IN_MESSAGES.get(dtype.name, dtype.name)}"
    )
    if shape.rank:
        message += f" and shape [{','.join('?' if n is None else str(n) for n in shape)}]"
    raise InvalidArgumentError.of(message)


@op("Assert", anywhere=True)
def assert_(condition: Value, data: list[Value], *, summarize: int) -> None:
    require(condition.ndim == 0, f"the condition must be a scalar, got {list(condition.shape)}")
    effects.check(
        condition,
        lambda: "assertion failed: " + " ".join(first_elements(x.array, summarize) for x in data),
    )


@op("_ReadRef")
def read_ref(ref: Any) -> Any:
    """A reference that was fed, or frozen into a constant, is a value already."""
    return access.read(ref) if isinstance(ref, access.Handle) else ref


@op("_InRange")
def in_range(counter: Value, start: Value, limit: Value, step: Value) -> Value:
    """Whether a For loop goes on."""
    require(start.ndim == limit.ndim == step.ndim == 0, "start, limit and delta must be scalars")
    goes_up, goes_down = step > 0, step < 0
    arrives = p.equal(start, limit) | (goes_up & (start < limit)) | (goes_down & (start > limit))
    effects.check(arrives, "delta does not lead from start to limit")
    return (goes_up & (counter < limit)) | (goes_down & (counter > limit))


@op("_Truth", "ToBool")
def truth(x: Value) -> Value:
    """A condition as If and While read it: a scalar by its value, any other by having elements."""
    if x.ndim:
        return p.constant(x.size > 0)
    return p.not_equal(x, p.zeros((), x.dtype))
