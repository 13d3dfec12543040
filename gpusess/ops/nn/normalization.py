"""Batch normalization and local response normalization, with their gradients."""

from __future__ import annotations

import math

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.nn.geometry import channels_last, in_format
from gpusess.ops.registry import NodeContext, op
from gpusess.primitives import Value, Window


def require_per_channel(x: Value, **vectors: Value) -> None:
    for name, vector in vectors.items():
        require(
            vector.shape == x.shape[-1:],
            f"{name} must have one element for each of the {x.shape[-1]} channels, "
            f"got shape {list(vector.shape)}",
        )


def _batch_norm_input(x: Value, data_format: str) -> Value:
    require(x.ndim in (4, 5), f"input must be 4 or 5-dimensional, got shape {list(x.shape)}")
    return p.widen(channels_last(x, data_format))


def _channel_sum(x: Value) -> Value:
    return p.reduce("sum", x, range(x.ndim - 1))


def _channel_mean(x: Value) -> Value:
    return _channel_sum(x) / math.prod(x.shape[:-1])


def normalize(
    x: Value, scale: Value, offset: Value, mean: Value, variance: Value, epsilon: float
) -> Value:
    """Normalize by fixed statistics: one multiplication and one addition for each element."""
    factor = scale / p.sqrt(variance + epsilon)
    return x * factor + (offset - mean * factor)


@op("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    x: Value,
    scale: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    *,
    node: NodeContext,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Value]:
    """Gives y, the running mean and variance, and the mean and variance that y was made with."""
    wide = _batch_norm_input(x, data_format)
    require_per_channel(wide, scale=scale, offset=offset)
    uses_statistics = not is_training or exponential_avg_factor != 1
    if uses_statistics:
        require_per_channel(wide, mean=mean, variance=variance)
    scale, offset, mean, variance = map(p.widen, (scale, offset, mean, variance))
    if is_training:
        batch_mean = _channel_mean(wide)
        centered = wide - batch_mean
        batch_variance = _channel_mean(centered * centered)
        y = centered * (scale / p.sqrt(batch_variance + epsilon)) + offset
        count = math.prod(wide.shape[:-1])
        running = [batch_mean, batch_variance * (count / max(count - 1, 1))]
        if uses_statistics:
            running = [
                (1 - exponential_avg_factor) * old + exponential_avg_factor * new
                for old, new in zip((mean, variance), running, strict=True)
            ]
        statistics = [*running, batch_mean, batch_variance]
    else:
        y = normalize(wide, scale, offset, mean, variance, epsilon)
        statistics = [mean, variance, mean, variance]
    if node.type == "FusedBatchNormV3":
        statistics.append(p.zeros((), scale.dtype))  # Scratch space that only cuDNN uses.
    dtype = node.output_dtypes[1].storage
    return [in_format(p.cast(y, x.dtype), data_format), *(p.cast(s, dtype) for s in statistics)]


@op("FusedBatchNormGrad", "FusedBatchNormGradV2", "FusedBatchNormGradV3")
def fused_batch_norm_grad(
    gradient: Value,
    x: Value,
    scale: Value,
    mean: Value,
    variance: Value,
    *_scratch: Value,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> tuple[Value, ...]:
    require(
        gradient.shape == x.shape,
        f"x and y_backprop must have one shape, got {list(x.shape)} and {list(gradient.shape)}",
    )
    wide, gradient = _batch_norm_input(x, data_format), _batch_norm_input(gradient, data_format)
    require_per_channel(wide, scale=scale, reserve_space_1=mean, reserve_space_2=variance)
    unused = p.zeros((0,), scale.dtype)
    if x.size == 0:  # The statistics of an empty batch are NaN.
        zeros = p.zeros(scale.shape, scale.dtype)
        return x, zeros, zeros, unused, unused
    centered, precision = wide - mean, 1 / (variance + epsilon)
    by_offset, along_x = _channel_sum(gradient), _channel_sum(gradient * centered)
    if is_training:  # The mean and the variance depend on x too.
        count = math.prod(wide.shape[:-1])
        gradient = gradient - by_offset / count - centered * (precision * along_x / count)
    by_x = in_format(p.cast(gradient * (scale * p.sqrt(precision)), x.dtype), data_format)
    return by_x, along_x * p.sqrt(precision), by_offset, unused, unused


@op("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    beta: Value,
    gamma: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Value:
    require_rank(x, 4, "input")
    require_per_channel(x, mean=mean, variance=variance, beta=beta, gamma=gamma)
    scale = gamma if scale_after_normalization else p.constant(1, x.dtype)
    wide, scale, beta, mean, variance = map(p.widen, (x, scale, beta, mean, variance))
    return p.cast(normalize(wide, scale, beta, mean, variance, variance_epsilon), x.dtype)


@op("BatchNormWithGlobalNormalizationGrad")
def global_batch_norm_grad(
    x: Value,
    mean: Value,
    variance: Value,
    gamma: Value,
    gradient: Value,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> tuple[Value, ...]:
    require_rank(x, 4, "input")
    require(gradient.shape == x.shape, "the input and backprop must have one shape")
    require_per_channel(x, mean=mean, variance=variance, gamma=gamma)
    variance = variance + variance_epsilon
    by_beta, along_x = _channel_sum(gradient), _channel_sum(gradient * (x - mean))
    if scale_after_normalization:
        factor, by_gamma = gamma / p.sqrt(variance), along_x / p.sqrt(variance)
    else:
        factor, by_gamma = 1 / p.sqrt(variance), p.zeros(gamma.shape, x.dtype)
    by_variance = along_x * factor * -0.5 / variance
    return gradient * factor, -by_beta * factor, by_variance, by_beta, by_gamma


def _sum_nearby_channels(x: Value, radius: int) -> Value:
    require(radius >= 0, f"depth_radius must not be negative, got {radius}")
    radius = min(radius, x.shape[-1])
    window = Window((2 * radius + 1,), (1,), (1,), ((radius, radius),))
    rows = p.reshape(x, (math.prod(x.shape[:-1]), x.shape[-1], 1))
    return p.reshape(p.reduce("sum", p.windows(rows, window), [2]), x.shape)


def _inverse_power(x: Value, exponent: float) -> Value:
    """The exponents that models use need only square roots."""
    if exponent == 0.5:
        return 1 / p.sqrt(x)
    if exponent == 0.75:
        return 1 / (p.sqrt(x) * p.sqrt(p.sqrt(x)))
    return p.power(x, -exponent)


@op("LRN")
def local_response_norm(
    x: Value, *, depth_radius: int, bias: float, alpha: float, beta: float
) -> Value:
    require_rank(x, 4, "input")
    wide = p.widen(x)
    norm = bias + alpha * _sum_nearby_channels(wide * wide, depth_radius)
    return p.cast(wide * _inverse_power(norm, beta), x.dtype)


@op("LRNGrad")
def local_response_norm_grad(
    gradient: Value,
    x: Value,
    y: Value,
    *,
    depth_radius: int,
    bias: float,
    alpha: float,
    beta: float,
) -> Value:
    require_rank(x, 4, "input_image")
    require(gradient.shape == x.shape == y.shape, "the three inputs must have one shape")
    gradient, wide, y = map(p.widen, (gradient, x, y))
    norm = bias + alpha * _sum_nearby_channels(wide * wide, depth_radius)
    through_norms = _sum_nearby_channels(gradient * y / norm, depth_radius)
    by_x = gradient * _inverse_power(norm, beta) - 2 * alpha * beta * wide * through_norms
    return p.cast(by_x, x.dtype)
