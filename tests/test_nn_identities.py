"""Ops that TensorFlow cannot run on a CPU, or no longer imports, against ops that it can."""

import numpy as np
import pytest

import gpusess
from tests.op_cases import table
from tests.op_cases.table import array, const, floats, op

IMAGE, FILTER, UPSTREAM = floats(2, 5, 6, 4), floats(3, 2, 4, 3), floats(2, 3, 6, 3)
VOLUME, CUBE, VOLUME_UPSTREAM = floats(1, 3, 4, 2, 2), floats(2, 2, 1, 2, 3), floats(1, 3, 2, 2, 3)
LAST = {"strides": [1, 2, 1, 1], "padding": "SAME"}
FIRST = {"strides": [1, 1, 2, 1], "padding": "SAME", "data_format": "NCHW"}
POOL_LAST, POOL_FIRST = {"ksize": [1, 3, 2, 1], **LAST}, {"ksize": [1, 1, 3, 2], **FIRST}
LAST_3D = {"strides": [1, 1, 2, 1, 1], "padding": "SAME"}
FIRST_3D = {"strides": [1, 1, 1, 2, 1], "padding": "SAME", "data_format": "NCDHW"}
MEAN, BETA, GAMMA = (floats(4, seed=seed) for seed in range(3))
VARIANCE = floats(4, low=0.1)
GLOBAL_NORM = {"variance_epsilon": 1e-4, "scale_after_normalization": True}


def first(x):
    """An array or an op's output with the channels first."""
    if isinstance(x, np.ndarray):
        return np.moveaxis(x, -1, 1)
    return op("Transpose", x, const([0, 4, 1, 2, 3] if "3D" in x.type else [0, 3, 1, 2]))


def outputs(source, *numbers):
    return op("IdentityN", [source[number] for number in numbers])


