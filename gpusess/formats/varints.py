"""Integers of variable length, and the strings that are packed with them."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np
from numpy.typing import NDArray


def varint(number: int) -> bytes:
    encoded = bytearray()
    while number >= 0x80:
        encoded.append(number & 0x7F | 0x80)
        number >>= 7
    encoded.append(number)
    return bytes(encoded)


def read_varints(data: bytes, position: int, count: int) -> tuple[list[int], int]:
    """The numbers, and the position after them."""
    numbers: list[int] = []
    number = shift = 0
    while len(numbers) < count:
        if position >= len(data) or shift > 63:
            raise ValueError("a length is cut short")
        byte = data[position]
        position += 1
        number |= (byte & 0x7F) << shift
        shift += 7
        if byte < 0x80:
            numbers.append(number)
            number = shift = 0
    return numbers, position


def split_packed(data: bytes, lengths: list[int], position: int) -> NDArray[Any]:
    """The strings of these lengths that fill the data from a position on."""
    bounds = list(itertools.accumulate(lengths, initial=position))
    if bounds[-1] != len(data):
        raise ValueError("the lengths of its strings do not match a tensor's size")
    return np.array([data[start:end] for start, end in itertools.pairwise(bounds)], object)
