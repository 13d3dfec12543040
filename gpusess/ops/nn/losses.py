"""Softmax and the losses."""

from __future__ import annotations

import numpy as np

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import op
from gpusess.primitives import Value


def _below_maximum(logits: Value) -> Value:
    """The logits, widened and shifted so that no exponential overflows."""
    require(logits.ndim >= 1, "logits must have >= 1 dimension, but got a scalar")
    wide = p.widen(logits)
    return wide - p.reduce("max", wide, [-1], keepdims=True)


@op("Softmax")
def softmax(logits: Value) -> Value:
    weights = p.exp(_below_maximum(logits))
    return p.cast(weights * (1 / p.reduce("sum", weights, [-1], keepdims=True)), logits.dtype)


@op("LogSoftmax")
def log_softmax(logits: Value) -> Value:
    shifted = _below_maximum(logits)
    total = p.reduce("sum", p.exp(shifted), [-1], keepdims=True)
    return p.cast(shifted - p.log(total), logits.dtype)


@op("SoftmaxCrossEntropyWithLogits")
def softmax_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    shape = p.broadcast_shapes(logits.shape, labels.shape)
    require(len(shape) == 2, "logits and labels must be 2-dimensional, or broadcast to that")
    wide, labels = p.broadcast_to(p.widen(logits), shape), p.widen(labels)
    loss = p.reduce("sum", labels * -log_softmax(wide), [1])
    return p.cast(loss, logits.dtype), p.cast(softmax(wide) - labels, logits.dtype)


@op("SparseSoftmaxCrossEntropyWithLogits")
def sparse_softmax_cross_entropy(logits: Value, labels: Value) -> tuple[Value, Value]:
    require_rank(logits, 2, "logits")
    batch, classes = logits.shape
    require(
        labels.shape == (batch,),
        f"logits and labels must have the same first dimension, got logits shape "
        f"{list(logits.shape)} and labels shape {list(labels.shape)}",
    )
    require(classes > 0, f"Must have at least one class, but got logits shape {list(logits.shape)}")
    is_valid = (labels >= 0) & (labels < classes)
    effects.check(
        is_valid,
        lambda: (
            f"Received a label value of {labels.array[np.argmin(is_valid.array)]} "
            f"which is outside the valid range of [0, {classes})"
        ),
    )
    wide = p.widen(logits)
    is_label = p.equal(p.expand_dims(labels, 1), p.iota(classes, labels.dtype))
    loss = p.reduce("sum", p.select(is_label, -log_softmax(wide), 0), [1])
    gradient = softmax(wide) - p.cast(is_label, wide.dtype)
    return p.cast(loss, logits.dtype), p.cast(gradient, logits.dtype)


@op("L2Loss")
def l2_loss(x: Value) -> Value:
    wide = p.widen(x)
    return p.cast(p.reduce("sum", wide * wide) * 0.5, x.dtype)
