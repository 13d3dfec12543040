from tests.op_cases.table import array, const, floats, ints, op

X = floats(3, 4, low=-4, high=6)
TIES = array([-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 300])
LOWS, HIGHS = array([-3.0, -1, 0, 0.5]), array([3.0, 4, 0, 5])
RANGE, OTHER_RANGE = (-1.7, 8.3), (-0.6, 0.9)


def codes(*shape, dtype="quint8", seed=0):
    low, high = {"quint8": (0, 256), "qint8": (-128, 128), "qint32": (-(10**6), 10**6)}[dtype]
    return ints(*shape, dtype=dtype, low=low, high=high, seed=seed)


CONVERSIONS = [
    *(
        op("QuantizeV2", X, -3.1, 5.2, T=dtype, mode=mode)
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for dtype in ("quint8", "qint16")
    ),
    op("QuantizeV2", TIES, -128.0, 127.0, T="qint8", mode="SCALED"),
    op("QuantizeV2", TIES, -128.0, 127.0, T="qint8", mode="SCALED", round_mode="HALF_TO_EVEN"),
    op("QuantizeV2", X, LOWS, HIGHS, T="qint8", mode="SCALED", axis=1, narrow_range=True),
    op("QuantizeV2", X, -3.1, 5.2, T="qint32", mode="MIN_FIRST"),
    op("QuantizeV2", floats(0), 0.0, 0.0, T="quint8"),
    op("QuantizeV2", X, 1.0, -1.0, T="quint8"),
    op("QuantizeV2", X, LOWS, HIGHS, T="quint8", axis=0),
    *(
        op("Dequantize", codes(5, dtype=dtype), *RANGE, mode=mode)
        for mode in ("MIN_COMBINED", "MIN_FIRST", "SCALED")
        for dtype in ("quint8", "qint8")
    ),
    op("Dequantize", const(codes(3, 4)), LOWS, HIGHS, axis=1, dtype="bfloat16"),
    op("Dequantize", codes(3), 2.0, 2.0, mode="MIN_FIRST"),
    op("RequantizationRange", codes(9, dtype="qint32"), -5000.0, 5000.0),
    op("Requantize", codes(40, dtype="qint32"), -5000.0, 5000.0, *RANGE, out_type="quint8"),
    op("Requantize", codes(3, dtype="qint32"), -5000.0, 5000.0, 1.0, 2.0, out_type="quint8"),
    op("QuantizeDownAndShrinkRange", codes(40, dtype="qint32"), -70.0, 70.0, out_type="quint8"),
]

UPSTREAM = floats(3, 4, seed=1)
SIMULATED = [
    op("FakeQuantWithMinMaxArgs", X, min=-1.1, max=3.0, num_bits=4),
    op("FakeQuantWithMinMaxArgs", X, min=1.0, max=1.0),
    op("FakeQuantWithMinMaxArgsGradient", UPSTREAM, X, min=-1.1, max=3.0),
    op("FakeQuantWithMinMaxVars", X, -1.1, 3.0, narrow_range=True),
    op("FakeQuantWithMinMaxVars", X, -1.1, 3.0, num_bits=17),
    op("FakeQuantWithMinMaxVarsGradient", UPSTREAM, X, -1.1, 3.0),
    op("FakeQuantWithMinMaxVarsPerChannel", X, LOWS, HIGHS),
    op("FakeQuantWithMinMaxVarsPerChannelGradient", UPSTREAM, X, LOWS, HIGHS),
    op("QuantizeAndDequantizeV2", X, 0.0, 0.0, num_bits=4, axis=0),
    op("QuantizeAndDequantizeV2", array([0.0, 0.0]), 0.0, 0.0),
    op("QuantizeAndDequantizeV2", X, 1.0, 0.0, range_given=True),
    op("QuantizeAndDequantizeV3", X, LOWS, HIGHS, 5, signed_input=False, axis=1),
    op("QuantizeAndDequantizeV4", TIES, -128.0, 127.0, range_given=True, round_mode="HALF_UP"),
    op("QuantizeAndDequantizeV4Grad", UPSTREAM, X, LOWS, HIGHS, axis=1),
]

IMAGE = codes(2, 4, 5, 3)
SAME = {"strides": [1, 2, 2, 1], "padding": "SAME"}
BOTH = *RANGE, *OTHER_RANGE
LAYERS = [
    op("QuantizedConv2D", IMAGE, codes(3, 3, 3, 2), *BOTH, **SAME),
    op("QuantizedMatMul", codes(4, 2), codes(4, 3), *BOTH, transpose_a=True),
    op("QuantizedMatMul", codes(4, 2), codes(4, 3), *BOTH),
    op("QuantizedMul", codes(2, 3), codes(3), *BOTH),
    op("QuantizedAdd", codes(2, 3), codes(3), *BOTH),
    op("QuantizedAdd", codes(2, 3), codes(1), *BOTH),
    op("QuantizedBiasAdd", codes(4, 3), codes(3), *BOTH, out_type="qint32"),
    op("QuantizedRelu", codes(20), *RANGE),
    op("QuantizedRelu6", codes(20), *RANGE),
    op("QuantizedReshape", codes(2, 3), const([-1, 2]), *RANGE),
    op("QuantizedMaxPool", IMAGE, *RANGE, ksize=[1, 3, 2, 1], **SAME),
    op("QuantizedAvgPool", IMAGE, *RANGE, ksize=[1, 3, 2, 1], **SAME),
    op("QuantizedConcat", const(1), [codes(2, 3), codes(2, 5)], [-1.7, -0.6], [8.3, 0.9]),
    op("QuantizedInstanceNorm", IMAGE, *RANGE),
    op(
        "QuantizedBatchNormWithGlobalNormalization",
        *(IMAGE, *RANGE, codes(3), *RANGE, codes(3, seed=1), 0.0, 2.0),
        *(codes(3, seed=2), *OTHER_RANGE, codes(3, seed=3), *OTHER_RANGE),
        out_type="qint32",
        variance_epsilon=0.001,
        scale_after_normalization=True,
    ),
]

CASES = [*CONVERSIONS, *SIMULATED, *LAYERS]
