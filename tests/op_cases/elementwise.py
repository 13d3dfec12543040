from math import inf, nan

from tests.op_cases.table import array, bools, const, floats, ints, op

EDGES = array([-inf, -2.5, -1.0, -0.5, 0.0, 1e-6, 0.5, 1.0, 1.5, 30.0, inf, nan])
MODERATE = array([-1.5, -1.0, -0.5, 0.0, 0.3, 1.0, 2.5, nan])
COMPLEX = floats(5, dtype="complex64")
DIVIDENDS, DIVISORS = array([[-7], [-6], [0], [7]]), array([-2, -1, 3])
WITH_ZERO = array([0.0, 2.0, inf, nan])

UNARY = [
    *(op(name, EDGES) for name in ("Abs", "Neg", "Sign", "Square", "Sqrt", "Log", "Log1p")),
    *(op(name, EDGES) for name in ("Tanh", "Sigmoid", "Atan", "Asinh", "Acosh")),
    *(op(name, EDGES) for name in ("Floor", "Ceil", "Round", "Rint", "IsNan", "IsInf", "IsFinite")),
    *(
        op(name, MODERATE)
        for name in ("Rsqrt", "Reciprocal", "Inv", "Exp", "Expm1", "Sinh", "Cosh")
    ),
    *(op(name, MODERATE) for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atanh")),
    *(op(name, COMPLEX) for name in ("Real", "Imag", "Conj", "Angle", "ComplexAbs", "Exp")),
    op("Sign", array([0, 3 - 4j])),
    op("Sign", ints(6)),
    op("Round", ints(3)),
    op("Rsqrt", floats(4, dtype="float16", low=0.1)),
    op("Tanh", floats(4, dtype="bfloat16")),
    op("Log", floats(4, dtype="float64", low=0.1)),
    op("LogicalNot", bools(4)),
    op("Invert", ints(4, dtype="int8")),
    op("PopulationCount", array([0, -1, 2**40 + 5], "int64")),
    op("PopulationCount", array([-128, 7], "int8")),
]

GRADIENTS = [
    op("TanhGrad", floats(2, 3), floats(2, 3, seed=1)),
    op("TanhGrad", floats(2, 3), floats(3)),
    op("SigmoidGrad", floats(3), floats(3, seed=1)),
    op("SqrtGrad", array([0.0, 0.0, 2.0]), array([0.0, 1.0, 3.0])),
    op("RsqrtGrad", array([inf, 2.0]), array([0.0, 3.0])),
    op("ReciprocalGrad", COMPLEX, floats(5, dtype="complex64", seed=1)),
    op("InvGrad", floats(3), floats(3, seed=1)),
]

CASTS = [
    op("Cast", array([-1.7, 1.7, nan, inf, 3e9]), DstT="int32"),
    op("Cast", array([0.0, -0.5, nan]), DstT="bool"),
    op("Cast", array([300, -1]), DstT="uint8"),
    op("Cast", bools(4), DstT="float32"),
    op("Cast", COMPLEX, DstT="float64"),
    # Widened again, so that the comparison is precise enough to tell truncation from rounding.
    op("Cast", op("Cast", MODERATE, DstT="bfloat16", Truncate=True), DstT="float32"),
    op("Cast", op("Cast", MODERATE, DstT="bfloat16"), DstT="float32"),
    op("Cast", array(["1"]), DstT="float32"),
]

ARITHMETIC = [
    op("AddV2", floats(2, 3), floats(3)),
    op("AddV2", floats(2, 3), floats(4)),
    op("Add", array(["a", "b"]), array("c")),
    op("Sub", ints(5, 1), ints(7)),
    op("Mul", floats(0, 3), floats(3)),
    op("Mul", array([100, -128], "int8"), array(3, "int8")),
    op("RealDiv", MODERATE, array([[0.0], [3.0]])),
    *(op(name, DIVIDENDS, DIVISORS) for name in ("Div", "TruncateDiv", "FloorDiv")),
    *(op(name, DIVIDENDS, DIVISORS) for name in ("Mod", "TruncateMod", "FloorMod")),
    *(op(name, MODERATE, array([[0.1], [-0.7]])) for name in ("TruncateDiv", "FloorDiv")),
    *(op(name, MODERATE, array([[0.25], [-0.7]])) for name in ("Mod", "FloorMod")),
    op("FloorDiv", array([200, 7], "uint8"), array(3, "uint8")),
    op("FloorDiv", ints(2), array([1, 0])),
    op("FloorMod", ints(2), array(0)),
    *(op(name, WITH_ZERO[:, None], WITH_ZERO) for name in ("DivNoNan", "MulNoNan")),
    *(op(name, WITH_ZERO[:, None], WITH_ZERO) for name in ("Xdivy", "Xlogy", "Xlog1py")),
    *(op(name, WITH_ZERO[:, None], WITH_ZERO) for name in ("Maximum", "Minimum")),
    op("Pow", MODERATE, array([[0.0], [0.7], [-3.0]])),
    *(op("Pow", MODERATE, const(exponent)) for exponent in (1.0, 2.0, 3.0, 0.5, -0.5, -1.0)),
    op("Pow", floats(2), const([[2.0]])),
    op("Pow", DIVIDENDS, array([0, 1, 5])),
    op("Pow", ints(2), array([1, -1])),
    op("SquaredDifference", floats(2, 3), floats(3)),
    op("SquaredDifference", COMPLEX, array(1j)),
    op("Atan2", MODERATE[:, None], array([-1.0, 0.0, 2.0])),
    op("Sub", op("NextAfter", array(1.0), array([0.0, 1.0, 2.0])), array(1.0)),
    op("Complex", floats(2, 1), floats(3)),
    op("AddN", [floats(2, 2, seed=seed) for seed in range(3)]),
    op("AddN", [floats(2), floats(1)]),
    op("AccumulateNV2", [floats(2), floats(2, seed=1)], shape=[2]),
]

LOGIC = [
    *(op(name, WITH_ZERO[:, None], WITH_ZERO) for name in ("Equal", "NotEqual", "Less")),
    *(op(name, WITH_ZERO[:, None], WITH_ZERO) for name in ("LessEqual", "Greater", "GreaterEqual")),
    op("Equal", array(["a", "b"]), array("b")),
    op("Equal", ints(2), ints(3), incompatible_shape_error=False),
    op("NotEqual", ints(2), ints(3), incompatible_shape_error=False),
    op("ApproximateEqual", array([1.0, 1.0]), array([1.5, 1.75]), tolerance=0.5),
    *(
        op(name, array([[False], [True]]), array([False, True]))
        for name in ("LogicalAnd", "LogicalOr")
    ),
    *(op(name, ints(4), ints(4, seed=1)) for name in ("BitwiseAnd", "BitwiseOr", "BitwiseXor")),
    *(op(name, DIVIDENDS, array([-1, 2, 40])) for name in ("LeftShift", "RightShift")),
    op("Select", array([True, False]), floats(2, 2), floats(2, 2, seed=1)),
    op("Select", array(False), array(["a"]), array(["b"])),
    op("Select", bools(3), floats(2, 3), floats(2, 3, seed=1)),
    op("SelectV2", array([True, False]), floats(2, 2), array(0.0)),
    op("ClipByValue", EDGES, array(-1.0), array(1.0)),
    op("ClipByValue", ints(4), ints(4, high=0), array(3)),
    op("ClipByValue", floats(2, 2), floats(2), array(1.0)),
]

SEQUENCES = [
    op("Range", array(7), array(-1), array(-3)),
    op("Range", const(0.0), const(1.0), const(0.1)),
    op("Range", *(array(x, "float16") for x in (0, 1, 0.1))),
    op("Range", array(2), array(2), array(1)),
    op("Range", array(5), array(1), array(1)),
    op("Range", array(0), array(1), array(0)),
    op("LinSpace", array(1.0), array(-2.0), const(5)),
    op("LinSpace", array(1.0), array(2.0), const(1)),
    op("LinSpace", array(1.0), array(2.0), array(0)),
]

CASES = UNARY + GRADIENTS + CASTS + ARITHMETIC + LOGIC + SEQUENCES
