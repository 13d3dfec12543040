"""V2 checkpoints: a table `PREFIX.index` that points into `PREFIX.data-NNNNN-of-NNNNN`."""

from __future__ import annotations

import contextlib
import math
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from gpusess import dtypes
from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError, OpError, UnimplementedError
from gpusess.formats import disk
from gpusess.formats.attrs import shape_proto
from gpusess.formats.checkpoint import coding, table
from gpusess.formats.checkpoint.reader import Piece, Reader, Stored
from gpusess.formats.checkpoint.slices import Slice
from gpusess.formats.schema import Message, message_class
from gpusess.formats.varints import read_varints, split_packed, varint
from gpusess.tensor_shape import TensorShape

_Header = message_class("BundleHeaderProto")
_Entry = message_class("BundleEntryProto")
_VERSION = 1
_MOST_SHARDS = 99_999  # File names have five digits for them.
_CHUNK = 1 << 20  # Small enough to be still in the processor's cache for the checksum.


def index_path(prefix: str) -> str:
    return f"{prefix}.index"


def _data_paths(prefix: str, count: int, shards: Iterable[int]) -> dict[int, str]:
    return {shard: f"{prefix}.data-{shard:05d}-of-{count:05d}" for shard in shards}


class BundleReader(Reader):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix)
        path = index_path(prefix)
        items = dict(table.Table(path).items())
        with coding.decoding(path):
            if b"" not in items:
                raise ValueError("it has no header")
            header = _Header.FromString(items.pop(b""))
            self.entries = {key: _Entry.FromString(value) for key, value in items.items()}
            for key, entry in self.entries.items():
                if not key.startswith(b"\0"):  # Such a key is that of a slice.
                    self.tensors[key] = Stored.from_protos(entry.dtype, entry.shape, entry.slices)
        if header.endianness != _Header.LITTLE or header.version.min_consumer > _VERSION:
            raise UnimplementedError.of(f"{path!r} is big-endian, or of a newer format")
        self.shard_count: int = header.num_shards
        used = sorted({entry.shard_id for entry in self.entries.values() if not entry.slices})
        with coding.decoding(path):
            if not all(0 <= shard < self.shard_count <= _MOST_SHARDS for shard in used):
                raise ValueError(f"its shards are not among the {self.shard_count} that it claims")
        self.data_paths = _data_paths(prefix, self.shard_count, used)

    def _read_slice(self, name: bytes, dtype: DType, part: Slice) -> NDArray[Any]:
        with coding.decoding(index_path(self.prefix)):
            entry = self.entries.get(part.key(name) if self.entries[name].slices else name)
            if entry is None or entry.slices:
                raise ValueError(f"a slice of {name!r} is missing")
            count = math.prod(part.shape)
            fits = (
                count < entry.size if dtype is dtypes.string else count * dtype.size == entry.size
            )
            if not fits or entry.offset < 0:
                raise ValueError(f"the size of {name!r} does not match its shape")
        path = self.data_paths[entry.shard_id]
        with disk.errors_naming(path), open(path, "rb") as file, coding.decoding(path):
            if entry.offset + entry.size > file.seek(0, os.SEEK_END):
                raise ValueError(f"it is truncated, and ends before {name!r} does")
            file.seek(entry.offset)
            if dtype is dtypes.string:
                array, crc = _decode_strings(file.read(entry.size), count)
            else:
                array, crc = _read_numbers(file, count, dtype)
            if coding.masked(crc) != entry.crc32c:
                raise ValueError(f"the checksum of {name!r} does not match")
            return array.reshape(part.shape)


def _read_numbers(file: Any, count: int, dtype: DType) -> tuple[NDArray[Any], int]:
    """The file is read straight into the array that a variable goes on to hold."""
    array = np.empty(count, dtype.storage)
    raw, crc = array.view(np.uint8), 0
    for start in range(0, raw.size, _CHUNK):
        chunk = raw[start : start + _CHUNK]
        file.readinto(chunk)
        crc = coding.extend_crc(crc, chunk)
    if dtype.is_bool:  # Generated code relies on a bool being 0 or 1.
        np.minimum(raw, 1, out=raw)
    return array, crc


def _lengths_crc(lengths: list[int]) -> int:
    """Lengths are stored as varints, but summed as 32-bit numbers."""
    if max(lengths, default=0) >= 1 << 32:
        raise ValueError("a string is over 4 GiB long")
    return coding.extend_crc(0, np.array(lengths, "<u4").tobytes())


def _decode_strings(data: bytes, count: int) -> tuple[NDArray[Any], int]:
    """Strings are stored as their lengths, a checksum of the lengths, and their bytes."""
    lengths, position = read_varints(data, 0, count)
    strings = split_packed(data, lengths, position + 4)
    return strings, coding.extend_crc(_lengths_crc(lengths), data[position:])


