"""Moving blocks of an image between its spatial axes and its batch or channel axis."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, require_supported, static_ints
from gpusess.ops.array.filling import padding_widths
from gpusess.ops.registry import op
from gpusess.primitives import Shape, Value


def _block_of(x: Value, block_shape: Value) -> Shape:
    require_rank(block_shape, 1, "block_shape")
    block = static_ints(block_shape, "block_shape")
    require(min(block, default=1) >= 1, f"block_shape must be positive, got {list(block)}")
    require(x.ndim > len(block), f"shape {list(x.shape)} has too few axes for {list(block)}")
    return block


def _count_blocks(sizes: Sequence[int], block: Sequence[int]) -> list[int]:
    pairs = list(zip(sizes, block, strict=True))
    require(
        all(size % side == 0 for size, side in pairs),
        f"extents {list(sizes)} are not divisible by the block {list(block)}",
    )
    return [size // side for size, side in pairs]


def _space_to_batch(x: Value, block: Shape, paddings: Value) -> Value:
    rank = len(block)
    x = p.pad(x, [(0, 0), *padding_widths(paddings, rank)], p.zeros((), x.dtype))
    batch, rest = x.shape[0], x.shape[rank + 1 :]
    counts = _count_blocks(x.shape[1 : rank + 1], block)
    interleaved = [n for pair in zip(counts, block, strict=True) for n in pair]
    x = p.reshape(x, (batch, *interleaved, math.prod(rest)))
    within_block, across_blocks = range(2, 2 * rank + 1, 2), range(1, 2 * rank, 2)
    x = p.transpose(x, [*within_block, 0, *across_blocks, 2 * rank + 1])
    return p.reshape(x, (batch * math.prod(block), *counts, *rest))


def _batch_to_space(x: Value, block: Shape, crops: Value) -> Value:
    rank = len(block)
    (batch,) = _count_blocks(x.shape[:1], [math.prod(block)])
    counts, rest = x.shape[1 : rank + 1], x.shape[rank + 1 :]
    x = p.reshape(x, (*block, batch, *counts, math.prod(rest)))
    interleaved = [axis for i in range(rank) for axis in (rank + 1 + i, i)]
    x = p.transpose(x, [rank, *interleaved, 2 * rank + 1])
    sizes = [count * side for count, side in zip(counts, block, strict=True)]
    kept = []
    for size, (before, after) in zip(sizes, padding_widths(crops, rank, "crops"), strict=True):
        require(before + after <= size, f"crops {before}, {after} exceed an axis of {size}")
        kept.append(slice(before, size - after))
    return p.index(p.reshape(x, (batch, *sizes, *rest)), slice(None), *kept)


@op("SpaceToBatchND")
def space_to_batch_nd(x: Value, block_shape: Value, paddings: Value) -> Value:
    return _space_to_batch(x, _block_of(x, block_shape), paddings)


@op("BatchToSpaceND")
def batch_to_space_nd(x: Value, block_shape: Value, crops: Value) -> Value:
    return _batch_to_space(x, _block_of(x, block_shape), crops)


def _square_block(x: Value, block_size: int) -> Shape:
    require_rank(x, 4, "input")
    require(block_size > 1, f"Block size should be > 1, got {block_size}")
    return block_size, block_size


@op("SpaceToBatch")
def space_to_batch(x: Value, paddings: Value, *, block_size: int) -> Value:
    return _space_to_batch(x, _square_block(x, block_size), paddings)


@op("BatchToSpace")
def batch_to_space(x: Value, crops: Value, *, block_size: int) -> Value:
    return _batch_to_space(x, _square_block(x, block_size), crops)


def _channel_axis(data_format: str) -> int:
    require_supported(data_format in ("NHWC", "NCHW"), f"The data format {data_format}")
    return data_format.index("C")


@op("SpaceToDepth")
def space_to_depth(x: Value, *, block_size: int, data_format: str) -> Value:
    channel_axis, block = _channel_axis(data_format), _square_block(x, block_size)
    x = p.move_axis(x, channel_axis, 3)
    batch, channels = x.shape[0], x.shape[3]
    rows, columns = _count_blocks(x.shape[1:3], block)
    x = p.move_axis(p.reshape(x, (batch, rows, block_size, columns, block_size, channels)), 2, 3)
    x = p.reshape(x, (batch, rows, columns, channels * block_size**2))
    return p.move_axis(x, 3, channel_axis)


@op("DepthToSpace")
def depth_to_space(x: Value, *, block_size: int, data_format: str) -> Value:
    channel_axis, block = _channel_axis(data_format), _square_block(x, block_size)
    x = p.move_axis(x, channel_axis, 3)
    batch, rows, columns = x.shape[:3]
    (channels,) = _count_blocks(x.shape[3:], [block_size**2])
    x = p.move_axis(p.reshape(x, (batch, rows, columns, *block, channels)), 2, 3)
    x = p.reshape(x, (batch, rows * block_size, columns * block_size, channels))
    return p.move_axis(x, 3, channel_axis)
