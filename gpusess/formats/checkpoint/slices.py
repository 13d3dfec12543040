"""Rectangular parts of a tensor, in which partitioned variables are saved."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import Self

from gpusess.errors import InvalidArgumentError
from gpusess.formats.schema import Message, message_class

_WHOLE_AXIS = (0, -1)
_EXTENT = r"(?:-|\d{1,18},\d{1,18})"
_SPEC = re.compile(rf"((?:\d{{1,18}} +)+)({_EXTENT}(?::{_EXTENT})*)")


@dataclass(frozen=True)
class Slice:
    """A start and a length for each axis of a tensor of `full_shape`; -1 is the whole length."""

    full_shape: tuple[int, ...]
    extents: tuple[tuple[int, int], ...]

    def __post_init__(self) -> None:
        if len(self.extents) != len(self.full_shape) or not all(
            0 <= axis.start <= axis.stop <= size
            for axis, size in zip(self.ranges, self.full_shape, strict=True)
        ):
            raise ValueError(f"the slice {self.extents} is not within {list(self.full_shape)}")

    @classmethod
    def whole(cls, shape: tuple[int, ...]) -> Self:
        return cls(shape, (_WHOLE_AXIS,) * len(shape))

    @classmethod
    def parse(cls, spec: str) -> Self:
        """From the text that ops are given: "4 5 0,2:-" is the first two rows of a 4 by 5."""
        try:
            if not (match := _SPEC.fullmatch(spec)):
                raise ValueError("expected the full shape and then the extents, as in '4 5 0,2:-'")
            pairs = [("0,-1" if x == "-" else x).split(",") for x in match[2].split(":")]
            return cls(tuple(map(int, match[1].split())), tuple((int(a), int(b)) for a, b in pairs))
        except ValueError as error:
            raise InvalidArgumentError.of(f"Bad slice {spec!r}: {error}") from None

    @classmethod
    def from_proto(cls, shape: tuple[int, ...], proto: Message) -> Self:
        extents = [(x.start, x.length if x.HasField("length") else -1) for x in proto.extent]
        return cls(shape, tuple(extents))

    def to_proto(self) -> Message:
        extents = [{} if n == -1 else {"start": start, "length": n} for start, n in self.extents]
        return message_class("TensorSliceProto")(extent=extents)

    @property
    def ranges(self) -> tuple[range, ...]:
        return tuple(
            range(start, size if length == -1 else start + length)
            for (start, length), size in zip(self.extents, self.full_shape, strict=True)
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.ranges))

    def overlap(self, other: Slice) -> Slice:
        extents = []
        for mine, theirs in zip(self.ranges, other.ranges, strict=True):
            start = max(mine.start, theirs.start)
            extents.append((start, max(min(mine.stop, theirs.stop) - start, 0)))
        return Slice(self.full_shape, tuple(extents))

    def within(self, outer: Slice) -> tuple[slice, ...]:
        """Where this lies in an array that holds `outer`."""
        return tuple(
            slice(inner.start - around.start, inner.stop - around.start)
            for inner, around in zip(self.ranges, outer.ranges, strict=True)
        )

    def key(self, name: bytes) -> bytes:
        """The table key of this slice of a tensor, in an encoding that keeps numeric order."""
        escaped = re.sub(rb"[\x00\xff]", lambda x: x[0] + bytes([x[0][0] ^ 0xFF]), name)
        rank = bytes([1, len(self.extents)]) if self.extents else b"\0"
        numbers = [_ordered(number) for extent in self.extents for number in extent]
        return b"".join([b"\0", escaped, b"\0\1", rank, *numbers])


def _ordered(number: int) -> bytes:
    """Big-endian two's complement, with as many leading bits flipped as it has bytes."""
    size = max(number, ~number).bit_length() // 7 + 1
    flipped = ((1 << size) - 1) << 7 * size
    return (number % (1 << 8 * size) ^ flipped).to_bytes(size, "big")
