"""Elementwise primitives as CUDA C expressions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpusess.primitives.reduction import COMBINING_PRIMITIVE
from gpusess.primitives.value import Dtype

_C_TYPES = {
    "bool": "bool",
    "int8": "signed char",
    "int16": "short",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "uint16": "unsigned short",
    "uint32": "unsigned",
    "uint64": "unsigned long long",
    "float16": "float16",
    "bfloat16": "bfloat16",
    "float32": "float",
    "float64": "double",
    "complex64": "complex<float>",
    "complex128": "complex<double>",
}
_FLOAT32 = np.dtype(np.float32)

_EQUALITY = {"equal": "{0} == {1}", "not_equal": "{0} != {1}"}
_ORDER = _EQUALITY | {
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "maximum": "maximum({0}, {1})",
    "minimum": "minimum({0}, {1})",
}
_BITWISE = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
_ARITHMETIC = {
    "negative": "-{0}",
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
}
_UNARY_FUNCTIONS = (
    "floor", "ceil", "rint", "sqrt", "exp", "expm1", "log", "log1p",
    "sin", "cos", "tan", "sinh", "cosh", "tanh",
    "arcsin", "arccos", "arctan", "arcsinh", "arccosh", "arctanh",
)  # fmt: skip

# In these templates, {f} is the suffix of a float function and {wrapping} an unsigned type.
_BOOL = _ORDER | _BITWISE | {"invert": "!{0}", "add": "{0} | {1}", "multiply": "{0} & {1}"}
_INTEGER = {
    **_ORDER,
    **_BITWISE,
    "invert": "~{0}",
    "negative": "0 - ({wrapping}){0}",
    "absolute": "{0} > 0 ? ({wrapping}){0} : 0 - ({wrapping}){0}",
    "add": "({wrapping}){0} + ({wrapping}){1}",
    "subtract": "({wrapping}){0} - ({wrapping}){1}",
    "multiply": "({wrapping}){0} * ({wrapping}){1}",
    "divide": "{0} / {1}",
    "fmod": "{0} % {1}",
    "power": "integer_power<{wrapping}>({0}, {1})",
    "left_shift": "({wrapping}){0} << {1}",
    "right_shift": "{0} >> {1}",
}
_FLOAT = {
    **_ORDER,
    **_ARITHMETIC,
    **{name: name.replace("arc", "a") + "{f}({0})" for name in _UNARY_FUNCTIONS},
    "absolute": "fabs{f}({0})",
    "power": "pow{f}({0}, {1})",
    "fmod": "fmod{f}({0}, {1})",
    "arctan2": "atan2{f}({0}, {1})",
    "nextafter": "nextafter{f}({0}, {1})",
    "make_complex": "{result}({0}, {1})",
}
_SHORT_FLOAT = {name: template for name, template in _FLOAT.items() if name != "nextafter"}
_COMPLEX = {
    **_EQUALITY,
    **_ARITHMETIC,
    "absolute": "hypot({0}.re, {0}.im)",
    "exp": "exponential({0})",
    "real": "{0}.re",
    "imag": "{0}.im",
}


def has_c_type(dtype: Dtype) -> bool:
    return dtype.name in _C_TYPES


def c_type(dtype: Dtype) -> str:
    return _C_TYPES[dtype.name]


def is_short_float(dtype: Dtype) -> bool:
    return dtype.name in ("float16", "bfloat16")


def widened(dtype: Dtype) -> Dtype:
    """The dtype in which arithmetic on a dtype is done."""
    return _FLOAT32 if is_short_float(dtype) else dtype


def _templates(dtype: Dtype) -> dict[str, str]:
    if is_short_float(dtype):
        return _SHORT_FLOAT
    return {"b": _BOOL, "i": _INTEGER, "u": _INTEGER, "f": _FLOAT, "c": _COMPLEX}[dtype.kind]


def can_render(op: str, operand_dtype: Dtype) -> bool:
    return op in ("select", "cast", "bitcast") or op in _templates(operand_dtype)


def converted(text: str, dtype: Dtype) -> str:
    return f"({c_type(dtype)})({text})"


def operation(op: str, operands: Sequence[str], operand_dtype: Dtype, dtype: Dtype) -> str:
    """An elementwise primitive on named operands, the last of which has `operand_dtype`."""
    if op == "select":
        return "{} ? {} : {}".format(*operands)
    if op == "bitcast":
        return f"bitcast<{c_type(dtype)}>({operands[0]})"
    if is_short_float(operand_dtype):
        operands = [f"float({operand})" for operand in operands]
    if op == "cast":
        return converted(operands[0], dtype)
    is_long = operand_dtype.itemsize == 8
    text = _templates(operand_dtype)[op].format(
        *operands,
        f="" if is_long else "f",
        wrapping="unsigned long long" if is_long else "unsigned",
        result=c_type(dtype),
    )
    return (
        text
        if operand_dtype == dtype and dtype.kind in "fc" and dtype.itemsize > 2
        else converted(text, dtype)
    )


def combination(combiner: str, first: str, second: str, dtype: Dtype) -> str:
    if combiner == "replace":
        return second
    return operation(COMBINING_PRIMITIVE[combiner], (first, second), dtype, dtype)