POOLED, POOL_UPSTREAM = op("MaxPool", IMAGE, **POOL_LAST), floats(2, 3, 6, 4)
CONVOLVED = op("Conv2D", IMAGE, FILTER, **LAST)
BY_IMAGE = op("Conv2DBackpropInput", const(IMAGE.shape), FILTER, UPSTREAM, **LAST)
BY_FILTER = op("Conv2DBackpropFilter", IMAGE, const(FILTER.shape), UPSTREAM, **LAST)
NORMALIZED = op("FusedBatchNorm", IMAGE, GAMMA, BETA, MEAN, VARIANCE, is_training=False)
STATISTICS = [floats(3, low=0.5, seed=seed) for seed in range(4)]
PAIRS = [
    (op("Conv2D", first(IMAGE), FILTER, **FIRST), first(CONVOLVED)),
    (
        op(
            "Conv2D",
            *(first(IMAGE), FILTER),
            **FIRST | {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 0, 0, 1, 1, 0, 1]},
        ),
        first(CONVOLVED),
    ),
    (
        op(
            "Conv",
            first(IMAGE),
            FILTER[:, :, :2, :2],
            groups=2,
            **FIRST | {"data_format": "CHANNELS_FIRST"},
        ),
        first(op("Conv2D", IMAGE, FILTER[:, :, :2, :2], **LAST)),
    ),
    (op("Conv3D", first(VOLUME), CUBE, **FIRST_3D), first(op("Conv3D", VOLUME, CUBE, **LAST_3D))),
    (
        op("Conv2DBackpropInput", const(first(IMAGE).shape), FILTER, first(UPSTREAM), **FIRST),
        first(BY_IMAGE),
    ),
    (op("Conv2DBackpropInputV2", IMAGE, FILTER, UPSTREAM, **LAST), BY_IMAGE),
    (op("Conv2DBackpropFilterV2", first(IMAGE), FILTER, first(UPSTREAM), **FIRST), BY_FILTER),
    (
        op("Conv3DBackpropInput", VOLUME, CUBE, VOLUME_UPSTREAM, **LAST_3D),
        op("Conv3DBackpropInputV2", const(VOLUME.shape), CUBE, VOLUME_UPSTREAM, **LAST_3D),
    ),
    (
        op("Conv3DBackpropFilter", VOLUME, CUBE, VOLUME_UPSTREAM, **LAST_3D),
        op("Conv3DBackpropFilterV2", VOLUME, const(CUBE.shape), VOLUME_UPSTREAM, **LAST_3D),
    ),
    (op("MaxPool", first(IMAGE), **POOL_FIRST), first(POOLED)),
    (op("AvgPool", first(IMAGE), **POOL_FIRST), first(op("AvgPool", IMAGE, **POOL_LAST))),
    (
        op("MaxPoolGrad", first(IMAGE), first(POOLED), first(POOL_UPSTREAM), **POOL_FIRST),
        first(op("MaxPoolGrad", IMAGE, POOLED, POOL_UPSTREAM, **POOL_LAST)),
    ),
    (
        op("AvgPoolGrad", const(first(IMAGE).shape), first(POOL_UPSTREAM), **POOL_FIRST),
        first(op("AvgPoolGrad", const(IMAGE.shape), POOL_UPSTREAM, **POOL_LAST)),
    ),
    (
        op(
            "MaxPoolGradGradWithArgmax",
            *(IMAGE, -IMAGE, op("MaxPoolWithArgmax", IMAGE, **POOL_LAST)[1]),
            **POOL_LAST,
        ),
        op("MaxPoolGradGrad", IMAGE, POOLED, -IMAGE, **POOL_LAST),
    ),
    (op("TopK", IMAGE, k=2), op("TopKV2", IMAGE, const(2))),
    (
        op("QuantizeAndDequantize", IMAGE, range_given=True, input_min=-1.0, input_max=1.5),
        op("QuantizeAndDequantizeV2", IMAGE, -1.0, 1.5, range_given=True),
    ),
    (
        op("BatchNormWithGlobalNormalization", IMAGE, MEAN, VARIANCE, BETA, GAMMA, **GLOBAL_NORM),
        outputs(NORMALIZED, 0),
    ),
    (
        outputs(
            op(
                "BatchNormWithGlobalNormalizationGrad",
                *(IMAGE, MEAN, VARIANCE, GAMMA, IMAGE**2),
                **GLOBAL_NORM,
            ),
            *(0, 4, 3),
        ),
        outputs(
            op("FusedBatchNormGrad", IMAGE**2, IMAGE, GAMMA, MEAN, VARIANCE, is_training=False),
            *(0, 1, 2),
        ),
    ),
    (
        op("_FusedMatMul", floats(2, 3), floats(3, 4), [BETA], fused_ops=["BiasAdd", "Relu"]),
        op("Relu", op("BiasAdd", op("MatMul", floats(2, 3), floats(3, 4)), BETA)),
    ),
    (
        op(
            "_FusedConv2D",
            *(IMAGE, FILTER, STATISTICS, []),
            num_args=4,
            fused_ops=["FusedBatchNorm", "LeakyRelu"],
            **LAST,
        ),
        op("LeakyRelu", op("FusedBatchNorm", CONVOLVED, *STATISTICS, is_training=False)),
    ),
]


