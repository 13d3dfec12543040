"""V1 checkpoints: tables that hold the slices themselves, after a first entry that lists them."""

from __future__ import annotations

import glob
import math
import os
from collections.abc import Iterator, Sequence
from typing import Any

from google.protobuf.message import DecodeError
from numpy.typing import NDArray

from gpusess.dtypes import DType
from gpusess.errors import InvalidArgumentError
from gpusess.formats import disk, tensor_proto
from gpusess.formats.attrs import shape_proto
from gpusess.formats.checkpoint import coding, table
from gpusess.formats.checkpoint.reader import Piece, Reader, Stored
from gpusess.formats.checkpoint.slices import Slice
from gpusess.formats.schema import message_class
from gpusess.tensor_shape import TensorShape

_Saved = message_class("SavedTensorSlices")


def matching_files(pattern: str) -> list[str]:
    """Shards are named together by wildcards, as in `model-?????-of-00002`."""
    if os.path.isfile(pattern):
        return [pattern]
    folder, name = os.path.split(pattern)
    return sorted(filter(os.path.isfile, glob.glob(os.path.join(glob.escape(folder), name))))


class LegacyReader(Reader):
    def __init__(self, pattern: str, paths: Sequence[str]) -> None:
        super().__init__(pattern)
        self._tables: dict[tuple[bytes, Slice], table.Table] = {}
        for path in paths:
            with coding.decoding(path):
                self._add_shard(table.Table(path))

    def _add_shard(self, shard: table.Table) -> None:
        try:
            listing = _Saved.FromString(shard.get(b"") or b"")
        except DecodeError:
            listing = _Saved()
        if not listing.HasField("meta"):
            raise ValueError("it lists no tensors; a V2 checkpoint is named without its '.index'")
        for tensor in listing.meta.tensor:
            name = tensor.name.encode()
            found = Stored.from_protos(tensor.type, tensor.shape, tensor.slice)
            known = self.tensors.setdefault(name, found._replace(slices=[]))
            if (known.dtype, known.shape) != (found.dtype, found.shape):
                raise ValueError(f"another shard gives {name!r} another dtype or shape")
            known.slices.extend(found.slices)
            self._tables.update({(name, part): shard for part in found.slices})

    def _read_slice(self, name: bytes, dtype: DType, part: Slice) -> NDArray[Any]:
        shard = self._tables[name, part]
        with coding.decoding(shard.path):
            saved = _Saved.FromString(shard.get(part.key(name)) or b"")
            elements = tensor_proto.listed_elements(saved.data.data, dtype)
            if elements.size != math.prod(part.shape):
                raise ValueError(f"the elements of {name!r} do not fill its shape")
            return elements.reshape(part.shape)


def write(path: str, pieces: Sequence[Piece]) -> None:
    listing = _Saved(meta={"versions": {"producer": 1}})
    tensors = {}
    for name, dtype, part, _ in pieces:
        if name not in tensors:
            tensors[name] = listing.meta.tensor.add(
                name=name.decode(errors="replace"),
                shape=shape_proto(TensorShape(part.full_shape)),
                type=dtype.as_datatype_enum,
            )
        tensors[name].slice.append(part.to_proto())
    by_key = {piece.part.key(piece.name): piece for piece in pieces}
    if len(by_key) < len(pieces):
        raise InvalidArgumentError.of("Two tensors to save have the same name")

    def items() -> Iterator[tuple[bytes, bytes]]:
        yield b"", listing.SerializeToString()
        for key in sorted(by_key):
            name, dtype, part, array = by_key[key]
            saved = _Saved(data={"name": tensors[name].name, "slice": part.to_proto()})
            tensor_proto.list_elements(saved.data.data, array, dtype)
            yield key, saved.SerializeToString()

    with disk.replacing(path) as file:
        table.write(file, items())
