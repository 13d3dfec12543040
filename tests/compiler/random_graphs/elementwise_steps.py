"""Elementwise ops, with their definitions."""

import functools
import math

import numpy as np

from tests.compiler.random_graphs import draft
from tests.compiler.random_graphs.draft import (
    ALL,
    BOOL,
    COMPLEX,
    FLOATS,
    INT32,
    INT64,
    INTEGERS,
    NUMBERS,
    REAL,
    SIGNED,
    STRING,
    WIDE_FLOATS,
)
from tests.compiler.random_graphs.enclosure import enclose, pointwise, selected

STEPS = []
step = functools.partial(draft.step, STEPS)

_LIBRARY = 8  # Units in the last place that a function of a mathematical library may be off.
_INDICES = (INT32, INT64)


def _rounded(function):
    """Complex products and quotients take several roundings."""

    def rule(dtype, *operands):
        return pointwise(function, _LIBRARY if dtype in COMPLEX else 1)(dtype, *operands)

    return rule


def _shift(function):
    return pointwise(lambda x, count: function(x, np.clip(count, 0, 8 * x.itemsize - 1)))


def _erf(dtype, x):
    """TensorFlow's float64 kernel gives NaN where the square of the operand overflows."""
    result = pointwise(np.vectorize(math.erf, "d"), _LIBRARY)(dtype, x)
    return result.opened((dtype == np.float64) & np.isinf(x.centre**2))


ADD, SUBTRACT, MULTIPLY = map(_rounded, (np.add, np.subtract, np.multiply))
DIVIDE = pointwise(np.divide, 4)
EXP, LOG = pointwise(np.exp, _LIBRARY), pointwise(np.log, _LIBRARY)
RSQRT = pointwise(lambda x: 1 / np.sqrt(x), _LIBRARY)

# The op, its rule, the dtypes that TensorFlow has kernels for, and how often it is drawn.
UNARY = [
    ("Neg", pointwise(np.negative), FLOATS + SIGNED + COMPLEX, 1),
    ("Abs", pointwise(np.abs), FLOATS + SIGNED, 1),
    ("Sign", pointwise(np.sign), FLOATS + _INDICES, 0.5),
    ("Square", _rounded(np.square), FLOATS + _INDICES + COMPLEX, 1),
    ("Floor", pointwise(np.floor), FLOATS, 0.5),
    ("Ceil", pointwise(np.ceil), FLOATS, 0.5),
    ("Round", pointwise(np.rint), FLOATS, 0.5),
    ("Relu", pointwise(lambda x: np.maximum(x, 0)), FLOATS + _INDICES, 2),
    ("Relu6", pointwise(lambda x: np.clip(x, 0, 6)), FLOATS + _INDICES, 1),
    ("LeakyRelu", pointwise(lambda x: np.where(x > 0, x, 0.2 * x), 2**28), WIDE_FLOATS[1:], 0.5),
    ("LeakyRelu", pointwise(lambda x: np.where(x > 0, x, 0.2 * x), 2), WIDE_FLOATS[:1], 0.5),
    ("Elu", pointwise(lambda x: np.where(x < 0, np.expm1(x), x), _LIBRARY, 2), FLOATS, 0.5),
    ("Softplus", pointwise(lambda x: np.logaddexp(x, 0), _LIBRARY, 2), WIDE_FLOATS, 0.5),
    ("Sigmoid", pointwise(lambda x: 1 / (1 + np.exp(-x)), _LIBRARY, 1), FLOATS, 1),
    ("Tanh", pointwise(np.tanh, _LIBRARY), FLOATS, 1),
    ("Exp", EXP, FLOATS, 0.7),
    ("Expm1", pointwise(np.expm1, _LIBRARY), FLOATS, 0.3),
    ("Log", LOG, FLOATS, 0.3),
    ("Log1p", pointwise(np.log1p, _LIBRARY), FLOATS, 0.3),
    ("Sqrt", pointwise(np.sqrt, 4), FLOATS, 0.3),
    ("Rsqrt", RSQRT, FLOATS, 0.3),
    ("Reciprocal", pointwise(np.reciprocal, 4), FLOATS, 0.3),
    ("Sin", pointwise(np.sin, _LIBRARY, 2, reach=0.01), WIDE_FLOATS, 0.3),
    ("Atan", pointwise(np.arctan, _LIBRARY), WIDE_FLOATS, 0.3),
    ("Erf", _erf, WIDE_FLOATS, 0.3),
    ("Invert", pointwise(np.invert), INTEGERS, 1),
    ("LogicalNot", pointwise(np.invert), (BOOL,), 3),
    ("Conj", pointwise(np.conj), COMPLEX, 1),
    ("Identity", pointwise(lambda x: x), ALL, 0.2),
]
BINARY = [
    ("AddV2", ADD, NUMBERS, 4),
    ("Add", pointwise(np.add), (STRING,), 1),
    ("Sub", SUBTRACT, NUMBERS, 2),
    ("Mul", MULTIPLY, NUMBERS, 4),
    ("RealDiv", DIVIDE, FLOATS, 1),
    ("Maximum", pointwise(np.maximum), REAL, 1),
    ("Minimum", pointwise(np.minimum), REAL, 1),
    ("SquaredDifference", pointwise(lambda x, y: (x - y) ** 2, 4), FLOATS + _INDICES, 0.5),
    ("BitwiseAnd", pointwise(np.bitwise_and), INTEGERS, 1),
    ("BitwiseOr", pointwise(np.bitwise_or), INTEGERS, 1),
    ("BitwiseXor", pointwise(np.bitwise_xor), INTEGERS, 1),
    ("LeftShift", _shift(np.left_shift), INTEGERS, 1),
    ("RightShift", _shift(np.right_shift), INTEGERS, 1),
    ("LogicalAnd", pointwise(np.logical_and), (BOOL,), 4),
    ("LogicalOr", pointwise(np.logical_or), (BOOL,), 4),
]
COMPARISONS = [
    ("Less", pointwise(np.less)),
    ("LessEqual", pointwise(np.less_equal)),
    ("Greater", pointwise(np.greater)),
    ("GreaterEqual", pointwise(np.greater_equal)),
    ("Equal", pointwise(np.equal, reach=0)),
    ("NotEqual", pointwise(np.not_equal, reach=0)),
]


