"""LevelDB's sorted table, the container of a V2 index and of a V1 checkpoint.

A file is data blocks, an index block that has a key and a location for each, and a footer that
locates the index block. Each block ends in a compression type and a checksum.
"""

from __future__ import annotations

import bisect
import os
import struct
from collections.abc import Iterable, Iterator
from typing import BinaryIO

import cramjam

from gpusess.formats import disk
from gpusess.formats.checkpoint import coding
from gpusess.formats.varints import read_varints, varint

MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_FOOTER_SIZE = 48
_TRAILER = struct.Struct("<BI")
_UNCOMPRESSED, _SNAPPY = 0, 1
_BEST_SNAPPY_RATIO = 32  # Its longest copy gives 64 bytes for 3.
_BEST_KEY_RATIO = 64  # Writers store every 16th key whole.
_BLOCK_SIZE = 256 << 10


def is_table(path: str) -> bool:
    with disk.errors_naming(path), open(path, "rb") as file:
        file.seek(max(os.path.getsize(path) - len(MAGIC), 0))
        return file.read() == MAGIC


class Table:
    """Reads blocks as they are asked for, and holds no file open in between."""

    def __init__(self, path: str) -> None:
        self.path = path
        with disk.errors_naming(path), open(path, "rb") as file, coding.decoding(path):
            self._size = file.seek(0, os.SEEK_END)
            file.seek(max(self._size - _FOOTER_SIZE, 0))
            footer = file.read()
            if len(footer) < _FOOTER_SIZE or not footer.endswith(MAGIC):
                raise ValueError("it is truncated, or not a checkpoint at all")
            (_, _, offset, size), _ = read_varints(footer, 0, 4)
            index = self._read_block(offset, size)
            self._last_keys = list(index)
            self._locations = [read_varints(x, 0, 2)[0] for x in index.values()]
            if sum(size for _, size in self._locations) > self._size:
                raise ValueError("its blocks overlap")
        self._recent: tuple[int, dict[bytes, bytes]] = (-1, {})

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        for number in range(len(self._locations)):
            yield from self._block(number).items()

    def get(self, key: bytes) -> bytes | None:
        number = bisect.bisect_left(self._last_keys, key)
        return self._block(number).get(key) if number < len(self._locations) else None

    def _block(self, number: int) -> dict[bytes, bytes]:
        recent = self._recent
        if recent[0] != number:
            with disk.errors_naming(self.path), coding.decoding(self.path):
                recent = self._recent = number, self._read_block(*self._locations[number])
        return recent[1]

    def _read_block(self, offset: int, size: int) -> dict[bytes, bytes]:
        if offset + size + _TRAILER.size > self._size:
            raise ValueError("a block lies beyond its end")
        with open(self.path, "rb") as file:
            file.seek(offset)
            block = file.read(size)
            compression, checksum = _TRAILER.unpack(file.read(_TRAILER.size))
        if checksum != _checksum(block, compression):
            raise ValueError("the checksum of a block does not match")
        if compression == _SNAPPY:
            if read_varints(block, 0, 1)[0][0] > _BEST_SNAPPY_RATIO * size:
                raise ValueError("a compressed block claims an impossible size")
            block = bytes(cramjam.snappy.decompress_raw(block))
        elif compression != _UNCOMPRESSED:
            raise ValueError(f"a block has the unknown compression {compression}")
        return _parse_block(block)


def _checksum(block: bytes, compression: int) -> int:
    return coding.masked(coding.extend_crc(coding.extend_crc(0, block), bytes([compression])))


def _parse_block(block: bytes) -> dict[bytes, bytes]:
    """Each key is stored as what it adds to a prefix of the key before it."""
    (restart_count,) = struct.unpack("<I", block[-4:])
    end = len(block) - 4 * (restart_count + 1)
    entries, key, position = {}, b"", 0
    room_for_keys = _BEST_KEY_RATIO * len(block)
    while position < end:
        (shared, added, value_size), position = read_varints(block, position, 3)
        key = key[:shared] + block[position : position + added]
        room_for_keys -= len(key)
        if room_for_keys < 0:
            raise ValueError("the keys of a block claim an impossible size")
        position += added + value_size
        entries[key] = block[position - value_size : position]
    if position != end:
        raise ValueError("the entries of a block overrun it")
    return entries


def write(file: BinaryIO, items: Iterable[tuple[bytes, bytes]]) -> None:
    """Write a table. The items come in the order of their keys."""
    index: list[tuple[bytes, bytes]] = []
    pending: list[tuple[bytes, bytes]] = []
    pending_size = 0
    for key, value in items:
        pending.append((key, value))
        pending_size += len(key) + len(value)
        if pending_size >= _BLOCK_SIZE:
            index.append((key, _write_block(file, pending)))
            pending, pending_size = [], 0
    if pending:
        index.append((pending[-1][0], _write_block(file, pending)))
    locations = _write_block(file, []) + _write_block(file, index)  # The first is for filters.
    file.write(locations.ljust(_FOOTER_SIZE - len(MAGIC), b"\0") + MAGIC)


def _write_block(file: BinaryIO, entries: list[tuple[bytes, bytes]]) -> bytes:
    """Gives the block's location. Keys are stored whole, so a search can restart at each."""
    parts: list[bytes] = []
    restarts, size = [], 0
    for key, value in entries:
        head = b"\0" + varint(len(key)) + varint(len(value)) + key
        parts += [head, value]
        restarts.append(size)
        size += len(head) + len(value)
    restarts = restarts or [0]
    block = b"".join([*parts, struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))])
    location = varint(file.tell()) + varint(len(block))
    file.write(block)
    file.write(_TRAILER.pack(_UNCOMPRESSED, _checksum(block, _UNCOMPRESSED)))
    return location
