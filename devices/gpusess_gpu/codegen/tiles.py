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


def _cycles(tile: Tile, batch: int, rows: int, columns: int, terms: int) -> float:
    turns = math.ceil(terms / tile.depth)
    work = (
        (turns * tile.depth + 16)
        * tile.rows
        * tile.columns
        / 128
        * (1 + 1 / (tile.down * tile.across))
    )
    work += turns * tile.depth * (tile.rows + tile.columns) / 8
    blocks = math.ceil(tile.blocks(batch, rows, columns) / _MULTIPROCESSORS)
    return blocks * work + math.ceil(blocks / 2) * 300 * turns


@functools.lru_cache(maxsize=4096)
def _best(batch: int, rows: int, columns: int, terms: int) -> tuple[float, Tile]:
    return min((_cycles(tile, batch, rows, columns, terms), tile) for tile in TILES)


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


def parts_of(nest: Nest) -> int:
    """Into how many parts to cut the terms of a tiled product, so that it fills the device."""
    assert nest.product and isinstance(nest.anchor, Fold)
    batch, rows, columns, terms = map(nest.extent, nest.product)
    longest = max(nest.anchor.shape)

    def cycles(parts: int) -> float:
        joining = 4500 + parts * nest.size / 200 if parts > 1 else 0
        return _best(batch * parts, rows, columns, terms // parts)[0] + joining

    return min((n for n in range(1, 65) if n == 1 or longest % (16 * n) == 0), key=cycles)
