"""Philox4x32-10 (Salmon et al., 2011): a keyed function from a 128-bit counter to 128 random bits.

Any block of a stream can be computed without those before it, so drawing is elementwise work that
fuses with whatever uses the numbers. Every 32-bit word is held in a uint64, where the products fit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpusess import primitives as p
from gpusess.primitives import Operand, Value

type Block = tuple[Value, Value, Value, Value]

_ROUNDS = 10
_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_WORD_MASK = 0xFFFFFFFF


def _high_word(x: Value) -> Value:
    return p.right_shift(x, 32)


def join_words(low: Value, high: Value) -> Value:
    return low | p.left_shift(high, 32)


class Stream(NamedTuple):
    """A position in a stream: the halves of the counter and the key, each a uint64 scalar."""

    low: Value
    high: Value
    key: Value

    @classmethod
    def unpack(cls, state: Value) -> Stream:
        return cls(*(p.index(state, field) for field in range(3)))

    def pack(self) -> Value:
        return p.stack(self)

    def skip(self, blocks: Operand) -> Stream:
        low = self.low + blocks
        return Stream(low, self.high + p.cast(low < self.low, np.uint64), self.key)

    def blocks_at(self, offsets: Operand) -> Block:
        """The four words of the block that lies each offset ahead."""
        low, high, key = self.skip(offsets)
        a, b, c, d = low & _WORD_MASK, _high_word(low), high & _WORD_MASK, _high_word(high)
        # `b`, `d` and the keys carry stray high bits, which the masks on `a` and `c` drop.
        for step in range(_ROUNDS):
            first, second = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
            a = (_high_word(second) ^ b ^ (key + step * _KEY_STEPS[0])) & _WORD_MASK
            c = (_high_word(first) ^ d ^ (_high_word(key) + step * _KEY_STEPS[1])) & _WORD_MASK
            b, d = second, first
        return a, b & _WORD_MASK, c, d & _WORD_MASK
