"""Reversing and rotating axes."""

from __future__ import annotations

from gpusess import primitives as p
from gpusess.ops import effects
from gpusess.ops.arguments import require, require_rank, static_ints
from gpusess.ops.array.indexing import take_per_example
from gpusess.ops.registry import op
from gpusess.primitives import Value


@op("Reverse")
def reverse(x: Value, dims: Value) -> Value:
    require(dims.shape == (x.ndim,), f"dims must have shape [{x.ndim}], got {list(dims.shape)}")
    return p.flip(x, [axis for axis, chosen in enumerate(static_ints(dims, "dims")) if chosen])


@op("ReverseV2")
def reverse_v2(x: Value, axis: Value) -> Value:
    if x.ndim == 0:
        return x
    require_rank(axis, 1, "axis")
    axes = [p.normalize_axis(given, x.ndim) for given in static_ints(axis, "axis")]
    require(len(set(axes)) == len(axes), f"an axis is specified more than once in {axes}")
    return p.flip(x, axes)


@op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, seq_dim: int, batch_dim: int) -> Value:
    require(
        seq_dim != batch_dim and 0 <= seq_dim < x.ndim and 0 <= batch_dim < x.ndim,
        f"seq_dim {seq_dim} and batch_dim {batch_dim} must be two axes of shape {list(x.shape)}",
    )
    batch, steps = x.shape[batch_dim], x.shape[seq_dim]
    require(
        lengths.shape == (batch,),
        f"seq_lengths must have shape [{batch}], got {list(lengths.shape)}",
    )
    effects.check((lengths >= 0) & (lengths <= steps), f"seq_lengths must be in [0, {steps}]")
    step, length = p.iota(steps, lengths.dtype), p.expand_dims(lengths, 1)
    sources = p.select(step < length, length - 1 - step, step)
    order = [batch_dim, seq_dim, *(i for i in range(x.ndim) if i not in (batch_dim, seq_dim))]
    taken = take_per_example(p.transpose(x, order), sources, 1, 1)
    return p.transpose(taken, [order.index(axis) for axis in range(x.ndim)])


def _rotate(x: Value, axis: int, shift: Value) -> Value:
    size = x.shape[axis]
    if shift.is_constant:
        cut = -int(shift.array) % size
        halves = [p.index_axis(x, axis, key) for key in (slice(cut, None), slice(cut))]
        return p.concat(halves, axis)
    shift = p.cast(shift, "int64")
    return p.take(x, p.fmod(p.iota(size, shift.dtype) + size - p.fmod(shift, size), size), axis)


@op("Roll")
def roll(x: Value, shift: Value, axis: Value) -> Value:
    require(x.ndim >= 1, "input must be 1-D or higher")
    require(
        shift.shape == axis.shape,
        f"shift and axis must have one shape, got {list(shift.shape)} and {list(axis.shape)}",
    )
    axes = [p.normalize_axis(given, x.ndim) for given in static_ints(axis, "axis")]
    if x.size:
        for i, along in enumerate(axes):
            x = _rotate(x, along, p.index(p.reshape(shift, [-1]), i))
    return x
