"""Reads and writes .npy and .npz files of any size. Nothing is ever pickled or unpickled."""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from gpusess import dtypes
from gpusess.formats import disk
from gpusess.model import Model
from gpusess.primitives import Array

_HEADER_READERS = {(1, 0): npy.read_array_header_1_0, (2, 0): npy.read_array_header_2_0}


def read_inputs(model: Model, texts: Sequence[str]) -> dict[str, Array]:
    """By the model's keys. Arrays are mapped from their files, not read into memory."""
    values: dict[str, Array] = {}
    for text in texts:
        name, has_name, source = text.partition("=")
        if has_name and not os.path.isfile(text):
            found = {name: _read_value(model, name, source)}
        elif text.lower().endswith(".npz"):
            found = _read_npz(text)
        else:
            found = {_only_input(model, text): _read_value(model, _only_input(model, text), text)}
        if len(found) == 1 == len(model.inputs) and "arr_0" in found:  # From np.savez(path, x).
            found = {_only_input(model, text): found["arr_0"]}
        for name, value in found.items():
            if model.key_of(name) in values:
                raise ValueError(f"The input {name!r} is given twice")
            values[model.key_of(name)] = value
    return values


def _only_input(model: Model, text: str) -> str:
    if len(model.inputs) != 1:
        names = ", ".join(map(repr, model.inputs)) or "it has none"
        raise ValueError(f"Say which input {text!r} is for, as in NAME={text} ({names})")
    return next(iter(model.inputs))


def _read_value(model: Model, name: str, source: str) -> Array:
    key = model.key_of(name)
    signature = (model.inputs | model.optional_inputs)[key]
    if source.lower().endswith(".npz"):
        members = _read_npz(source)
        if name not in members and len(members) != 1:
            raise ValueError(f"{source!r} has no array {name!r}, only {sorted(members)}")
        return members[name] if name in members else members.popitem()[1]
    if source.lower().endswith(".npy"):
        with disk.errors_naming(source), open(source, "rb") as file:
            return _map_npy(file, source)
    value: Any
    if source.startswith("@"):
        with disk.errors_naming(source[1:]):
            value = Path(source[1:]).read_bytes()
    elif signature.dtype is dtypes.string and not source.startswith("["):
        value = os.fsencode(source)
    else:
        try:
            value = json.loads(source.lower() if source in ("True", "False") else source)
        except (ValueError, RecursionError):
            raise ValueError(
                f"{source!r} is not a .npy or .npz file, an @FILE, or a value such as 0.5 or [1,2]"
            ) from None
    array = np.array(value, object if signature.dtype is dtypes.string else None)
    is_batch_of_one = isinstance(value, bytes) and signature.shape
    return array.reshape([1] * len(signature.shape)) if is_batch_of_one else array


def _map_npy(file: IO[bytes], name: str) -> Array:
    try:
        shape, is_fortran, dtype = _HEADER_READERS[npy.read_magic(file)](file)
    except Exception:  # NumPy's parser fails in many ways on a damaged header.
        raise ValueError(f"{name!r} is not a NumPy .npy file of plain numbers or strings") from None
    if dtype.hasobject:
        raise ValueError(
            f"{name!r} holds pickled Python objects, which gpusess never loads. "
            "Save strings with dtype=bytes or dtype=str."
        )
    size, start = math.prod(shape) * dtype.itemsize, file.tell()
    if min(shape, default=0) < 0 or file.seek(0, os.SEEK_END) < start + size:
        raise ValueError(f"{name!r} is truncated: it should hold {dtype}{list(shape)}")
    if not size:
        return np.empty(shape, dtype)
    return np.asarray(np.memmap(file, dtype, "r", start, shape, "F" if is_fortran else "C"))


def _read_npz(path: str) -> dict[str, Array]:
    """A member may be compressed, so it is unpacked to a temporary file and mapped from there."""
    members = {}
    try:
        with disk.errors_naming(path), zipfile.ZipFile(path) as archive:
            for name in archive.namelist():
                with archive.open(name) as member, tempfile.TemporaryFile() as unpacked:
                    shutil.copyfileobj(member, unpacked)
                    unpacked.seek(0)
                    members[name.removesuffix(".npy")] = _map_npy(unpacked, f"{path}:{name}")
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"{path!r} is not a whole NumPy .npz file: {error}") from None
    return members


def as_array(fetched: Any) -> Array:
    """A scalar string is fetched as bytes, and quantized integers in a record of one field."""
    array = np.asarray(fetched, object if isinstance(fetched, bytes) else None)
    return array[array.dtype.names[0]] if array.dtype.names else array


class Spool:
    """The batches of one output, kept on disk until the last tells how wide its strings are."""

    def __init__(self, name: str, file: IO[bytes]) -> None:
        self.name, self._file = name, file
        self.shape: tuple[int, ...] = ()
        self._parts: list[tuple[np.dtype[Any], int]] = []  # With the size in bytes.

    @property
    def dtype(self) -> np.dtype[Any]:
        return max((dtype for dtype, _ in self._parts), key=lambda dtype: dtype.itemsize)

    def append(self, value: Any) -> None:
        array = self._storable(value)
        if self._parts and array.shape[1:] != self.shape[1:]:
            raise ValueError(
                f"The rows of the output {self.name!r} have shape {self.shape[1:]} in one batch "
                f"and {array.shape[1:]} in another"
            )
        self.shape = (self.shape[0] + len(array), *self.shape[1:]) if self._parts else array.shape
        self._parts.append((array.dtype, self._file.write(array.tobytes())))

    def _storable(self, value: Any) -> Array:
        array = as_array(value)
        if not array.dtype.hasobject:  # The format has no bfloat16 or float8.
            return array if array.dtype.isbuiltin == 1 else array.astype(np.float32)
        if any(item.endswith(b"\0") for item in array.flat):
            raise ValueError(
                f"The output {self.name!r} has strings that end in a null byte, which a .npy "
                "file cannot hold. Run this model from Python."
            )
        return array.astype(bytes)

    def write_npy(self, file: IO[bytes]) -> None:
        widest = self.dtype
        header = {"descr": npy.dtype_to_descr(widest), "fortran_order": False, "shape": self.shape}
        npy.write_array_header_1_0(file, header)
        self._file.seek(0)
        for dtype, size in self._parts:
            file.write(np.frombuffer(self._file.read(size), dtype).astype(widest).tobytes())


@contextlib.contextmanager
def writing(path: str, names: Sequence[str]) -> Iterator[Mapping[str, Spool]]:
    """Spools whose contents take the place of `path` if the block ends without an error."""
    suffix = Path(path).suffix.lower()
    if suffix != ".npz" and (suffix != ".npy" or len(names) != 1):
        raise ValueError(
            f"Cannot write {', '.join(map(repr, names))} to {path!r}: name a .npz file, "
            "or a .npy file for a single output, which --fetch chooses"
        )
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(disk.replacing(path))
        folder = os.path.dirname(path) or "."  # The usual temporary folder may be in memory.
        spools = {
            x: Spool(x, stack.enter_context(tempfile.TemporaryFile(dir=folder))) for x in names
        }
        yield spools
        if suffix == ".npy":
            spools[names[0]].write_npy(file)
            return
        with zipfile.ZipFile(file, "w") as archive:
            for name, spool in spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    spool.write_npy(member)
