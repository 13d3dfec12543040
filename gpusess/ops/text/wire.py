"""Reads a large batch of Examples from their bytes, a field of all of them at a time.

Through protobuf, each feature of each example costs several Python objects. This reader knows only
the encoding that protobuf's writers give. It raises `Unusual` for all else, errors included, and
the caller then goes through protobuf.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gpusess.ops.sparse.coordinates import places_in_runs
from gpusess.primitives import Array, Dtype

# The tags of the length-delimited fields 1, 2 and 3.
_FIRST, _SECOND, _THIRD = 0x0A, 0x12, 0x1A
_LIST_TAGS = {np.dtype(object): _FIRST, np.dtype("f4"): _SECOND, np.dtype("i8"): _THIRD}

_LONGEST_LENGTH = 4  # Bytes of a varint that is a length,
_LONGEST_VARINT = 10  # and of any.
_MOST_REPEATS = 4096  # Each repeat of a field is a step in Python.


class Unusual(Exception):
    """The batch has to be read by protobuf."""


def expect(condition: object) -> None:
    if not condition:
        raise Unusual


def expect_all(conditions: Array) -> None:
    expect(np.count_nonzero(conditions) == conditions.size)


class _Spans(NamedTuple):
    """Stretches of the batch's bytes, each with the number of its example."""

    examples: Array
    starts: Array
    ends: Array

    def only(self, chosen: Array) -> _Spans:
        return _Spans(*(part.take(chosen) for part in self))

    def not_empty(self) -> _Spans:
        (chosen,) = (self.starts < self.ends).nonzero()
        return self if chosen.size == self.starts.size else self.only(chosen)


class Column(NamedTuple):
    """One feature of all examples."""

    values: Array
    lengths: Array
    present: Array  # The numbers of the examples that have the feature, if only as an empty list.


class Batch:
    def __init__(self, serialized: list[bytes]) -> None:
        self.count = len(serialized)
        # The zeros let a field's header be read before it is known to fit.
        self._text = b"".join([*serialized, bytes(2 + _LONGEST_LENGTH)])
        self._bytes = np.frombuffer(self._text, np.uint8)
        sizes = np.fromiter(map(len, serialized), np.intp, self.count)
        ends = sizes.cumsum()
        examples = _Spans(np.arange(self.count), ends - sizes, ends)
        entries = self._repeated(self._sole(examples.not_empty(), _FIRST))
        self._keys = self._leading(entries, _FIRST)
        self._key_sizes = self._keys.ends - self._keys.starts
        self._features = self._sole(entries._replace(starts=self._keys.ends), _SECOND)

    def _leading(self, messages: _Spans, tag: int) -> _Spans:
        """The contents of each message's first field."""
        expect_all(self._bytes.take(messages.starts) == tag)
        starts = messages.starts + 2
        sizes = self._bytes[1:].take(messages.starts).astype(np.intp)
        (longer,) = (sizes >= 0x80).nonzero()
        for place in range(1, _LONGEST_LENGTH):
            if longer.size:
                digits = self._bytes.take(starts[longer]).astype(np.intp)
                sizes[longer] += (digits - 1) << 7 * place  # Less the mark on the last digit.
                starts[longer] += 1
                longer = longer[digits >= 0x80]
        expect(not longer.size)
        ends = starts + sizes
        expect_all(ends <= messages.ends)
        return _Spans(messages.examples, starts, ends)

    def _sole(self, messages: _Spans, tag: int) -> _Spans:
        contents = self._leading(messages, tag)
        expect_all(contents.ends == messages.ends)
        return contents

    def _repeated(self, messages: _Spans) -> _Spans:
        """All of field 1 in each message: first the first of each, then the second, and so on."""
        rounds = [messages.only(np.arange(0))]
        while (messages := messages.not_empty()).starts.size:
            expect(len(rounds) <= _MOST_REPEATS)
            rounds.append(self._leading(messages, _FIRST))
            messages = _Spans(messages.examples, rounds[-1].ends, messages.ends)
        return _Spans(*map(np.concatenate, zip(*rounds, strict=True)))

    def _at_every_byte(self, dtype: str) -> Array:
        count = max(self._bytes.size - np.dtype(dtype).itemsize + 1, 0)
        return np.ndarray(count, dtype, self._text, strides=1)

    def _named(self, key: bytes) -> _Spans:
        """The features with that key, by example. Of two in one example, the last counts."""
        expect(key and not key.endswith(b"\0"))
        (entries,) = (self._key_sizes == len(key)).nonzero()
        entries = entries[self._at_every_byte(f"S{len(key)}")[self._keys.starts[entries]] == key]
        chosen = np.full(self.count, -1)
        chosen[self._keys.examples[entries]] = entries
        return self._features.only(chosen[chosen >= 0])

    def column(self, key: str, dtype: Dtype) -> Column:
        expect(dtype in _LIST_TAGS)
        lists = self._sole(self._named(key.encode()).not_empty(), _LIST_TAGS[dtype])
        if dtype.hasobject:
            strings = self._repeated(lists)
            _, starts, ends = strings.only(strings.examples.argsort(kind="stable"))
            pieces = map(self._text.__getitem__, map(slice, starts.tolist(), ends.tolist()))
            lengths = np.bincount(strings.examples, minlength=self.count)
            return Column(np.fromiter(pieces, object, starts.size), lengths, lists.examples)
        packed = self._sole(lists.not_empty(), _FIRST).not_empty()
        lengths = np.zeros(self.count, np.int64)
        read = self._floats if dtype.kind == "f" else self._integers
        values, lengths[packed.examples] = read(packed.starts, packed.ends - packed.starts)
        return Column(values, lengths, lists.examples)

    def _floats(self, starts: Array, sizes: Array) -> tuple[Array, Array]:
        expect(not np.count_nonzero(sizes & 3))
        counts = sizes >> 2
        return self._at_every_byte("<f4")[_positions(starts, counts, 4)], counts

    def _integers(self, starts: Array, sizes: Array) -> tuple[Array, Array]:
        digits = self._bytes.take(_positions(starts, sizes, 1))
        (lasts,) = (digits < 0x80).nonzero()
        if lasts.size == digits.size:
            return digits.astype(np.int64), sizes
        ends = sizes.cumsum()
        expect_all(digits.take(ends - 1) < 0x80)
        widths = np.diff(lasts, prepend=-1)
        expect_all(widths <= _LONGEST_VARINT)
        shifted = (digits & 0x7F).astype(np.int64) << 7 * places_in_runs(widths)
        counts = np.diff(lasts.searchsorted(ends), prepend=0)
        return np.bitwise_or.reduceat(shifted, lasts - widths + 1), counts


def _positions(starts: Array, counts: Array, step: int) -> Array:
    """From each start, its count of positions, which is at least 1."""
    if not np.count_nonzero(counts > 1):
        return starts
    positions: Array = starts.repeat(counts) + step * places_in_runs(counts)
    return positions
