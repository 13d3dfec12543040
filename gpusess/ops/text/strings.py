"""Cutting and joining strings."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gpusess import primitives as p
from gpusess.errors import InvalidArgumentError, OutOfRangeError
from gpusess.ops.arguments import require, require_rank, require_supported
from gpusess.ops.registry import host_op
from gpusess.ops.text.arrays import (
    as_sparse,
    between_splits,
    each,
    elements,
    flattened,
    row_splits,
    scalar,
)
from gpusess.primitives import Array

# A character is any byte and the continuation bytes after it, so malformed UTF-8 is no error.
_CHARACTER = re.compile(rb".[\x80-\xbf]*", re.DOTALL)
_BYTES = [bytes([byte]) for byte in range(256)]


def _units(unit: str) -> Callable[[bytes], Sequence[Any]]:
    require(unit in ("BYTE", "UTF8_CHAR"), f"unit must be BYTE or UTF8_CHAR, got {unit!r}")
    return bytes if unit == "BYTE" else _CHARACTER.findall


@host_op("StringLength")
def length(strings: Array, *, unit: str) -> Array:
    split = _units(unit)
    return each(lambda text: len(split(text)), strings, np.int32)


@host_op("StringStrip")
def strip(strings: Array) -> Array:
    return each(bytes.strip, strings)


def _change_case(strings: Array, method: str, encoding: str) -> Array:
    require(encoding in ("", "utf-8"), f"encoding must be '' or 'utf-8', got {encoding!r}")
    if not encoding:
        return each(getattr(bytes, method), strings)
    change = getattr(str, method)
    return each(lambda text: change(text.decode(errors="replace")).encode(), strings)


@host_op("StringLower")
def lower(strings: Array, *, encoding: str) -> Array:
    return _change_case(strings, "lower", encoding)


@host_op("StringUpper")
def upper(strings: Array, *, encoding: str) -> Array:
    return _change_case(strings, "upper", encoding)


@host_op("Substr")
def substring(strings: Array, starts: Array, lengths: Array, *, unit: str) -> Array:
    require(starts.shape == lengths.shape, "pos and len must have the same shape")
    shape, split = p.broadcast_shapes(strings.shape, starts.shape), _units(unit)
    require_supported(
        len(shape) <= 2 or starts.shape in ((), strings.shape), "broadcasting over rank 2"
    )

    def cut(text: bytes, start: int, count: int) -> bytes:
        units = split(text)
        if abs(start) > len(units):
            raise InvalidArgumentError.of(f"pos {start} is out of range for the string {text!r}")
        rest = units[start:]
        if isinstance(rest, bytes):
            return rest if count < 0 else rest[:count]
        return b"".join(rest[: max(count, 0)])

    columns = (elements(np.broadcast_to(x, shape)) for x in (strings, starts, lengths))
    return np.array(list(map(cut, *columns)), object).reshape(shape)


@host_op("StringSplit")
def split_at_any(strings: Array, delimiter: Array, *, skip_empty: bool) -> tuple[Array, ...]:
    """Each byte of the delimiter is one."""
    require_rank(strings, 1, "input")
    delimiters, texts = scalar(delimiter, "delimiter"), strings.tolist()
    if not delimiters:
        return as_sparse([[_BYTES[byte] for byte in text] for text in texts], object)
    first = delimiters[:1]
    if len(delimiters) > 1:
        all_to_first = bytes.maketrans(delimiters, first * len(delimiters))
        texts = [text.translate(all_to_first) for text in texts]
    rows: list[list[bytes]] = [text.split(first) if text else [] for text in texts]
    return as_sparse([list(filter(None, row)) for row in rows] if skip_empty else rows, object)


@host_op("StringSplitV2")
def split(strings: Array, sep: Array, *, maxsplit: int) -> tuple[Array, ...]:
    require_rank(strings, 1, "input")
    separator = scalar(sep, "sep") or None
    rows = [text.split(separator, maxsplit or -1) for text in strings.tolist()]
    if separator is None and maxsplit > 0:  # What follows the last split is kept, even if empty.
        rows = [[*row, b""] if len(row) == maxsplit else row for row in rows]
    return as_sparse(rows, object)


@host_op("StringJoin")
def join(inputs: list[Array], *, separator: bytes) -> Array:
    shapes = {x.shape for x in inputs if x.ndim}
    require(len(shapes) <= 1, f"the inputs' shapes differ: {sorted(map(list, shapes))}")
    shape = shapes.pop() if shapes else ()
    columns = [elements(x) if x.ndim else [x.item()] * math.prod(shape) for x in inputs]
    rows = zip(*columns, strict=True) if inputs else [()]
    return np.array(list(map(separator.join, rows)), object).reshape(shape)


@host_op("ReduceJoin")
def reduce_join(strings: Array, indices: Array, *, keep_dims: bool, separator: bytes) -> Array:
    if not all(-strings.ndim <= axis < strings.ndim for axis in elements(indices)):
        raise OutOfRangeError.of(f"Invalid reduction dimension for rank {strings.ndim}: {indices}")
    axes = [axis % strings.ndim for axis in elements(indices)]
    require(len(set(axes)) == len(axes), f"the axes {axes} repeat")
    kept = [axis for axis in range(strings.ndim) if axis not in axes]
    shape = [strings.shape[axis] for axis in kept]
    # The axis that is named first is joined first, so it is the innermost.
    grouped = strings.transpose(kept + axes[::-1]).reshape(
        math.prod(shape), math.prod(strings.shape[axis] for axis in axes)
    )
    if keep_dims:
        shape = [1 if axis in axes else size for axis, size in enumerate(strings.shape)]
    return np.array(list(map(separator.join, grouped.tolist())), object).reshape(shape)


@host_op("UnsortedSegmentJoin")
def segment_join(strings: Array, ids: Array, num_segments: Array, *, separator: bytes) -> Array:
    count = scalar(num_segments, "num_segments")
    require(count >= 0, f"num_segments must not be negative, got {count}")
    require(ids.ndim and strings.shape[: ids.ndim] == ids.shape, "segment_ids must match the input")
    require(np.all((ids >= 0) & (ids < count)), f"segment_ids must be in [0, {count})")
    trailing = strings.shape[ids.ndim :]
    width = math.prod(trailing)
    cells: list[list[bytes]] = [[] for _ in range(count * width)]
    targets = ids.astype(np.int64).reshape(-1, 1) * width + np.arange(width)
    for target, text in zip(elements(targets), elements(strings), strict=True):
        cells[target].append(text)
    return np.array(list(map(separator.join, cells)), object).reshape(count, *trailing)


@host_op("StringNGrams")
def ngrams(
    data: Array,
    splits: Array,
    *,
    separator: bytes,
    ngram_widths: list[int],
    left_pad: bytes,
    right_pad: bytes,
    pad_width: int,
    preserve_short_sequences: bool,
) -> tuple[Array, Array]:
    require(min(ngram_widths, default=1) > 0, "ngram_widths must be positive")
    if not splits.size:
        return data, splits

    def padded(tokens: list[bytes], count: int) -> list[bytes]:
        return [left_pad] * count + tokens + [right_pad] * count

    def of_row(tokens: list[bytes]) -> list[bytes]:
        found: list[bytes] = []
        for width in ngram_widths:
            row = padded(tokens, width - 1 if pad_width < 0 else min(pad_width, width - 1))
            if width <= len(row):
                found += map(separator.join, zip(*(row[i:] for i in range(width)), strict=False))
        if preserve_short_sequences and tokens and not found:
            require(pad_width >= 0, "pad_width must not be negative to preserve a short sequence")
            return [separator.join(padded(tokens, pad_width))]
        return found

    rows = [of_row(row) if data.size else [] for row in between_splits(data, splits)]
    return flattened(rows, object), row_splits(rows, splits.dtype)