def _unary(name, rule, g, x):
    return g.op(name, rule, x)


def _binary(name, rule, g, x):
    return g.op(name, rule, *g.sample([x, g.partner(x)], 2))


for _table, _grow in ((UNARY, _unary), (BINARY, _binary)):
    for _name, _rule, _dtypes, _weight in _table:
        step(_dtypes, _weight)(functools.partial(_grow, _name, _rule))


@step(ALL, 1.5)
def compare(g, x):
    name, rule = g.choice(COMPARISONS if x.dtype in REAL else COMPARISONS[-2:])
    return g.op(name, rule, x, g.partner(x), result=BOOL)


@step(FLOATS, 0.3)
def classify(g, x):
    name, test = g.choice([("IsNan", np.isnan), ("IsInf", np.isinf), ("IsFinite", np.isfinite)])
    return g.op(name, pointwise(test), x, result=BOOL)


@step(ALL, 2)
def select(g, x):
    if x.dtype == BOOL:
        condition, x = x, g.partner(x, g.any_dtype())
    else:
        condition = compare(g, x) if g.chance(0.5) else g.partner(x, BOOL)
    both = np.broadcast_shapes(condition.shape, x.shape)
    other = g.fresh(both[g.randint(0, len(both)) :], x.dtype)
    return g.op("SelectV2", selected, condition, *g.sample([x, other], 2), result=x.dtype)


def _truncated(dtype, x):
    """A float outside the integer's range has no specified result."""
    limits = np.iinfo(dtype)
    whole = pointwise(np.trunc)(np.dtype(np.float64), x)
    fits = (whole.centre >= limits.min) & (whole.centre < float(limits.max))
    return enclose(dtype, np.where(fits, whole.centre, 0), ~fits | (whole.radius >= 1))


@step((*REAL, BOOL), 3)
def cast(g, x, dtype=None):
    dtype = dtype or g.any_dtype()
    if dtype == STRING:
        return None
    if dtype == BOOL:
        rule = pointwise(lambda x: x != 0, reach=0)
    elif dtype in INTEGERS:
        rule = _truncated if x.dtype in FLOATS else pointwise(lambda x: x.astype(dtype))
    else:
        rule = _rounded(lambda x: x.astype(np.complex128 if dtype in COMPLEX else np.float64))
    return g.op("Cast", rule, x, DstT=dtype, result=dtype)


@step(COMPLEX, 3)
def real_part(g, x):
    name, part = g.choice([("Real", np.real), ("Imag", np.imag)])
    dtype = np.finfo(x.dtype).dtype

    def rule(dtype, x):
        return enclose(dtype, part(x.centre), x.radius)

    return g.op(name, rule, x, Tout=dtype, result=dtype)


@step(INTEGERS, 3)
def divide_integers(g, x):
    divisions = {
        "FloorDiv": np.floor_divide,
        "FloorMod": np.mod,
        "TruncateDiv": lambda x, y: (x - np.fmod(x, y)) // y,
    }
    name = g.choice(list(divisions))
    divisors = [1, 2, 3, 7, 100] + [-2, -5] * (x.dtype in SIGNED)
    divisor = g.integers(x.shape[g.randint(0, x.rank) :], x.dtype, divisors)
    return g.op(name, pointwise(divisions[name]), x, divisor)


@step(WIDE_FLOATS, 0.7)
def power(g, x):
    exponent = np.array(g.choice([0, 1, 2, 3, 4, 5, -1, -2]), x.dtype)
    return g.op("Pow", pointwise(np.power, _LIBRARY), x, g.source([exponent] * draft.ROUNDS))


@step(FLOATS + _INDICES, 1)
def add_bias(g, x):
    return g.op("BiasAdd", ADD, x, g.fresh(x.shape[-1:], x.dtype)) if x.rank >= 2 else None
