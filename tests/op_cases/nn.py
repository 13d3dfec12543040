import numpy as np

from tests.op_cases.table import array, const, floats, ints, op

SPECIAL = array([np.nan, -np.inf, -100, -1, 0, 0.5, 7, 100, np.inf])
IMAGE, VOLUME = floats(2, 5, 6, 4), floats(1, 4, 3, 5, 2)
TIED = ints(2, 5, 6, 2, dtype="float32", low=0, high=3)
ONES, TWOS = [1, 1, 1, 1], [1, 2, 2, 1]
SAME = {"strides": TWOS, "padding": "SAME"}
VALID = {"strides": ONES, "padding": "VALID"}
EXPLICIT = {"strides": TWOS, "padding": "EXPLICIT", "explicit_paddings": [0, 0, 2, 0, 1, 1, 0, 0]}
SAME_3D = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
POOL = {"ksize": [1, 3, 3, 1], **SAME}
POOL_3D = {"ksize": [1, 2, 2, 3, 1], **SAME_3D}

ACTIVATIONS = [
    op("BiasAdd", floats(2, 3), floats(3)),
    op("BiasAdd", floats(2, 3, 4), floats(3), data_format="NCHW"),
    op("BiasAdd", floats(2, 3), floats(1)),
    op("BiasAddV1", ints(2, 3), ints(3)),
    op("BiasAddGrad", floats(2, 3, 4), data_format="NCHW"),
    op("BiasAddGrad", floats(0, 3)),
    *(op(name, SPECIAL) for name in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softsign")),
    op("Softplus", SPECIAL),
    op("Relu6", ints(7, dtype="int8")),
    op("Elu", floats(7, dtype="float16")),
    op("LeakyRelu", floats(7, dtype="bfloat16"), alpha=1.5),
    *(
        op(f"{name}Grad", floats(7), array([-3.0, -0.5, 0, 0.5, 2, 6, 7]))
        for name in ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Softplus", "Softsign")
    ),
    op("ReluGrad", floats(3), floats(1)),
]

LOSSES = [
    op("Softmax", floats(2, 3, 5, low=-90, high=90)),
    op("Softmax", array([[0, -np.inf], [np.inf, 0], [np.nan, 0]])),
    op("Softmax", floats(0, 3)),
    op("Softmax", floats()),
    op("LogSoftmax", floats(2, 5, dtype="float64")),
    op("SoftmaxCrossEntropyWithLogits", floats(3, 4), floats(4, low=0)),
    op("SoftmaxCrossEntropyWithLogits", floats(4), floats(4)),
    op("SparseSoftmaxCrossEntropyWithLogits", floats(3, 4), array([3, 0, 1], "int64")),
    op("SparseSoftmaxCrossEntropyWithLogits", floats(2, 4), array([4, 0])),
    op("L2Loss", floats(2, 3)),
]

CONVOLUTIONS = [
    op("Conv2D", IMAGE, floats(3, 2, 4, 3), **SAME),
    op("Conv2D", IMAGE, const(floats(3, 3, 4, 5)), **EXPLICIT),
    op("Conv2D", IMAGE, floats(2, 2, 2, 6), dilations=[1, 2, 3, 1], **VALID),
    op("Conv2D", floats(0, 3, 3, 1), floats(2, 2, 1, 2), **VALID),
    op("Conv2D", floats(1, 2, 2, 1), floats(3, 3, 1, 1), **VALID),
    op("Conv2D", floats(1, 2, 2, 1), floats(4, 4, 1, 1), **VALID),
    op("Conv2D", IMAGE, floats(1, 1, 3, 2), **VALID),
    op("Conv2D", IMAGE, floats(1, 1, 4, 2), strides=[2, 1, 1, 1], padding="SAME"),
    op("Conv2D", ints(1, 3, 3, 2), ints(2, 2, 2, 2), **VALID),
    op("Conv3D", VOLUME, floats(2, 2, 3, 2, 3), **SAME_3D),
    op("Conv", floats(2, 1, 4, 4, 4), floats(2, 2, 4, 3), batch_dims=2, **SAME),
    op("DepthwiseConv2dNative", IMAGE, floats(3, 3, 4, 2), **SAME),
    op("DepthwiseConv2dNative", IMAGE, floats(3, 3, 2, 2), **SAME),
    op("Conv2DBackpropInput", const(IMAGE.shape), floats(3, 3, 4, 2), floats(2, 3, 3, 2), **SAME),
    op("Conv2DBackpropInput", const([5, 6]), floats(3, 3, 4, 2), floats(2, 3, 3, 2), **EXPLICIT),
    op("Conv2DBackpropInput", const(IMAGE.shape), floats(3, 3, 4, 2), floats(2, 4, 3, 2), **SAME),
    op("Conv2DBackpropFilter", IMAGE, const([3, 3, 4, 2]), floats(2, 3, 3, 2), **SAME),
    op("Conv2DBackpropFilter", floats(0, 2, 2, 1), const(ONES), floats(0, 1, 1, 1), **SAME),
    *(
        op(name, source, filters, floats(1, 2, 3, 3, 3), **SAME_3D)
        for name, source, filters in [
            ("Conv3DBackpropInputV2", const(VOLUME.shape), floats(2, 2, 3, 2, 3)),
            ("Conv3DBackpropFilterV2", VOLUME, const([2, 2, 3, 2, 3])),
        ]
    ),
    *(
        op(f"DepthwiseConv2dNativeBackprop{name}", source, filters, floats(2, 3, 3, 8), **SAME)
        for name, source, filters in [
            ("Input", const(IMAGE.shape), floats(3, 2, 4, 2)),
            ("Filter", IMAGE, const([3, 2, 4, 2])),
        ]
    ),
]

MIRRORED = const([[0, 0], [1, 2], [2, 0], [0, 0]])
# With a batch of several images, TensorFlow's kernels disagree with the ops that they fuse.
FUSED = [
    op("FusedPadConv2D", IMAGE[:1], MIRRORED, floats(2, 2, 4, 3), mode="REFLECT", **SAME),
    op(
        "FusedResizeAndPadConv2D",
        *(IMAGE[:1], const([7, 4]), MIRRORED, floats(2, 2, 4, 3)),
        mode="SYMMETRIC",
        **SAME,
    ),
]

POOLED = op("MaxPool", TIED, **POOL)
TIED_3D = ints(*VOLUME.shape, dtype="float32", low=0, high=3)
POOLED_3D = op("MaxPool3D", TIED_3D, **POOL_3D)
WINDOW = const([1, 3, 3, 1]), const(TWOS)
ARGMAX = op("MaxPoolWithArgmax", TIED, **POOL)
WITH_NAN = array([np.nan, 1, 2, np.nan, 1, np.nan]).reshape(1, 1, 6, 1)
POOLING = [
    op("MaxPool", IMAGE, **POOL),
    op("MaxPool", ints(1, 4, 4, 2, dtype="int8"), ksize=[1, 3, 3, 1], **EXPLICIT),
    op("MaxPool", IMAGE, ksize=[1, 1, 1, 2], strides=[1, 1, 1, 2], padding="VALID"),
    op("MaxPool", IMAGE, ksize=[1, 2, 2, 2], strides=[1, 1, 1, 2], padding="VALID"),
    op("MaxPool", IMAGE, ksize=[1, 0, 1, 1], **VALID),
    op("MaxPool", floats(0, 4, 4, 1), **POOL),
    op("MaxPool", WITH_NAN, ksize=[1, 1, 2, 1], **VALID),
    op("MaxPoolV2", IMAGE, *WINDOW, padding="VALID"),
    op("MaxPool3D", VOLUME, **POOL_3D),
    op("AvgPool", IMAGE, **POOL),
    op("AvgPool", floats(1, 3, 3, 2, dtype="float16"), ksize=[1, 3, 3, 1], **VALID),
    op("AvgPool3D", VOLUME, **POOL_3D),
    op("AvgPoolGrad", const(IMAGE.shape), floats(2, 3, 3, 4), **POOL),
    op("AvgPoolGrad", const([1, 5, 5, 1]), floats(1, 3, 3, 1), ksize=ONES, **SAME),
    op("AvgPool3DGrad", const(VOLUME.shape), floats(1, 2, 3, 3, 2), **POOL_3D),
    op("MaxPoolGrad", TIED, POOLED, floats(2, 3, 3, 2), **POOL),
    op("MaxPoolGrad", TIED, POOLED, floats(2, 3, 2, 2), **POOL),
    op(
        "MaxPoolGrad", WITH_NAN, floats(1, 1, 5, 1), floats(1, 1, 5, 1), ksize=[1, 1, 2, 1], **VALID
    ),
    op("MaxPoolGradV2", TIED, POOLED, floats(2, 3, 3, 2), *WINDOW, padding="SAME"),
    op("MaxPool3DGrad", TIED_3D, POOLED_3D, floats(1, 2, 3, 3, 2), **POOL_3D),
    op("MaxPoolGradGrad", TIED, POOLED, floats(*TIED.shape), **POOL),
    op("MaxPoolGradGradV2", TIED, POOLED, floats(*TIED.shape), *WINDOW, padding="SAME"),
    op("MaxPool3DGradGrad", TIED_3D, POOLED_3D, VOLUME, **POOL_3D),
    ARGMAX,
    op("MaxPoolWithArgmax", IMAGE, include_batch_in_index=True, **POOL),
    op("MaxPoolGradWithArgmax", TIED, floats(2, 3, 3, 2), ARGMAX[1], **POOL),
]

RATIOS = {"pooling_ratio": [1.0, 1.4, 2.3, 1.0], "deterministic": True, "seed": 3, "seed2": 8}
EDGES = array([0, 2, 3, 5], "int64"), array([0, 3, 6], "int64")
MAXIMA = op("FractionalMaxPool", TIED, **RATIOS)
FRACTIONAL = [
    op("FractionalMaxPool", floats(1, 11, 12, 2), **RATIOS),
    op("FractionalAvgPool", floats(1, 11, 12, 2), pseudo_random=True, overlapping=True, **RATIOS),
    op("FractionalAvgPool", ints(1, 5, 6, 1), **RATIOS),
    op("FractionalMaxPool", floats(1, 5, 2, 1), **RATIOS),
    op("FractionalAvgPoolGrad", array(TIED.shape, "int64"), floats(2, 3, 2, 2), *EDGES),
    op("FractionalMaxPoolGrad", TIED, MAXIMA[0], floats(2, 3, 2, 2), MAXIMA[1], MAXIMA[2]),
]

ATROUS = {"rates": [1, 2, 1, 1], **SAME}
PATCHES = [
    op("ExtractImagePatches", ints(1, 5, 4, 2), ksizes=[1, 2, 3, 1], **ATROUS),
    op("ExtractVolumePatches", VOLUME, ksizes=[1, 2, 2, 2, 1], **SAME_3D),
    op("Dilation2D", IMAGE, floats(2, 3, 4), **ATROUS),
    op("Dilation2D", ints(1, 4, 4, 1), ints(3, 3, 1), **ATROUS),
    op("Dilation2D", IMAGE, floats(2, 3, 1), **ATROUS),
    *(
        op(name, TIED, ints(2, 3, 2, dtype="float32", low=0, high=2), floats(2, 3, 3, 2), **ATROUS)
        for name in ("Dilation2DBackpropInput", "Dilation2DBackpropFilter")
    ),
]

SCALE, OFFSET, MEAN = (floats(4, seed=seed) for seed in range(3))
VARIANCE, NOTHING = floats(4, low=0.1), floats(0)
STATISTICS = SCALE, OFFSET, MEAN, VARIANCE
UPSTREAM = floats(*IMAGE.shape, seed=1)
HALF = floats(2, 2, 2, 4, dtype="float16")


def first_outputs(count, batch_norm):
    """TensorFlow leaves the others uninitialized."""
    return op("IdentityN", [batch_norm[i] for i in range(count)])


NORMALIZATION = [
    first_outputs(3, op("FusedBatchNorm", IMAGE, *STATISTICS, is_training=False)),
    op("FusedBatchNorm", IMAGE, SCALE, OFFSET, NOTHING, NOTHING),
    first_outputs(3, op("FusedBatchNorm", floats(0, 2, 2, 4), SCALE, OFFSET, NOTHING, NOTHING)),
    op("FusedBatchNorm", IMAGE, SCALE, OFFSET, NOTHING, NOTHING, is_training=False),
    op("FusedBatchNormV2", HALF, *STATISTICS, exponential_avg_factor=0.25),
    first_outputs(
        5, op("FusedBatchNormV3", floats(2, 4, 1, 2, 3), *STATISTICS, data_format="NCDHW")
    ),
    op("FusedBatchNormGrad", UPSTREAM, IMAGE, SCALE, MEAN, VARIANCE),
    op("FusedBatchNormGradV2", UPSTREAM, IMAGE, SCALE, MEAN, VARIANCE, is_training=False),
    op(
        "FusedBatchNormGradV3",
        *(floats(2, 4, 2, 3), floats(2, 4, 2, 3, seed=1), SCALE, MEAN, VARIANCE, NOTHING),
        data_format="NCHW",
    ),
    op("LRN", IMAGE, depth_radius=1, alpha=0.5, beta=0.75),
    op("LRN", IMAGE, beta=1.25),
    op("LRNGrad", UPSTREAM, IMAGE, op("LRN", IMAGE, depth_radius=2), depth_radius=2),
]

SCORES = array([[0.1, 0.5, 0.5, 0.2], [0.3, np.nan, 0.1, 0.2], [0.4, 0.3, 0.2, 0.1]])
RANKING = [
    op("TopKV2", ints(2, 3, 9, low=0, high=4), const(4)),
    op("TopKV2", array([[0, 255, 7, 255]], "uint8"), 2, index_type="int64"),
    op("TopKV2", TIED, const(1)),
    op("TopKV2", floats(2, 3), const(0)),
    op("TopKV2", floats(0, 3), const(2)),
    op("TopKV2", floats(2, 3), const(4)),
    op("NthElement", floats(2, 5), 1, reverse=True),
    op("NthElement", ints(5), 5),
    op("InTopKV2", SCORES, array([2, 0, 4]), 1),
    op("InTopK", SCORES, array([0, 1, 1], "int64"), k=2),
    op("DataFormatDimMap", array([-4, -1, 0, 1, 2, 3])),
    op("DataFormatDimMap", 1, dst_format="NHHC"),
    op("DataFormatVecPermute", ints(4, 2)),
    op("DataFormatVecPermute", ints(3), src_format="NDHWC", dst_format="WNCHD"),
    op("DataFormatVecPermute", ints(3)),
]

LOGITS, LENGTHS = floats(6, 3, 4, low=-3, high=3), array([6, 4, 5])
LABEL_INDICES = array([[0, 0], [0, 1], [0, 2], [1, 0], [2, 0]], "int64")
LABELS = LABEL_INDICES, array([1, 1, 2, 0, 2])
CTC = [
    op("CTCLoss", LOGITS, *LABELS, LENGTHS),
    op("CTCLoss", LOGITS, *LABELS, LENGTHS, ctc_merge_repeated=False),
    op("CTCLoss", LOGITS, *LABELS, LENGTHS, preprocess_collapse_repeated=True),
    op("CTCLoss", LOGITS, *LABELS, array([3, 1, 2])),
    op("CTCLoss", LOGITS, LABEL_INDICES[:4], array([1, 1, 2, 0]), LENGTHS),
    op("CTCLoss", LOGITS, *LABELS, array([2, 4, 5])),
    op("CTCLoss", LOGITS, *LABELS, array([2, 4, 5]), ignore_longer_outputs_than_inputs=True),
    op("CTCLoss", LOGITS, LABEL_INDICES, array([1, 3, 2, 0, 2]), LENGTHS),
    op("CTCGreedyDecoder", LOGITS, LENGTHS, merge_repeated=True),
    op("CTCGreedyDecoder", LOGITS, array([6, 0, 1]), blank_index=0),
    op("CTCGreedyDecoder", LOGITS, array([7, 0, 1])),
    op("CTCBeamSearchDecoder", LOGITS, LENGTHS, beam_width=3, top_paths=3),
    op(
        "CTCBeamSearchDecoder",
        *(floats(20, 3, 6), array([20, 19, 2])),
        beam_width=8,
        top_paths=2,
        merge_repeated=False,
    ),
    op("CTCBeamSearchDecoder", LOGITS, array([6, 0, 1]), beam_width=3, top_paths=2),
]

STATE = [floats(2, 3, seed=seed) for seed in range(2)]
LSTM_WEIGHTS = [floats(7, 12), *(floats(3, seed=seed) for seed in range(3)), floats(12)]
LSTM_STEP = [floats(2, 4), *STATE, *LSTM_WEIGHTS]
LSTM_SEQUENCE = [floats(3, 2, 4), *STATE, *LSTM_WEIGHTS]
STEP_HISTORY = [floats(2, 3, seed=seed) for seed in range(2, 10)]
HISTORY = [floats(3, 2, 3, low=0, high=1, seed=seed) for seed in range(9)]
GRU_STEP = [floats(2, 4), STATE[0], floats(7, 6), floats(7, 3), floats(6), floats(3)]
THREE_STEPS, TWO_STEPS = const(3, "int64"), const(2, "int64")
RECURRENT = [
    op("LSTMBlockCell", *LSTM_STEP, use_peephole=True, cell_clip=0.5),
    op("LSTMBlockCell", floats(2, 5), *LSTM_STEP[1:]),
    op("LSTMBlockCellGrad", *LSTM_STEP, *STEP_HISTORY, use_peephole=True),
    op("BlockLSTM", THREE_STEPS, *LSTM_SEQUENCE),
    op("BlockLSTMV2", THREE_STEPS, *LSTM_SEQUENCE, use_peephole=True),
    op("Neg", op("BlockLSTM", TWO_STEPS, *LSTM_SEQUENCE)[6]),
    op("BlockLSTMGrad", TWO_STEPS, *LSTM_SEQUENCE, *HISTORY, use_peephole=False),
    op("BlockLSTMGradV2", THREE_STEPS, *LSTM_SEQUENCE, *HISTORY, use_peephole=True),
    op("GRUBlockCell", *GRU_STEP),
    op("GRUBlockCellGrad", *GRU_STEP, *STEP_HISTORY[:4]),
]

CASES = [
    *ACTIVATIONS,
    *LOSSES,
    *CONVOLUTIONS,
    *FUSED,
    *POOLING,
    *FRACTIONAL,
    *PATCHES,
    *NORMALIZATION,
    *RANKING,
    *CTC,
    *RECURRENT,
]
