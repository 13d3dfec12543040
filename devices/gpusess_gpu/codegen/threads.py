"""Decides how the outputs and terms of a nest are dealt out to blocks and threads."""

from __future__ import annotations

import math
from typing import NamedTuple

from gpusess_gpu.codegen.expressions import widened
from gpusess_gpu.codegen.nests import Fold, Nest
from gpusess_gpu.codegen.packs import PACK, PACK_BYTES, can_pack, last_step, lies_along

THREADS = 256  # In every block, so that any two nests can share a launch.
WARP = 32
FULL_DEVICE = 512  # About as many blocks as keep a large GPU busy.
SHORT_EXPRESSION = 32  # Steps, up to which repeating an expression is worth the code.

_TERMS_PER_THREAD = 4  # With fewer, joining the lanes costs more than their work.
_MOST_TERMS_PER_THREAD = 16  # More lanes than that needs put more loads in flight.
_SHORT_FOLD = 9  # One thread takes up to this many terms in one go: a 3 by 3 window.
_SECTOR = 8  # The float32 elements that one memory transaction brings.
_FEWEST_PACKED_BLOCKS = 64  # A smaller nest is quicker with a thread for each element.


class Deal(NamedTuple):
    """The parameters of `map`, or with `lanes` of `fold`, in loops.cuh."""

    width: int
    batch: int
    lanes: int = 1
    along_terms: bool = False


def _power_of_two_above(number: float) -> int:
    return 1 << (max(math.ceil(number), 1) - 1).bit_length()


def _reads_along_terms(nest: Nest, fold: Fold) -> bool:
    """Whether neighbouring threads should take neighbouring terms, and not outputs."""
    layouts = [load.layout for load in fold.expression.loads]
    varying = [layout for layout in layouts if last_step(layout, nest.output_axes)] or layouts
    terms = nest.term_axes
    return all(lies_along(x, terms, nest.output_axes) for x in varying if last_step(x, terms))


def _widest(nest: Nest) -> int:
    """The width of the packs that the nest's layouts allow."""
    fold = nest.anchor
    accesses = [nest.store, *nest.expression.loads]
    if any(len(x.steps) > SHORT_EXPRESSION for x in nest.expressions):
        return 1
    if not isinstance(fold, Fold):
        return PACK if fold is None and can_pack(accesses, nest.output_axes) else 1
    if PACK * widened(fold.dtype).itemsize > PACK_BYTES:
        return 1
    if _reads_along_terms(nest, fold):
        return PACK if can_pack(fold.expression.loads, nest.term_axes, fold.guards) else 1
    terms = fold.expression.loads
    fits = all(can_pack(x, nest.output_axes, fold.guards) for x in (terms, [*terms, *accesses]))
    return PACK if fits else 1


def deal(nest: Nest, share: int) -> Deal:
    """How a block works through `share` outputs."""
    fold, width = nest.anchor, _widest(nest)
    along_terms = isinstance(fold, Fold) and _reads_along_terms(nest, fold)
    is_short = nest.count <= _SHORT_FOLD
    keeps_threads_busy = share * (1 if is_short else nest.count // _TERMS_PER_THREAD)
    if not along_terms and (share % PACK or keeps_threads_busy < PACK * THREADS):
        width = 1
    if not isinstance(fold, Fold):
        is_light = fold is None and len(nest.expression.steps) <= SHORT_EXPRESSION
        batch = min(PACK if width == 1 else 2, max(share // (width * THREADS), 1))
        return Deal(width, batch if is_light else 1)

    slots, packs = (share, nest.count // width) if along_terms else (share // width, nest.count)
    lanes = THREADS // _power_of_two_above(min(slots, THREADS))
    if along_terms:
        lanes = max(lanes, WARP // width)
    lanes = 1 if is_short else min(lanes, _power_of_two_above(nest.count / _TERMS_PER_THREAD))
    steps = len(fold.expression.steps)
    batch = packs if is_short else min(_power_of_two_above(packs / lanes), 8 if steps <= 4 else 4)
    return Deal(width, batch if steps <= SHORT_EXPRESSION else 1, lanes, along_terms)


def natural_share(nest: Nest) -> int:
    """The outputs for each block, if nothing else has a say."""
    fold, width = nest.anchor, _widest(nest)
    if not isinstance(fold, Fold):
        if nest.size >= 4 * PACK * FULL_DEVICE * THREADS and fold is None:
            return THREADS * (PACK if width == 1 else 2 * width)
        return THREADS * (width if nest.size >= _FEWEST_PACKED_BLOCKS * PACK * THREADS else 1)
    share = min(_power_of_two_above(nest.size / FULL_DEVICE), width * THREADS)
    if _reads_along_terms(nest, fold):
        share = min(share, _power_of_two_above(THREADS * _MOST_TERMS_PER_THREAD / nest.count))
    else:
        share = max(share, _SECTOR)
    width, _, lanes, along_terms = deal(nest, share)
    return THREADS // lanes * (1 if along_terms else width)
