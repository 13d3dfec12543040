"""As `tf.math`."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from gpusess import dtypes
from gpusess.graph.building import constant, convert_to_tensor, name_scope, op, tensors_in
from gpusess.graph.operation import Tensor

__all__ = [
    "abs", "acos", "acosh", "add", "add_n", "argmax", "argmin", "asin", "asinh", "atan", "atan2",
    "atanh", "cast", "ceil", "clip_by_value", "cos", "cosh", "cumprod", "cumsum", "div",
    "div_no_nan", "divide", "einsum", "equal", "erf", "erfc", "exp", "expm1", "floor", "floordiv",
    "floormod", "greater", "greater_equal", "is_finite", "is_inf", "is_nan", "less", "less_equal",
    "lgamma", "log", "log1p", "logical_and", "logical_not", "logical_or", "logical_xor", "matmul",
    "maximum", "minimum", "mod", "multiply", "negative", "not_equal", "pow", "range", "realdiv",
    "reciprocal", "reduce_all", "reduce_any", "reduce_logsumexp", "reduce_max", "reduce_mean",
    "reduce_min", "reduce_prod", "reduce_sum", "rint", "round", "rsqrt", "segment_sum", "sigmoid",
    "sign", "sin", "sinh", "sqrt", "square", "squared_difference", "subtract", "tan", "tanh",
    "to_float", "to_int32", "to_int64", "truediv", "unsorted_segment_sum",
]  # fmt: skip

Builder = Callable[..., Tensor]


def unary(op_type: str) -> Builder:
    def build(x: Any, name: str | None = None) -> Tensor:
        return op(op_type, x, name=name)

    return build


def _binary(op_type: str) -> Builder:
    def build(x: Any, y: Any, name: str | None = None) -> Tensor:
        return op(op_type, x, y, name=name)

    return build


acos, acosh, asin, asinh = unary("Acos"), unary("Acosh"), unary("Asin"), unary("Asinh")
atan, atanh, cos, cosh = unary("Atan"), unary("Atanh"), unary("Cos"), unary("Cosh")
sin, sinh, tan, tanh = unary("Sin"), unary("Sinh"), unary("Tan"), unary("Tanh")
exp, expm1, log, log1p = unary("Exp"), unary("Expm1"), unary("Log"), unary("Log1p")
erf, erfc, lgamma, sigmoid = unary("Erf"), unary("Erfc"), unary("Lgamma"), unary("Sigmoid")
ceil, floor, rint, round = unary("Ceil"), unary("Floor"), unary("Rint"), unary("Round")
sqrt, rsqrt, square = unary("Sqrt"), unary("Rsqrt"), unary("Square")
negative, reciprocal, sign = unary("Neg"), unary("Reciprocal"), unary("Sign")
is_finite, is_inf, is_nan = unary("IsFinite"), unary("IsInf"), unary("IsNan")
logical_not = unary("LogicalNot")

subtract, multiply, pow = _binary("Sub"), _binary("Mul"), _binary("Pow")
realdiv, div_no_nan, floordiv = _binary("RealDiv"), _binary("DivNoNan"), _binary("FloorDiv")
mod = floormod = _binary("FloorMod")
maximum, minimum, atan2 = _binary("Maximum"), _binary("Minimum"), _binary("Atan2")
squared_difference = _binary("SquaredDifference")
equal, not_equal = _binary("Equal"), _binary("NotEqual")
less, less_equal = _binary("Less"), _binary("LessEqual")
greater, greater_equal = _binary("Greater"), _binary("GreaterEqual")
logical_and, logical_or = _binary("LogicalAnd"), _binary("LogicalOr")


def _of_one_dtype(**values: Any) -> list[Tensor]:
    """The values as tensors, whose dtype is that of the first tensor among them."""
    dtype = next((x.dtype.base_dtype for x in tensors_in(list(values.values()))), None)
    tensors = []
    for name, value in values.items():
        try:
            tensors.append(convert_to_tensor(value, dtype, name))
        except ValueError as error:
            raise TypeError(f"Input {name!r}: {error}") from None
        dtype = tensors[0].dtype.base_dtype
    return tensors


def add(x: Any, y: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Add", [x, y]) as scope:
        x, y = _of_one_dtype(x=x, y=y)
        return op("Add" if x.dtype.base_dtype is dtypes.string else "AddV2", x, y, name=scope)


def truediv(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Integers are divided as floats that are wide enough for them."""
    with name_scope(name, "truediv", [x, y]) as scope:
        x, y = _of_one_dtype(x=x, y=y)
        if x.dtype.is_integer:
            wide = dtypes.float32 if x.dtype.size <= 2 else dtypes.float64
            x, y = cast(x, wide), cast(y, wide)
        return realdiv(x, y, scope)


