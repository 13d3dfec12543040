"""The elementwise primitives as IR."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from gpusess.primitives import Dtype, Value
from gpusess_cpu import transcendental
from gpusess_cpu.ir import Reg, Type

DTYPES = {np.dtype(code) for code in "?bBhHiIlLqQfd"}


def _extreme(pick: str) -> Callable[[Reg, Reg], Reg]:
    def apply(x: Reg, y: Reg) -> Reg:
        chosen: Reg = getattr(x.builder, pick)(x, y)
        return x.builder.select(x.differs(x), x, chosen) if x.type.kind == "f" else chosen

    return apply


def _absolute(x: Reg) -> Reg:
    if x.type.kind == "f":
        return x.builder.intrinsic("fabs", x)
    return x.builder.select(x < 0, -x, x)


def _intrinsic(name: str) -> Callable[[Reg], Reg]:
    return lambda x: x.builder.intrinsic(name, x)


# Each with the kinds of operand that it takes.
_OPERATIONS: dict[str, tuple[str, Callable[..., Reg]]] = {
    "add": ("fiu", operator.add),
    "subtract": ("fiu", operator.sub),
    "multiply": ("fiu", operator.mul),
    "divide": ("fiu", operator.truediv),
    "fmod": ("iu", operator.mod),
    "negative": ("fiu", operator.neg),
    "absolute": ("fiu", _absolute),
    "maximum": ("fiub", _extreme("greater")),
    "minimum": ("fiub", _extreme("lesser")),
    "invert": ("iub", operator.invert),
    "bitwise_and": ("iub", operator.and_),
    "bitwise_or": ("iub", operator.or_),
    "bitwise_xor": ("iub", operator.xor),
    "left_shift": ("iu", operator.lshift),
    "right_shift": ("iu", operator.rshift),
    "equal": ("fiub", Reg.equals),
    "not_equal": ("fiub", Reg.differs),
    "less": ("fiub", operator.lt),
    "less_equal": ("fiub", operator.le),
    "select": ("b", lambda condition, x, y: condition.builder.select(condition, x, y)),
    **{name: ("f", _intrinsic(name)) for name in ("floor", "ceil", "rint", "sqrt")},
}


def has_dtypes(value: Value) -> bool:
    """Whether generated code can hold a value and its inputs."""
    return value.dtype in DTYPES and all(x.dtype in DTYPES for x in value.inputs)


def is_supported(value: Value) -> bool:
    name = value.primitive.name
    if name in transcendental.FUNCTIONS:
        return value.dtype == np.float32
    if name in _OPERATIONS:
        return value.inputs[0].dtype.kind in _OPERATIONS[name][0]
    return name in ("cast", "bitcast")


def apply(name: str, dtype: Dtype, *operands: Reg) -> Reg:
    if name == "cast":
        return operands[0].to(Type.of(dtype))
    if name == "bitcast":
        return operands[0].bits_as(Type.of(dtype))
    if name in transcendental.FUNCTIONS:
        return transcendental.FUNCTIONS[name](*operands)
    return _OPERATIONS[name][1](*operands)


def apply_to_number(name: str, number: Reg, other: Reg) -> Reg:
    """`maximum` or `minimum`, in one instruction, given that the first operand is not NaN."""
    return (other.builder.greater if name == "maximum" else other.builder.lesser)(number, other)
