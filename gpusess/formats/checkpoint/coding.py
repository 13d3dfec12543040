"""The checksums of checkpoint files, and the error for a file that fails them."""

from __future__ import annotations

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

import cramjam
import google_crc32c
from google.protobuf.message import DecodeError

from gpusess.errors import DataLossError, InvalidArgumentError

_FAULTS = (ValueError, DecodeError, InvalidArgumentError, struct.error, cramjam.DecompressionError)


@contextlib.contextmanager
def decoding(path: str) -> Iterator[None]:
    """Report whatever goes wrong with the bytes as damage to the file."""
    try:
        yield
    except _FAULTS as error:
        raise DataLossError.of(f"The checkpoint file {path!r} is damaged: {error}") from None


def extend_crc(crc: int, data: Any) -> int:
    """`data` is bytes or a contiguous array."""
    return int(google_crc32c.extend(crc, data))


def masked(crc: int) -> int:
    """A CRC as it is stored: scrambled, since the CRC of data that holds its own CRC is weak."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF
