"""Reading and checking an op's arguments. The runtime adds the node's name to each error."""

from __future__ import annotations

import math

from gpusess.errors import InvalidArgumentError, UnimplementedError
from gpusess.primitives import Array, Value


def require(condition: object, message: str) -> None:
    """For what is known while tracing: shapes and attributes. For data, see `effects.check`."""
    if not condition:
        raise InvalidArgumentError.of(message)


def require_supported(condition: object, what: str) -> None:
    if not condition:
        raise UnimplementedError.of(f"{what} is not supported")


def require_rank(x: Value | Array, rank: int, name: str) -> None:
    if x.ndim != rank:
        raise InvalidArgumentError.of(f"{name} must have rank {rank}, got shape {list(x.shape)}")


def static_int(x: Value, name: str) -> int:
    """The contents of a one-element input that decides a shape."""
    if x.size != 1:
        raise InvalidArgumentError.of(f"{name} must be a scalar, got shape {list(x.shape)}")
    return int(x.array.item())


def static_ints(x: Value, name: str) -> tuple[int, ...]:
    """The contents of a vector (or scalar) input that decides a shape."""
    if x.ndim > 1:
        raise InvalidArgumentError.of(f"{name} must be a vector, got shape {list(x.shape)}")
    return tuple(x.array.reshape(-1).tolist())


def static_shape(x: Value, name: str) -> tuple[int, ...]:
    shape = static_ints(x, name)
    require(min(shape, default=0) >= 0, f"{name} must not be negative, got {list(shape)}")
    require(math.prod(shape) < 2**63, f"{name} has too many elements: {list(shape)}")
    return shape
