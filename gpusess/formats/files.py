"""Reads a GraphDef, MetaGraphDef or SavedModel, binary or text, whatever its file is called."""

from __future__ import annotations

import codecs
import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from google.protobuf import empty_pb2, text_format, unknown_fields
from google.protobuf.message import DecodeError, Error

from gpusess.errors import DataLossError, NotFoundError, OpError
from gpusess.formats import disk
from gpusess.formats.checkpoint import table
from gpusess.formats.schema import Message, message_class

type Kind = Literal["GraphDef", "MetaGraphDef", "SavedModel"]
_KINDS: tuple[Kind, ...] = ("GraphDef", "MetaGraphDef", "SavedModel")
SAVED_MODEL_NAMES = ("saved_model.pb", "saved_model.pbtxt")

_FIRST_FIELD = re.compile(r"(?:\s|#[^\n]*\n)*+(\w+)\s*[:{<]")
_OP_TYPE = re.compile(r"[^\x00-\x20]+")
_FOREIGN_BEGINNINGS = {
    rb"version https://git-lfs": "a Git LFS pointer, not the file itself; run `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "a web page; download the raw file",
    rb"\x89HDF": "an HDF5 file, as Keras writes; export the model as a SavedModel",
    rb"(?s)....TFL3": "a TensorFlow Lite model; use the model that it was converted from",
    rb"PK\x03\x04": "a zip archive; unpack it, or export a Keras model as a SavedModel",
    rb"\x1f\x8b": "compressed with gzip; unpack it",
    rb"\s*\{\s*\"": "a JSON file, such as Keras and TensorFlow.js write",
}
_ONNX_VERSION_AND_GRAPH = {(1, 0), (7, 2)}  # Field numbers, with their wire types.


class MissingModelError(NotFoundError, OSError):
    """There is no model at a path. TensorFlow's loaders raise OSError for that."""


class BadModelError(DataLossError, OSError):
    """A file is not the model that it should be. TensorFlow's loaders raise OSError for that."""


@contextlib.contextmanager
def loading(path: disk.PathLike) -> Iterator[None]:
    """Put the model's path into an error that names only a node or a tensor."""
    try:
        yield
    except (OpError, ValueError) as error:
        if os.fsdecode(path) not in str(error):
            error.args = (f"In {os.fsdecode(path)!r}: {error}",)
            if isinstance(error, OpError):
                error.message = error.args[0]
        raise


def read_graph_def(path: disk.PathLike) -> Message:
    return _read_expecting("GraphDef", path)


def read_meta_graph(path: disk.PathLike) -> Message:
    return _read_expecting("MetaGraphDef", path)


def read_saved_model(path: disk.PathLike) -> Message:
    """`path` is the SavedModel's folder, or the `saved_model.pb` in it."""
    path = os.fsdecode(path)
    if os.path.isdir(path):
        found = saved_model_file(path)
        if found is None:
            raise MissingModelError.of(
                f"{path!r} is not a SavedModel: it holds no {' or '.join(SAVED_MODEL_NAMES)}"
            )
        path = found
    return _read_expecting("SavedModel", path)


def saved_model_file(folder: str) -> str | None:
    paths = [os.path.join(folder, name) for name in SAVED_MODEL_NAMES]
    return next(filter(os.path.isfile, paths), None)


def _read_expecting(expected: Kind, path: disk.PathLike) -> Message:
    kind, message = read_any(path, expected)
    if kind != expected:
        raise BadModelError.of(f"{os.fsdecode(path)!r} is a {kind}, not a {expected}")
    return message


def read_any(path: disk.PathLike, likeliest: Kind = "GraphDef") -> tuple[Kind, Message]:
    """The message in a file, and which of the three kinds it is."""
    path = os.fsdecode(path)
    if not os.path.exists(path):
        raise MissingModelError.of(f"{path!r} does not exist")
    if os.path.isdir(path):
        raise BadModelError.of(f"{path!r} is a directory, not a {likeliest} file")
    with disk.errors_naming(path):
        data = Path(path).read_bytes()
    # Protobuf marks no file with its type, and one kind of message often parses as another.
    for kind in sorted(_KINDS, key=lambda kind: kind != likeliest):
        with contextlib.suppress(DecodeError, UnicodeDecodeError):
            message = message_class(kind).FromString(data)
            if _holds_nodes(kind, message):
                return kind, message
    try:
        parsed = _parse_text(data)
    except (text_format.ParseError, Error, ValueError, RecursionError) as error:
        raise BadModelError.of(f"{path!r} is truncated or damaged: {str(error)[:200]!r}") from None
    if parsed is None:
        raise BadModelError.of(f"{path!r} is {_diagnose(data)}")
    if not _holds_nodes(*parsed):
        raise BadModelError.of(f"{path!r} is a {parsed[0]} without nodes, or is truncated")
    return parsed


def _holds_nodes(kind: Kind, message: Message) -> bool:
    if kind == "SavedModel":
        return any(_holds_nodes("MetaGraphDef", x) for x in message.meta_graphs)
    nodes = (message.graph_def if kind == "MetaGraphDef" else message).node
    return bool(nodes and nodes[0].name and _OP_TYPE.fullmatch(nodes[0].op))


def _parse_text(data: bytes) -> tuple[Kind, Message] | None:
    """None unless the data begins with a field of one of the three kinds."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    encoding = "utf-16" if is_wide else "utf-8-sig"
    first = _FIRST_FIELD.match(data[: 1 << 16].decode(encoding, errors="replace"))
    for kind in _KINDS:
        if first and first[1] in message_class(kind).DESCRIPTOR.fields_by_name:
            text = data.decode(encoding, errors="replace")
            # Old files have fields that TensorFlow has since dropped.
            parsed = text_format.Merge(text, message_class(kind)(), allow_unknown_field=True)
            # Only the binary parser limits how deep messages nest.
            return kind, message_class(kind).FromString(parsed.SerializeToString())
    return None


def _diagnose(data: bytes) -> str:
    if not data or data.isspace():
        return "empty"
    for beginning, description in _FOREIGN_BEGINNINGS.items():
        if re.match(beginning, data):
            return description
    if data.endswith(table.MAGIC):
        return "part of a checkpoint, which has weights but no graph"
    with contextlib.suppress(DecodeError):
        fields: Message = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(data))
        if {(field.field_number, field.wire_type) for field in fields} >= _ONNX_VERSION_AND_GRAPH:
            return "an ONNX model, not a TensorFlow one"
        return "a protocol buffer with no TensorFlow nodes in it"
    return "truncated or damaged, or not a TensorFlow model"


def write_message(path: disk.PathLike, message: Message, as_text: bool) -> None:
    if as_text:
        data = text_format.MessageToString(message).encode()
    else:
        data = message.SerializeToString(deterministic=True)
    with disk.replacing(os.fsdecode(path)) as file:
        file.write(data)
