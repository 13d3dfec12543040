"""Decides how the outputs and terms of a nest are dealt out to blocks and threads."""

from __future__ import annotations

import math

from gpusess.primitives.layout import Layout
from gpusess_gpu.codegen.expressions import widened
from gpusess_gpu.codegen.nests import Axes, Fold, Nest

THREADS = 256  # In every block, so that any two nests can share a launch.
WARP = 32
FULL_DEVICE = 512  # About as many blocks as keep a large GPU busy.

_TILES = (64, 32, 16)
_FEWEST_TILED_PRODUCTS = 1 << 18
_TERMS_PER_THREAD = 4  # With fewer, joining the lanes costs more than their work.
_MOST_TERMS_PER_THREAD = 16  # More lanes than that needs put more loads in flight.
_SHORT_FOLD = 9  # One thread takes up to this many terms in one go: a 3 by 3 window.
_SHORT_EXPRESSION = 32  # Steps, up to which repeating an expression is worth the code.
_SECTOR = 8  # The float32 elements that one memory transaction brings.


def _power_of_two_above(number: float) -> int:
    return 1 << (max(math.ceil(number), 1) - 1).bit_length()


def tile_size(nest: Nest) -> int | None:
    """The side of the tiles, if the nest is a matrix product that gains from them."""
    product = nest.product
    if product is None or nest.size * nest.count < _FEWEST_TILED_PRODUCTS:
        return None
    assert isinstance(nest.anchor, Fold)
    narrowest = min(nest.extent(product.rows), nest.extent(product.columns))
    if widened(nest.anchor.dtype).name != "float32" or min(narrowest, nest.count) < _SECTOR:
        return None
    fitting = (
        size for size in _TILES if size <= narrowest and tile_count(nest, size) >= FULL_DEVICE // 4
    )
    return next(fitting, _TILES[-1])


def outputs_at_a_time(nest: Nest, tile: int) -> int:
    """How many of a tile's outputs a thread finishes together."""
    return min(4, tile * tile // THREADS) if len(nest.expression.steps) <= _SHORT_EXPRESSION else 1


def tile_count(nest: Nest, size: int) -> int:
    assert nest.product
    batch, rows, columns, _ = map(nest.extent, nest.product)
    return batch * math.ceil(rows / size) * math.ceil(columns / size)


def _last_step(layout: Layout, axes: Axes) -> int:
    """The distance in memory between neighbouring indices of some axes."""
    return next((abs(layout.strides[i]) for i in reversed(axes) if layout.shape[i] > 1), 0)


def lies_along(layout: Layout, axes: Axes, others: Axes) -> bool:
    """Whether neighbours along `axes` are closer in memory than those along `others`."""
    return 0 < _last_step(layout, axes) < (_last_step(layout, others) or 2)


def reads_along_terms(nest: Nest) -> bool:
    """Whether neighbouring threads should take neighbouring terms, and not outputs."""
    assert isinstance(nest.anchor, Fold)
    rank = len(nest.shape)
    outputs, terms = tuple(range(rank)), tuple(range(rank, rank + len(nest.anchor.shape)))
    layouts = [load.layout for load in nest.anchor.expression.loads]
    varying = [layout for layout in layouts if _last_step(layout, outputs)] or layouts
    return all(lies_along(x, terms, outputs) for x in varying if _last_step(x, terms))


def lanes(nest: Nest, share: int) -> int:
    """The threads that work on one output, if a block has `share` outputs."""
    if nest.count <= _SHORT_FOLD:
        return 1
    wanted = THREADS // _power_of_two_above(min(share, THREADS))
    if reads_along_terms(nest):
        wanted = max(wanted, WARP)
    return min(wanted, _power_of_two_above(nest.count / _TERMS_PER_THREAD))


def terms_at_a_time(nest: Nest, lanes: int) -> int:
    assert isinstance(nest.anchor, Fold)
    steps = len(nest.anchor.expression.steps)
    if steps > _SHORT_EXPRESSION:
        return 1
    if nest.count <= _SHORT_FOLD:
        return nest.count
    return min(_power_of_two_above(nest.count / lanes), 8 if steps <= 4 else 4)


def batch_per_thread(nest: Nest) -> int:
    """The outputs that a thread of a nest without a fold computes at a time."""
    is_streaming = (
        nest.size >= 4 * FULL_DEVICE * THREADS and len(nest.expression.steps) <= _SHORT_EXPRESSION
    )
    return 4 if is_streaming and nest.anchor is None else 1


def natural_share(nest: Nest) -> int:
    """The outputs for each block, if nothing else has a say."""
    if not isinstance(nest.anchor, Fold):
        return THREADS * batch_per_thread(nest)
    share = _power_of_two_above(nest.size / FULL_DEVICE)
    if reads_along_terms(nest):
        share = min(share, _power_of_two_above(THREADS * _MOST_TERMS_PER_THREAD / nest.count))
    else:
        share = max(share, _SECTOR)
    return THREADS // lanes(nest, share)
