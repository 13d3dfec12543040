"""Pooling over windows of two neighbouring sizes, in a random order."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpusess import primitives as p
from gpusess.ops.arguments import require, require_rank, require_supported
from gpusess.ops.random import distributions, streams
from gpusess.ops.random.philox import Stream
from gpusess.ops.random.selection import stateless_shuffle
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array, Shape

_PHILOX = np.array(1, np.int32)


def _blocks_needed(count: int, pseudo_random: bool) -> int:
    return 1 if pseudo_random else math.ceil(count / 4)


def _draw_edges(stream: Stream, extent: int, count: int, pseudo_random: bool) -> Array:
    """Where each of `count` windows starts, and where the last one ends."""
    size, larger = divmod(extent, count)
    if pseudo_random:  # Even spacing from one random offset.
        ratio = extent / count
        limit = min((size + 2) / ratio - 1, (extent + 1 - size) / ratio - (count - 1))
        unit = distributions.draw(distributions.uniform, stream, (), np.dtype(np.float64)).array
        inner = np.ceil(ratio * (np.arange(1, count) + unit * limit)) - 1
    else:
        low, high, key = stream.pack().array
        sizes = size + (np.arange(count) < larger)
        inner = stateless_shuffle(sizes, np.array([key]), np.array([low, high]), _PHILOX).cumsum()
    return np.array([0, *inner[: count - 1], extent], np.int64)


class _Windows:
    """The numbers of the cells of each window, as `[rows, columns, cells]`.

    A window smaller than the largest repeats its last cell, and `is_cell` is false for repeats.
    """

    def __init__(self, shape: Shape, row_edges: Array, column_edges: Array, overlapping: bool):
        rows, is_row = self._along(row_edges, shape[1], overlapping)
        columns, is_column = self._along(column_edges, shape[2], overlapping)
        cells = rows[:, None, :, None] * shape[2] + columns[:, None]
        self.cells = cells.reshape(len(rows), len(columns), -1)
        self.is_cell = (is_row[:, None, :, None] & is_column[:, None]).reshape(*self.cells.shape, 1)
        self.pooled_shape = (shape[0], len(rows), len(columns), shape[3])

    @staticmethod
    def _along(edges: Array, extent: int, overlapping: bool) -> tuple[Array, Array]:
        require(
            edges.ndim == 1 and edges.size > 1 and (np.diff(edges) > 0).all(),
            f"a pooling sequence must be an increasing vector, got {edges.tolist()}",
        )
        require(edges[0] >= 0 and edges[-2] < extent, f"a window lies outside the {extent} cells")
        first, end = edges[:-1, None], np.minimum(edges[1:, None] + overlapping, extent)
        cells = first + np.arange((end - first).max())
        return np.minimum(cells, end - 1), cells < end

    def gather(self, x: Array) -> Array:
        """`[batch, rows, columns, cells, channels]`."""
        flat = x.reshape(x.shape[0], x.shape[1] * x.shape[2], x.shape[3])
        patches: Array = flat.take(self.cells, axis=1)
        return patches

    def spread(self, shares: Array, shape: Shape) -> Array:
        """The transpose of `gather`."""
        totals = np.zeros((shape[0], shape[1] * shape[2], shape[3]), shares.dtype)
        np.add.at(totals.swapaxes(0, 1), self.cells, np.moveaxis(shares, 0, 3))
        return totals.reshape(shape)

    def checked(self, gradient: Array) -> Array:
        require(
            gradient.shape == self.pooled_shape,
            f"out_backprop must have shape {list(self.pooled_shape)}, got {list(gradient.shape)}",
        )
        return gradient[:, :, :, None]


@host_op("FractionalMaxPool", "FractionalAvgPool", stateful=True)
def fractional_pool(
    x: Array,
    *,
    node: NodeContext,
    pooling_ratio: Sequence[float],
    pseudo_random: bool,
    overlapping: bool,
    deterministic: bool,
    seed: int,
    seed2: int,
) -> tuple[Array, Array, Array]:
    require_rank(x, 4, "value")
    require(
        len(pooling_ratio) == 4
        and all(1 <= ratio <= extent for ratio, extent in zip(pooling_ratio, x.shape, strict=True)),
        f"pooling_ratio must lie between 1 and the shape {list(x.shape)}, got {pooling_ratio}",
    )
    require_supported(pooling_ratio[0] == pooling_ratio[3] == 1, "pooling the batch or channels")
    require(deterministic or seed == seed2 == 0, "the seeds must be 0 unless deterministic is set")
    rows, columns = (int(np.float32(x.shape[i]) / np.float32(pooling_ratio[i])) for i in (1, 2))
    if deterministic:  # Every run starts the stream afresh.
        stream = Stream.unpack(p.constant(np.array([0, seed2, seed], np.int64).view(np.uint64)))
    else:
        stream = streams.reserve_on_host(node, seed, seed2, rows + columns)
    row_edges = _draw_edges(stream, x.shape[1], rows, pseudo_random)
    stream = stream.skip(_blocks_needed(rows, pseudo_random))
    column_edges = _draw_edges(stream, x.shape[2], columns, pseudo_random)

    windows = _Windows(x.shape, row_edges, column_edges, overlapping)
    if node.type == "FractionalMaxPool":
        pooled = windows.gather(x).max(axis=3)
    else:
        pooled = windows.gather(x).mean(axis=3, where=windows.is_cell).astype(x.dtype)
    return pooled, row_edges, column_edges


@host_op("FractionalMaxPoolGrad")
def fractional_max_pool_grad(
    x: Array, y: Array, gradient: Array, rows: Array, columns: Array, *, overlapping: bool
) -> Array:
    require_rank(x, 4, "orig_input")
    windows = _Windows(x.shape, rows, columns, overlapping)
    patches = windows.gather(x)
    require(np.array_equal(patches.max(axis=3), y), "orig_output is not the pooled orig_input")
    wins = patches.argmax(axis=3, keepdims=True) == np.arange(windows.cells.shape[2])[:, None]
    return windows.spread(np.where(wins, windows.checked(gradient), 0), x.shape)


@host_op("FractionalAvgPoolGrad")
def fractional_avg_pool_grad(
    sizes: Array, gradient: Array, rows: Array, columns: Array, *, overlapping: bool
) -> Array:
    require(sizes.shape == (4,) and sizes.min() >= 0, "the input's shape must be 4 sizes")
    shape = tuple(sizes.tolist())
    windows = _Windows(shape, rows, columns, overlapping)
    shares = windows.checked(gradient) / windows.is_cell.sum(axis=2, keepdims=True)
    return windows.spread(np.where(windows.is_cell, shares, 0), shape).astype(gradient.dtype)
