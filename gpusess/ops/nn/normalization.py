"""Batch normalization and local response normalization, with their gradients."""

from __future__ import annotations

import math

import numpy as np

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