divide = truediv


def div(x: Any, y: Any, name: str | None = None) -> Tensor:
    """Division as in Python 2."""
    with name_scope(name, "div", [x, y]) as scope:
        x, y = _of_one_dtype(x=x, y=y)
        return (floordiv if x.dtype.is_integer else realdiv)(x, y, scope)


def abs(x: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Abs", [x]) as scope:
        x = convert_to_tensor(x, name="x")
        if x.dtype.is_complex:
            return op("ComplexAbs", x, Tout=x.dtype.real_dtype, name=scope)
        return op("Abs", x, name=scope)


def logical_xor(x: Any, y: Any, name: str | None = None) -> Tensor:
    return logical_and(logical_or(x, y), logical_not(logical_and(x, y)), name or "LogicalXor")


def add_n(inputs: Sequence[Any], name: str | None = None) -> Tensor:
    if not inputs:
        raise ValueError("add_n needs at least one tensor")
    return op("AddN", list(inputs), name=name)


def cast(x: Any, dtype: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "Cast", [x]) as scope:
        tensor, dtype = convert_to_tensor(x, name="x"), dtypes.as_dtype(dtype).base_dtype
        if tensor.dtype.base_dtype is dtype:
            return tensor
        return op("Cast", tensor, DstT=dtype, name=scope)


def to_float(x: Any, name: str = "ToFloat") -> Tensor:
    return cast(x, dtypes.float32, name)


def to_int32(x: Any, name: str = "ToInt32") -> Tensor:
    return cast(x, dtypes.int32, name)


def to_int64(x: Any, name: str = "ToInt64") -> Tensor:
    return cast(x, dtypes.int64, name)


def clip_by_value(
    t: Any, clip_value_min: Any, clip_value_max: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "clip_by_value", [t, clip_value_min, clip_value_max]) as scope:
        return maximum(minimum(convert_to_tensor(t), clip_value_max), clip_value_min, scope)


def matmul(
    a: Any,
    b: Any,
    transpose_a: bool = False,
    transpose_b: bool = False,
    adjoint_a: bool = False,
    adjoint_b: bool = False,
    name: str | None = None,
) -> Tensor:
    if (transpose_a and adjoint_a) or (transpose_b and adjoint_b):
        raise ValueError("An operand of matmul can be transposed or adjoint, but not both")
    with name_scope(name, "MatMul", [a, b]) as scope:
        a, b = _of_one_dtype(a=a, b=b)
        flip_a, flip_b = transpose_a or adjoint_a, transpose_b or adjoint_b
        if a.shape.rank == b.shape.rank == 2:
            a, b = _conjugate(a, adjoint_a), _conjugate(b, adjoint_b)
            return op("MatMul", a, b, transpose_a=flip_a, transpose_b=flip_b, name=scope)
        a, b = (
            _conjugate(a, transpose_a),
            _conjugate(b, transpose_b),
        )  # The op conjugates them back.
        return op("BatchMatMulV2", a, b, adj_x=flip_a, adj_y=flip_b, name=scope)


def _conjugate(x: Tensor, is_wanted: bool) -> Tensor:
    return op("Conj", x) if is_wanted and x.dtype.is_complex else x


def einsum(equation: str, *inputs: Any, name: str | None = None) -> Tensor:
    """For one or two operands."""
    equation = equation.replace(" ", "")
    if "->" not in equation:
        single = sorted(x for x in equation if x.isalpha() and equation.count(x) == 1)
        equation += "->" + "..." * ("..." in equation) + "".join(single)
    with name_scope(name, "einsum", inputs):
        return op("Einsum", inputs, equation=equation)


def range(
    start: Any, limit: Any = None, delta: Any = 1, dtype: Any = None, name: str = "range"
) -> Tensor:
    if limit is None:
        start, limit = 0, start
    with name_scope(name, None, [start, limit, delta]) as scope:
        named = {"start": start, "limit": limit, "delta": delta}
        bounds = [convert_to_tensor(x, None, key, dtype) for key, x in named.items()]
        dtype = dtype or max((x.dtype for x in bounds), key=lambda t: (t.is_floating, t.size))
        return op("Range", *[cast(x, dtype) for x in bounds], name=scope)


def _all_axes(x: Tensor) -> Tensor:
    rank = x.shape.rank
    return range(op("Rank", x)) if rank is None else constant([*builtins.range(rank)], dtypes.int32)


def _reduction(op_type: str) -> Builder:
    def build(
        input_tensor: Any,
        axis: Any = None,
        keepdims: bool | None = None,
        name: str | None = None,
        reduction_indices: Any = None,
        keep_dims: bool | None = None,
    ) -> Tensor:
        axis = reduction_indices if axis is None else axis
        if axis is None:
            input_tensor = convert_to_tensor(input_tensor)
            with input_tensor.graph.as_default():
                axis = _all_axes(input_tensor)
        return op(op_type, input_tensor, axis, keep_dims=bool(keepdims or keep_dims), name=name)

    return build


reduce_sum, reduce_prod, reduce_mean = _reduction("Sum"), _reduction("Prod"), _reduction("Mean")
reduce_max, reduce_min = _reduction("Max"), _reduction("Min")
reduce_all, reduce_any = _reduction("All"), _reduction("Any")


def reduce_logsumexp(
    input_tensor: Any, axis: Any = None, keepdims: bool = False, name: str | None = None
) -> Tensor:
    with name_scope(name, "ReduceLogSumExp", [input_tensor]):
        x = convert_to_tensor(input_tensor)
        largest = reduce_max(x, axis, keepdims=True)
        shift = op("SelectV2", is_finite(largest), largest, op("ZerosLike", largest))
        result = log(reduce_sum(exp(x - shift), axis, keepdims))
        return add(result, op("Reshape", shift, op("Shape", result)))


def _index_of(op_type: str) -> Builder:
    def build(
        input: Any,
        axis: Any = None,
        name: str | None = None,
        dimension: Any = None,
        output_type: Any = dtypes.int64,
    ) -> Tensor:
        axis = next(x for x in (axis, dimension, 0) if x is not None)
        return op(op_type, input, axis, output_type=output_type, name=name)

    return build


argmax, argmin = _index_of("ArgMax"), _index_of("ArgMin")


def _scan(op_type: str) -> Builder:
    def build(
        x: Any,
        axis: Any = 0,
        exclusive: bool = False,
        reverse: bool = False,
        name: str | None = None,
    ) -> Tensor:
        return op(op_type, x, axis, exclusive=exclusive, reverse=reverse, name=name)

    return build


cumsum, cumprod = _scan("Cumsum"), _scan("Cumprod")


def segment_sum(data: Any, segment_ids: Any, name: str | None = None) -> Tensor:
    return op("SegmentSum", data, segment_ids, name=name)


def unsorted_segment_sum(
    data: Any, segment_ids: Any, num_segments: Any, name: str | None = None
) -> Tensor:
    return op("UnsortedSegmentSum", data, segment_ids, num_segments, name=name)
