"""Chooses how a matrix product or a convolution is cut into tiles."""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

from gpusess_gpu.codegen.expressions import widened
from gpusess_gpu.codegen.nests import Fold, Nest
from gpusess_gpu.codegen.threads import THREADS

_FEWEST_TILED_PRODUCTS = 1 << 19
NARROWEST = 8
_MULTIPROCESSORS = 132
_MOST_BRIEF_PRODUCTS = 1 << 16  # Of a block. They take about as long as a launch.


class Tile(NamedTuple):
    """The first parameters of `tile` in tiles.cuh."""

    rows: int
    columns: int
    depth: int
    down: int
    across: int

    @property
    def teams(self) -> int:
        return THREADS * 16 * self.down * self.across // (self.rows * self.columns)

    @property
    def shared_bytes(self) -> int:
        panels = 2 * self.depth * (self.rows + self.columns + 8)
        return 4 * max(panels, self.teams * self.rows // self.down * (self.columns + 4))

    def blocks(self, batch: int, rows: int, columns: int) -> int:
        return batch * math.ceil(rows / self.rows) * math.ceil(columns / self.columns)


TILES = (
    Tile(128, 128, 8, 2, 2),
    Tile(128, 64, 16, 2, 1),
    Tile(128, 32, 16, 1, 1),
    Tile(64, 64, 32, 1, 1),
    Tile(32, 32, 64, 1, 1),
    Tile(32, 32, 32, 1, 1),
    Tile(16, 16, 64, 1, 1),
)


def _nanoseconds(tile: Tile, batch: int, rows: int, columns: int, terms: int) -> float:
    """Fitted to 793 timings on an H100, to 9%. A multiprocessor's blocks do their arithmetic in
    turn, but wait for memory two at a time."""
    turns, area = math.ceil(terms / tile.depth), tile.rows * tile.columns
    per_term = 0.0052 * area + 0.053 * (tile.rows + tile.columns)
    per_block = turns * tile.depth * per_term + 0.097 * area + 300
    blocks = math.ceil(tile.blocks(batch, rows, columns) / _MULTIPROCESSORS)
    return blocks * per_block + math.ceil(blocks / 2) * 38 * turns


@functools.lru_cache(maxsize=4096)
def _best(batch: int, rows: int, columns: int, terms: int) -> tuple[float, Tile]:
    return min((_nanoseconds(tile, batch, rows, columns, terms), tile) for tile in TILES)


def tile_of(nest: Nest) -> Tile | None:
    """None unless the nest is a matrix product that gains from tiles."""
    product = nest.product
    if product is None or nest.size * nest.count < _FEWEST_TILED_PRODUCTS:
        return None
    assert isinstance(nest.anchor, Fold)
    batch, rows, columns, terms = map(nest.extent, product)
    if widened(nest.anchor.dtype).name != "float32" or min(rows, columns, terms) < NARROWEST:
        return None
    return _best(batch, rows, columns, terms)[1]


def tile_count(nest: Nest, tile: Tile) -> int:
    assert nest.product
    return tile.blocks(*map(nest.extent, nest.product[:3]))


def has_long_blocks(nest: Nest) -> bool:
    tile = tile_of(nest)
    return tile is not None and tile.rows * tile.columns * nest.count > _MOST_BRIEF_PRODUCTS


def parts_of(nest: Nest) -> int:
    """Into how many parts to cut the terms of a tiled product, so that it fills the device."""
    assert nest.product and isinstance(nest.anchor, Fold)
    batch, rows, columns, terms = map(nest.extent, nest.product)
    longest = max(nest.anchor.shape)

    def nanoseconds(parts: int) -> float:
        joining = 1500 + 0.0007 * (parts + 1) * nest.size if parts > 1 else 0
        return _best(batch * parts, rows, columns, terms // parts)[0] + joining

    return min((n for n in range(1, 65) if n == 1 or longest % (16 * n) == 0), key=nanoseconds)
