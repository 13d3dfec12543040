"""Elementwise primitives. Operands broadcast as in NumPy, and must share one dtype.

A Python number or NumPy operand takes the dtype of the Value beside it. Where NumPy, CuPy, LLVM
and CUDA disagree (zero divisors, long shifts, casts that overflow), the public function steers the
raw primitive clear of the case, so every device gives one answer without knowing of it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gpusess.dtypes import is_float
from gpusess.errors import InvalidArgumentError
from gpusess.primitives.layout import Shape
from gpusess.primitives.value import Dtype, Operand, Primitive, Value, constant, operators

BOOL = np.dtype(bool)

# Sets of NumPy's kinds of dtype.
_BITS, _REALS, _NUMBERS, _ANY = "biu", "biuf", "biufc", "biufcO"


def broadcast_shapes(*shapes: Shape) -> Shape:
    distinct = {shape for shape in shapes if shape}
    if len(distinct) <= 1:
        return distinct.pop() if distinct else ()
    try:
        return np.broadcast_shapes(*distinct)
    except ValueError:
        listed = " vs. ".join(str(list(shape)) for shape in shapes)
        raise InvalidArgumentError.of(f"Incompatible shapes: {listed}") from None


def common_dtype(*values: Value) -> Dtype:
    if any(value.dtype != values[0].dtype for value in values):
        listed = ", ".join(str(value.dtype) for value in values)
        raise InvalidArgumentError.of(f"operands must have one dtype, got {listed}")
    return values[0].dtype


def require_kind(name: str, dtype: Dtype, kinds: str = _NUMBERS) -> Dtype:
    """Refuse here what the array library would refuse only in the middle of a run."""
    if ("f" if is_float(dtype) else dtype.kind) not in kinds:
        spelled = "string" if dtype.kind == "O" else dtype
        raise InvalidArgumentError.of(f"{name} does not take {spelled} operands")
    return dtype


def as_values(*operands: Operand) -> list[Value]:
    """The operands as Values, the plain ones in the dtype of the first that is a Value."""
    dtype = next((x.dtype for x in operands if isinstance(x, Value)), None)
    return [x if isinstance(x, Value) else constant(x, dtype) for x in operands]


def elementwise(
    name: str,
    evaluate: Callable[..., Any] | None = None,
    result_dtype: Callable[[Dtype], Dtype] = lambda dtype: dtype,
    kinds: str = _NUMBERS,
    **options: Any,
) -> Callable[..., Value]:
    """Define an elementwise primitive: by default, the array library's function of that name."""

    def infer(*operands: Value) -> tuple[Shape, Dtype]:
        shape = broadcast_shapes(*(x.shape for x in operands))
        return shape, result_dtype(require_kind(name, common_dtype(*operands), kinds))

    if evaluate is None and "expand" not in options:
        evaluate = lambda xp, *arrays: getattr(xp, name)(*arrays)  # noqa: E731
    primitive = Primitive(name, infer, evaluate, is_elementwise=True, **options)
    return lambda *operands: primitive(*as_values(*operands))


def _real_dtype(dtype: Dtype) -> Dtype:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def _divide(xp: Any, x: Any, y: Any) -> Any:
    return (x - xp.fmod(x, y)) // y if x.dtype.kind in "iu" else x / y


def _make_complex(xp: Any, real: Any, imag: Any) -> Any:
    # `real + 1j * imag` would turn an infinite imaginary part into a NaN real part.
    parts = xp.stack(xp.broadcast_arrays(real, imag), axis=-1)
    return xp.ascontiguousarray(parts).view(np.result_type(real.dtype, np.complex64))[..., 0]


negative = elementwise("negative", kinds="iufc")
absolute = elementwise("absolute", result_dtype=_real_dtype)
floor = elementwise("floor", kinds=_REALS)
ceil = elementwise("ceil", kinds=_REALS)
rint = elementwise("rint")
sqrt = elementwise("sqrt")
exp = elementwise("exp")
expm1 = elementwise("expm1")
log = elementwise("log")
log1p = elementwise("log1p")
tanh = elementwise("tanh")
sin = elementwise("sin")
cos = elementwise("cos")
tan = elementwise("tan")
arcsin = elementwise("arcsin")
arccos = elementwise("arccos")
arctan = elementwise("arctan")
sinh = elementwise("sinh")
cosh = elementwise("cosh")
arcsinh = elementwise("arcsinh")
arccosh = elementwise("arccosh")
arctanh = elementwise("arctanh")
invert = elementwise("invert", kinds=_BITS)  # Logical for bool, like the bitwise_ primitives.
real = elementwise("real", result_dtype=_real_dtype)
imag = elementwise("imag", result_dtype=_real_dtype)

add = elementwise("add", kinds=_ANY)
subtract = elementwise("subtract", kinds="iufc")
multiply = elementwise("multiply")
power = elementwise("power")  # The caller keeps integer exponents from being negative.
arctan2 = elementwise("arctan2", kinds=_REALS)
nextafter = elementwise("nextafter", kinds=_REALS)
maximum = elementwise("maximum")  # This and minimum propagate NaN.
minimum = elementwise("minimum")
bitwise_and = elementwise("bitwise_and", kinds=_BITS)
bitwise_or = elementwise("bitwise_or", kinds=_BITS)
bitwise_xor = elementwise("bitwise_xor", kinds=_BITS)
equal = elementwise("equal", result_dtype=lambda _: BOOL, kinds=_ANY)
not_equal = elementwise("not_equal", result_dtype=lambda _: BOOL, kinds=_ANY)
less = elementwise("less", result_dtype=lambda _: BOOL)
less_equal = elementwise("less_equal", result_dtype=lambda _: BOOL)
make_complex = elementwise("make_complex", _make_complex, lambda t: np.result_type(t, np.complex64))