def _write_tensor(file: BinaryIO, array: NDArray[Any]) -> int:
    """Gives the CRC."""
    content: Any
    if array.dtype.kind == "O":
        lengths = [len(item) for item in array.flat]
        crc = _lengths_crc(lengths)
        file.write(b"".join(map(varint, lengths)))
        content = b"".join([coding.masked(crc).to_bytes(4, "little"), *array.flat])
    else:
        crc, content = 0, np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    file.write(content)
    return coding.extend_crc(crc, content)


def _describe(dtype: DType, shape: tuple[int, ...]) -> Message:
    return _Entry(dtype=dtype.as_datatype_enum, shape=shape_proto(TensorShape(shape)))


def _add_entry(entries: dict[bytes, Message], key: bytes, entry: Message) -> None:
    """Two entries may share a key only if each lists slices of one tensor."""
    if key not in entries:
        entries[key] = entry
        return
    known = entries[key]
    if not (known.slices and entry.slices):
        raise InvalidArgumentError.of(f"Two tensors to save have the name {key!r}")
    if (known.dtype, known.shape) != (entry.dtype, entry.shape):
        raise InvalidArgumentError.of(f"The slices of {key!r} differ in dtype or full shape")
    known.slices.extend(entry.slices)


def write(prefix: str, pieces: Iterable[Piece]) -> None:
    """Write a checkpoint of one shard."""
    entries: dict[bytes, Message] = {}
    with disk.temporary_beside(prefix) as data_path:
        with disk.durable_file(data_path) as file:
            for name, dtype, part, array in pieces:
                if name[:1] in (b"", b"\0"):
                    raise InvalidArgumentError.of(f"{name!r} cannot be the name of a saved tensor")
                entry = _describe(dtype, part.shape)
                entry.offset = file.tell()
                entry.crc32c = coding.masked(_write_tensor(file, array))
                entry.size = file.tell() - entry.offset
                if part.shape == part.full_shape:
                    _add_entry(entries, name, entry)
                else:
                    whole = _describe(dtype, part.full_shape)
                    whole.slices.append(part.to_proto())
                    _add_entry(entries, name, whole)
                    _add_entry(entries, part.key(name), entry)
        _publish(prefix, entries, [data_path])


def merge(sources: Sequence[str], prefix: str) -> None:
    """Move several checkpoints into one, of which their data files become the shards."""
    entries: dict[bytes, Message] = {}
    shards: dict[str, int] = {}
    for reader in map(BundleReader, sources):
        for key, entry in reader.entries.items():
            if not entry.slices:
                entry.shard_id = shards.setdefault(reader.data_paths[entry.shard_id], len(shards))
            _add_entry(entries, key, entry)
    if prefix in sources:
        raise InvalidArgumentError.of(f"The checkpoint {prefix!r} cannot be merged into itself")
    _publish(prefix, entries, list(shards))
    with disk.errors_naming(prefix):
        for source in sources:
            os.remove(index_path(source))


def _publish(prefix: str, entries: dict[bytes, Message], data_files: list[str]) -> None:
    """Move data files to a prefix and index them, so that it names a whole checkpoint throughout.

    Only the index can be swapped in one step, so the files that it points at must stay as they are.
    Their names hold the number of shards. If an older checkpoint has the names that are needed,
    the new one first goes in under those of one shard more.
    """
    count = len(data_files)
    try:
        older = BundleReader(prefix)
        old_count, stale = older.shard_count, set(older.data_paths.values())
    except OpError:
        old_count, stale = None, set()
    with contextlib.ExitStack() as stack:
        indexes = {}  # All are written before anything moves, in case the disk is full.
        for claimed in [count + 1, count] if old_count == count else [count]:
            indexes[claimed] = stack.enter_context(disk.temporary_beside(index_path(prefix)))
            _write_index(indexes[claimed], entries, claimed)
        for claimed, index in indexes.items():
            targets = _data_paths(prefix, claimed, range(count)).values()
            for source, target in zip(data_files, targets, strict=True):
                (os.replace if claimed == count else _duplicate)(source, target)
            os.replace(index, index_path(prefix))
            for path in stale.difference(targets):
                Path(path).unlink(missing_ok=True)
            stale = set(targets)


def _duplicate(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # FAT and many network file systems have no hard links.
        with open(source, "rb") as original, disk.replacing(target) as copy:
            shutil.copyfileobj(original, copy)


def _write_index(path: str, entries: dict[bytes, Message], shard_count: int) -> None:
    header = _Header(num_shards=shard_count, version={"producer": _VERSION})
    messages = {b"": header, **entries}
    with disk.durable_file(path) as file:
        table.write(file, ((key, messages[key].SerializeToString()) for key in sorted(messages)))
