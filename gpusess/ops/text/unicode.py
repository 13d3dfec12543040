"""Strings to and from code points."""

from __future__ import annotations

import codecs
from dataclasses import dataclass

import numpy as np

from gpusess.ops.arguments import require, require_supported
from gpusess.ops.registry import NodeContext, host_op
from gpusess.ops.text.arrays import between_splits, each, elements, flattened, row_splits
from gpusess.primitives import Array, Dtype

_CODECS = ("utf-8", "utf-16-be", "utf-16-le", "utf-32-be", "utf-32-le", "ascii", "iso8859-1")
_CHUNK = 1024  # Bytes decoded at a time, so that many errors do not take quadratic time.


def _codec(encoding: str) -> str:
    try:
        name = codecs.lookup(encoding).name
    except (LookupError, ValueError):
        name = ""
    require_supported(name in _CODECS, f"the encoding {encoding!r}")
    return name


def _is_scalar_value(point: int) -> bool:
    return 0 <= point < 0xD800 or 0xE000 <= point <= 0x10FFFF


@dataclass(frozen=True)
class _Policy:
    """What becomes of malformed input."""

    errors: str
    replacement: int
    replaces_controls: bool = False

    def __post_init__(self) -> None:
        require(self.errors in ("strict", "replace", "ignore"), f"bad errors {self.errors!r}")
        require(_is_scalar_value(self.replacement), "replacement_char is not a character")

    def decode(self, data: bytes, codec: str) -> tuple[list[int], list[int]]:
        """The code points, and the byte at which each starts."""
        points: list[int] = []
        starts: list[int] = []
        position = 0
        while position < len(data):
            chunk, malformed = data[position : position + _CHUNK], 0
            is_last = position + _CHUNK >= len(data)
            try:
                text = codecs.getincrementaldecoder(codec)().decode(chunk, is_last)
            except UnicodeDecodeError as error:
                text, malformed = chunk[: error.start].decode(codec), error.end - error.start
            for char in text:
                is_control = self.replaces_controls and char < " "
                if not is_control or self.replaces():
                    points.append(self.replacement if is_control else ord(char))
                    starts.append(position)
                position += len(char.encode(codec))
            if malformed and self.replaces():
                points.append(self.replacement)
                starts.append(position)
            position += malformed
        return points, starts

    def replaces(self) -> bool:
        require(self.errors != "strict", "Invalid formatting on input string")
        return self.errors == "replace"

    def encode(self, points: list[int], codec: str) -> bytes:
        valid = [
            point if _is_scalar_value(point) else self.replacement
            for point in points
            if _is_scalar_value(point) or self.replaces()
        ]
        return "".join(map(chr, valid)).encode(codec)


@host_op("UnicodeDecode", "UnicodeDecodeWithOffsets")
def decode(
    strings: Array,
    *,
    node: NodeContext,
    input_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
    Tsplits: Dtype,
) -> tuple[Array, ...]:
    policy = _Policy(errors, replacement_char, replace_control_characters)
    codec = _codec(input_encoding)
    decoded = [policy.decode(text, codec) for text in elements(strings)]
    points, starts = [row[0] for row in decoded], [row[1] for row in decoded]
    outputs = row_splits(points, Tsplits), flattened(points, np.int32), flattened(starts, np.int64)
    return outputs[: len(node.output_dtypes)]


@host_op("UnicodeEncode")
def encode(
    points: Array, splits: Array, *, errors: str, output_encoding: str, replacement_char: int
) -> Array:
    policy, codec = _Policy(errors, replacement_char), _codec(output_encoding)
    return np.array([policy.encode(row, codec) for row in between_splits(points, splits)], object)


@host_op("UnicodeTranscode")
def transcode(
    strings: Array,
    *,
    input_encoding: str,
    output_encoding: str,
    errors: str,
    replacement_char: int,
    replace_control_characters: bool,
) -> Array:
    policy = _Policy(errors, replacement_char, replace_control_characters)
    source, target = _codec(input_encoding), _codec(output_encoding)
    return each(lambda text: policy.encode(policy.decode(text, source)[0], target), strings)