_raw_divide = elementwise("divide", _divide)
_raw_fmod = elementwise("fmod", kinds=_REALS)
_raw_left_shift = elementwise("left_shift", kinds=_BITS)
_raw_right_shift = elementwise("right_shift", kinds=_BITS)


def _infer_select(condition: Value, x: Value, y: Value) -> tuple[Shape, Dtype]:
    if condition.dtype != BOOL:
        raise InvalidArgumentError.of(f"a condition must be bool, got {condition.dtype}")
    return broadcast_shapes(condition.shape, x.shape, y.shape), common_dtype(x, y)


def _infer_conversion(x: Value, *, dtype: Dtype) -> tuple[Shape, Dtype]:
    return x.shape, dtype


SELECT = Primitive("select", _infer_select, lambda xp, *xs: xp.where(*xs), is_elementwise=True)
CAST = Primitive(
    "cast", _infer_conversion, lambda xp, x, *, dtype: x.astype(dtype), is_elementwise=True
)
BITCAST = Primitive(
    "bitcast", _infer_conversion, lambda xp, x, *, dtype: x.view(dtype), is_elementwise=True
)


def select(condition: Value, x: Operand, y: Operand) -> Value:
    """`x` where the condition holds, else `y`. At least one of the two must be a Value."""
    return SELECT(condition, *as_values(x, y))


def cast(x: Value, dtype: DTypeLike) -> Value:
    """Convert as TensorFlow does on x86: toward zero, with NaN and overflow giving the minimum."""
    dtype = np.dtype(dtype)
    if dtype == x.dtype:
        return x
    require_kind("cast", x.dtype)
    require_kind("cast", dtype)
    if dtype == BOOL:
        return not_equal(x, 0)
    if x.dtype.kind == "c" and dtype.kind != "c":
        return cast(real(x), dtype)
    if is_float(x.dtype) and dtype.kind in "iu":
        x = widen(x)
        if dtype == np.uint64:
            large = select((x >= 2.0**63) & (x < 2.0**64), x, 0)
            return select(large > 0, CAST(large, dtype=dtype), cast(cast(x, np.int64), dtype))
        through = np.dtype(np.int32 if np.can_cast(dtype, np.int32) else np.int64)
        lowest = -(2.0 ** (8 * through.itemsize - 1))
        return cast(CAST(select(absolute(x) < -lowest, x, lowest), dtype=through), dtype)
    return CAST(x, dtype=dtype)


def widen(x: Value) -> Value:
    """16-bit floats as float32, for sums and formulas of several steps; others as they are."""
    return cast(x, np.float32) if is_float(x.dtype) and x.dtype.itemsize == 2 else x


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    """The same bits as another dtype of the same size."""
    dtype = np.dtype(dtype)
    if dtype.itemsize != x.dtype.itemsize or {dtype.kind, x.dtype.kind} & set("bO"):
        raise InvalidArgumentError.of(f"cannot bitcast {x.dtype} to {dtype}")
    return x if dtype == x.dtype else BITCAST(x, dtype=dtype)


def _safe_divisor(y: Value) -> Value:
    """Processors trap on a division by 0, and on the least integer divided by -1."""
    traps = equal(y, 0) | equal(y, -1) if y.dtype.kind == "i" else equal(y, 0)
    return select(traps, 1, y)


def divide(x: Operand, y: Operand) -> Value:
    """True division of floats; integers truncate toward zero, and `x / 0` gives `x`."""
    x, y = as_values(x, y)
    if x.dtype.kind not in "iu":
        return _raw_divide(x, y)
    quotient = _raw_divide(x, _safe_divisor(y))
    return select(equal(y, -1), -x, quotient) if x.dtype.kind == "i" else quotient


def fmod(x: Operand, y: Operand) -> Value:
    """The remainder of a truncating division, with the sign of `x`."""
    x, y = as_values(x, y)
    return _raw_fmod(x, _safe_divisor(y) if x.dtype.kind in "iu" else y)


def clip(x: Value, low: Operand, high: Operand) -> Value:
    return minimum(maximum(x, low), high)


def left_shift(x: Operand, count: Operand) -> Value:
    """Counts are clamped to the width of the type, as in TensorFlow."""
    x, count = as_values(x, count)
    return _raw_left_shift(x, clip(count, 0, 8 * x.dtype.itemsize - 1))


def right_shift(x: Operand, count: Operand) -> Value:
    x, count = as_values(x, count)
    return _raw_right_shift(x, clip(count, 0, 8 * x.dtype.itemsize - 1))


def is_nan(x: Value) -> Value:
    return not_equal(x, x)


def conj(x: Value) -> Value:
    return make_complex(real(x), -imag(x)) if x.dtype.kind == "c" else x


def sigmoid(x: Value) -> Value:
    return cast(1 / (1 + exp(-widen(x))), x.dtype)


operators.update(
    negative=negative,
    invert=invert,
    add=add,
    subtract=subtract,
    multiply=multiply,
    divide=divide,
    bitwise_and=bitwise_and,
    bitwise_or=bitwise_or,
    bitwise_xor=bitwise_xor,
    less=less,
    less_equal=less_equal,
)
