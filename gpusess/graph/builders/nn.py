"""As `tf.nn`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from gpusess.graph.builders import arrays, math, random
from gpusess.graph.builders.math import Builder
from gpusess.graph.builders.math import sigmoid as sigmoid
from gpusess.graph.builders.math import tanh as tanh
from gpusess.graph.building import convert_to_tensor, name_scope, op, operation
from gpusess.graph.operation import Tensor


def _activation(op_type: str) -> Builder:
    def build(features: Any, name: str | None = None) -> Tensor:
        return op(op_type, features, name=name)

    return build


relu, relu6, elu = _activation("Relu"), _activation("Relu6"), _activation("Elu")
selu, softplus, softsign = _activation("Selu"), _activation("Softplus"), _activation("Softsign")


def leaky_relu(features: Any, alpha: float = 0.2, name: str | None = None) -> Tensor:
    return op("LeakyRelu", features, alpha=alpha, name=name)


def _over_axis(op_type: str) -> Builder:
    def build(logits: Any, axis: int | None = None, name: str | None = None) -> Tensor:
        logits = convert_to_tensor(logits)
        rank = logits.shape.rank
        if axis in (None, -1) or (rank and axis == rank - 1):
            return op(op_type, logits, name=name)
        if axis is None or rank is None or not -rank <= axis < rank:
            raise ValueError(f"Cannot take axis {axis} of logits of shape {logits.shape}")
        swapped = list(range(rank))
        swapped[axis], swapped[-1] = swapped[-1], swapped[axis]
        result = op(op_type, arrays.transpose(logits, swapped))
        return arrays.transpose(result, swapped, name or "transpose")

    return build


softmax, log_softmax = _over_axis("Softmax"), _over_axis("LogSoftmax")


def bias_add(
    value: Any, bias: Any, data_format: str | None = None, name: str | None = None
) -> Tensor:
    return op("BiasAdd", value, bias, data_format=data_format, name=name)


def xw_plus_b(x: Any, weights: Any, biases: Any, name: str | None = None) -> Tensor:
    with name_scope(name, "xw_plus_b", [x, weights, biases]) as scope:
        return bias_add(math.matmul(x, weights), biases, name=scope)


def _per_axis(sizes: int | Sequence[int] | None, data_format: str | None) -> list[int]:
    """Strides or window sizes for all four axes, from one number, two or four."""
    listed = [sizes or 1] if sizes is None or isinstance(sizes, int) else list(sizes)
    if len(listed) > 2:
        return listed
    spatial = [listed[0], listed[-1]]
    return [1, 1, *spatial] if data_format == "NCHW" else [1, *spatial, 1]


def _window_attrs(strides: Any, padding: Any, data_format: str | None) -> dict[str, Any]:
    attrs = {"strides": _per_axis(strides, data_format), "data_format": data_format}
    if isinstance(padding, str):
        return attrs | {"padding": padding}
    flat = [amount for pair in padding for amount in pair]
    return attrs | {"padding": "EXPLICIT", "explicit_paddings": flat}


def conv2d(
    input: Any,
    filter: Any = None,
    strides: Any = None,
    padding: Any = None,
    use_cudnn_on_gpu: bool = True,
    data_format: str = "NHWC",
    dilations: Any = None,
    name: str | None = None,
    filters: Any = None,
) -> Tensor:
    attrs = _window_attrs(strides, padding, data_format)
    kernel = filters if filter is None else filter
    dilations = _per_axis(dilations, data_format)
    return op("Conv2D", input, kernel, dilations=dilations, name=name, **attrs)


def conv2d_transpose(
    value: Any,
    filter: Any,
    output_shape: Any,
    strides: Any,
    padding: Any = "SAME",
    data_format: str = "NHWC",
    name: str = "conv2d_transpose",
) -> Tensor:
    attrs = _window_attrs(strides, padding, data_format)
    return op("Conv2DBackpropInput", output_shape, filter, value, name=name, **attrs)


def depthwise_conv2d(
    input: Any,
    filter: Any,
    strides: Any,
    padding: Any,
    name: str = "depthwise",
    data_format: str | None = None,
) -> Tensor:
    attrs = _window_attrs(strides, padding, data_format)
    return op("DepthwiseConv2dNative", input, filter, name=name, **attrs)


def _pooling(op_type: str) -> Builder:
    def build(
        value: Any,
        ksize: Any,
        strides: Any,
        padding: Any,
        data_format: str = "NHWC",
        name: str | None = None,
    ) -> Tensor:
        attrs = _window_attrs(strides, padding, data_format)
        return op(op_type, value, ksize=_per_axis(ksize, data_format), name=name, **attrs)

    return build


max_pool = max_pool2d = _pooling("MaxPool")
avg_pool = avg_pool2d = _pooling("AvgPool")


def moments(
    x: Any, axes: Any, name: str | None = None, keepdims: bool = False, keep_dims: bool = False
) -> tuple[Tensor, Tensor]:
    """The mean and the variance."""
    with name_scope(name, "moments", [x]):
        mean = math.reduce_mean(x, axes, keepdims=True, name="mean")
        variance = math.reduce_mean(math.squared_difference(x, mean), axes, True, "variance")
        if keepdims or keep_dims:
            return mean, variance
        return arrays.squeeze(mean, axes), arrays.squeeze(variance, axes)


def batch_normalization(
    x: Any,
    mean: Any,
    variance: Any,
    offset: Any,
    scale: Any,
    variance_epsilon: Any,
    name: str | None = None,
) -> Tensor:
    with name_scope(name, "batchnorm", [x, mean, variance, offset, scale]):
        factor = math.rsqrt(math.add(variance, variance_epsilon))
        factor = factor if scale is None else factor * scale
        shift = -(mean * factor) if offset is None else offset - mean * factor
        return math.add(x * factor, shift)


def l2_normalize(
    x: Any, axis: Any = None, epsilon: float = 1e-12, name: str | None = None
) -> Tensor:
    with name_scope(name, "l2_normalize", [x]) as scope:
        squares = math.reduce_sum(math.square(x), axis, keepdims=True)
        return math.multiply(x, math.rsqrt(math.maximum(squares, epsilon)), scope)


def l2_loss(t: Any, name: str | None = None) -> Tensor:
    return op("L2Loss", t, name=name)


def dropout(
    x: Any,
    keep_prob: Any = None,
    noise_shape: Any = None,
    seed: int | None = None,
    name: str | None = None,
    rate: Any = None,
) -> Tensor:
    if (rate is None) == (keep_prob is None):
        raise ValueError("dropout takes either rate or keep_prob")
    rate = 1 - keep_prob if rate is None else rate
    if isinstance(rate, int | float) and not 0 <= rate < 1:
        raise ValueError(f"The rate of dropout must be in [0, 1), got {rate}")
    with name_scope(name, "dropout", [x]):
        x = convert_to_tensor(x, name="x")
        shape = arrays.shape(x) if noise_shape is None else noise_shape
        is_kept = random.uniform(shape, dtype=x.dtype.base_dtype, seed=seed) >= rate
        return arrays.where_v2(is_kept, x / (1 - rate), 0)


def embedding_lookup(params: Any, ids: Any, name: str | None = None) -> Tensor:
    """For one table, not a partitioned one."""
    return arrays.gather(params, ids, name=name or "embedding_lookup")


class TopKV2(NamedTuple):
    values: Tensor
    indices: Tensor


def top_k(input: Any, k: Any = 1, sorted: bool = True, name: str | None = None) -> TopKV2:
    return TopKV2(*operation("TopKV2", input, k, sorted=sorted, name=name).outputs)


def in_top_k(predictions: Any, targets: Any, k: Any, name: str | None = None) -> Tensor:
    return op("InTopKV2", predictions, targets, k, name=name)


def softmax_cross_entropy_with_logits(
    *, labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "softmax_cross_entropy_with_logits", [labels, logits]) as scope:
        logs = log_softmax(logits)
        return math.reduce_sum(-logs * math.cast(labels, logs.dtype), -1, name=scope)


softmax_cross_entropy_with_logits_v2 = softmax_cross_entropy_with_logits


def sparse_softmax_cross_entropy_with_logits(
    *, labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "SparseSoftmaxCrossEntropyWithLogits", [labels, logits]) as scope:
        rows = arrays.reshape(logits, [-1, arrays.shape(logits)[-1]])
        losses = op("SparseSoftmaxCrossEntropyWithLogits", rows, arrays.reshape(labels, [-1]))
        return arrays.reshape(losses, arrays.shape(labels), scope)


def sigmoid_cross_entropy_with_logits(
    *, labels: Any, logits: Any, name: str | None = None
) -> Tensor:
    with name_scope(name, "logistic_loss", [labels, logits]) as scope:
        logits = convert_to_tensor(logits, name="logits")
        return math.add(relu(logits) - logits * labels, softplus(-abs(logits)), scope)