@pytest.mark.parametrize(("case", "equivalent"), PAIRS, ids=[case.type for case, _ in PAIRS])
def test_equivalent_ops_agree(case, equivalent, run_op):
    for got, want in zip(run_op(case), run_op(equivalent), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


@pytest.fixture
def run_op(backend):
    def run(case):
        built = table.build(table.Case(case))
        with gpusess.Session(graph=gpusess.Graph(), config=backend) as session:
            gpusess.import_graph_def(built.graph_def, name="")
            return session.run(built.fetches, built.feeds)

    return run


GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
STEPS, BATCH, INPUTS, UNITS = 3, 2, 4, 3


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rnn_step(mode, weights, biases, x, h, c):
    """The equations of cuDNN's documentation, for one sequence."""
    count = GATES[mode]
    terms = [w @ (x if i < count else h) + biases[i] for i, w in enumerate(weights)]
    gates = [terms[i] + terms[count + i] for i in range(count)]
    if mode == "lstm":
        c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * np.tanh(gates[2])
        return sigmoid(gates[3]) * np.tanh(c), c
    if mode == "gru":
        candidate = np.tanh(terms[2] + sigmoid(gates[0]) * terms[5])
        return (1 - sigmoid(gates[1])) * candidate + sigmoid(gates[1]) * h, c
    return np.tanh(gates[0]) if mode == "rnn_tanh" else np.maximum(gates[0], 0), c


def rnn_parameters(mode, layers, directions):
    """For each cell, its matrices and its biases."""
    weights, biases = [], []
    for cell in range(layers * directions):
        widths = [INPUTS if cell < directions else directions * UNITS, UNITS]
        widths = np.repeat(widths, GATES[mode]).tolist()
        weights.append([floats(UNITS, n, seed=(cell, i)) / 2 for i, n in enumerate(widths)])
        biases.append([floats(UNITS, seed=(cell, i)) for i in range(len(widths))])
    return weights, biases


def flat_parameters(weights, biases):
    return np.concatenate([x.ravel() for cell in weights + biases for x in cell])


def rnn_reference(mode, directions, weights, biases, x, h, c, lengths):
    h, c = h.copy(), c.copy()
    for layer in range(len(weights) // directions):
        y = np.zeros((STEPS, BATCH, directions, UNITS), np.float32)
        for way, entry in np.ndindex(directions, BATCH):
            cell = layer * directions + way
            for time in range(lengths[entry])[:: -1 if way else 1]:
                state = h[cell, entry], c[cell, entry]
                state = rnn_step(mode, weights[cell], biases[cell], x[time, entry], *state)
                h[cell, entry], c[cell, entry] = state
                y[time, entry, way] = state[0]
        x = y.reshape(STEPS, BATCH, -1)
    return [x, h, c] if mode == "lstm" else [x, h]


@pytest.mark.parametrize(
    ("op_type", "mode", "layers", "directions", "time_major"),
    [
        ("CudnnRNN", "lstm", 2, 2, True),
        ("CudnnRNN", "rnn_relu", 1, 1, True),
        ("CudnnRNNV2", "gru", 2, 1, True),
        ("CudnnRNNV3", "rnn_tanh", 1, 2, True),
        ("CudnnRNNV3", "lstm", 1, 1, False),
    ],
)
def test_cudnn_rnn_follows_its_equations(op_type, mode, layers, directions, time_major, run_op):
    weights, biases = rnn_parameters(mode, layers, directions)
    h, c = (floats(layers * directions, BATCH, UNITS, seed=seed) for seed in range(2))
    inputs = [floats(STEPS, BATCH, INPUTS), h, c]
    lengths = [STEPS, 1] if op_type == "CudnnRNNV3" else [STEPS, STEPS]
    expected = rnn_reference(mode, directions, weights, biases, *inputs, lengths)
    if not time_major:
        inputs, expected = ([x.swapaxes(0, 1) for x in group] for group in (inputs, expected))

    inputs.append(flat_parameters(weights, biases))
    attrs = {"rnn_mode": mode, "direction": ["unidirectional", "bidirectional"][directions - 1]}
    if op_type == "CudnnRNNV3":
        inputs.append(array(lengths))
        attrs["time_major"] = time_major
    for got, want in zip(run_op(op(op_type, *inputs, **attrs)), expected, strict=False):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5, strict=True)


@pytest.mark.parametrize("version", ["", "V2"])
def test_cudnn_parameters_hold_all_weights_before_all_biases(version, run_op):
    by_cell = rnn_parameters("gru", layers=2, directions=2)
    flat = flat_parameters(*by_cell)
    weights, biases = ([x for cell in group for x in cell] for group in by_cell)
    sizes = const(2), const(UNITS), const(INPUTS)
    attrs = {"rnn_mode": "gru", "direction": "bidirectional", "T": "float32"}
    counts = ["num_params_weights", "num_params_biases"] if version else ["num_params"]

    assert run_op(op("CudnnRNNParamsSize", *sizes, S="int32", **attrs)) == [flat.size]
    attrs |= dict.fromkeys(counts, len(weights))
    [packed] = run_op(op(f"CudnnRNNCanonicalToParams{version}", *sizes, weights, biases, **attrs))
    np.testing.assert_array_equal(packed, flat)
    unpacked = run_op(op(f"CudnnRNNParamsToCanonical{version}", *sizes, flat, **attrs))
    for got, want in zip(unpacked, weights + biases, strict=True):
        np.testing.assert_array_equal(got, want, strict=True)


@pytest.mark.parametrize(
    ("size", "attrs", "error"),
    [
        (10, {}, gpusess.errors.InvalidArgumentError),
        (500, {"dropout": 0.5}, gpusess.errors.UnimplementedError),
        (500, {"input_mode": "skip_input"}, gpusess.errors.UnimplementedError),
    ],
)
def test_cudnn_rnn_rejects(size, attrs, error, run_op):
    state = floats(2, BATCH, UNITS)
    with pytest.raises(error):
        run_op(op("CudnnRNN", floats(STEPS, BATCH, INPUTS), state, state, floats(size), **attrs))
