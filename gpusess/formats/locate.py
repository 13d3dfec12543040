"""Finds out which kind of model a path is, and which files belong to it."""

from __future__ import annotations

import glob
import os
import re
from typing import NamedTuple

from gpusess.formats import checkpoint, disk, files
from gpusess.formats.checkpoint import table
from gpusess.formats.checkpoint.state import latest_checkpoint
from gpusess.formats.files import Kind, MissingModelError
from gpusess.formats.schema import Message

_CHECKPOINT_SUFFIX = re.compile(r"(\.index|(\.data)?-\d{5}-of-\d{5})$")


class FoundModel(NamedTuple):
    """`message` is of the type that `kind` names, and was read from the file `path`.

    `checkpoint` is the prefix with a MetaGraph's weights, if they lie beside it.
    """

    kind: Kind
    message: Message
    path: str
    checkpoint: str | None = None

    @property
    def folder(self) -> str:
        return os.path.dirname(self.path) or "."


def find_model(path: disk.PathLike) -> FoundModel:
    """Read the model at a path.

    That is a GraphDef or MetaGraphDef file; a SavedModel's folder or its `saved_model.pb`; or a
    checkpoint's folder, its prefix, or any of its files.
    """
    path = os.fsdecode(path)
    if os.path.isdir(path):
        return _find_in_folder(path)
    folder, name = os.path.split(path)
    if name == "checkpoint" and os.path.isfile(path):
        return _find_in_folder(folder or ".")
    prefix = _CHECKPOINT_SUFFIX.sub("", path)
    if os.path.isfile(path) and prefix == path and not table.is_table(path):
        return _read(path)
    return _read_checkpoint(prefix)


def _read(path: str, weights: str | None = None) -> FoundModel:
    is_meta = path.endswith(".meta")
    kind, message = files.read_any(path, "MetaGraphDef" if is_meta else "GraphDef")
    if kind != "MetaGraphDef":
        return FoundModel(kind, message, path)
    return FoundModel(kind, message, path, weights or _weights(os.path.splitext(path)[0]))


def _weights(prefix: str) -> str | None:
    return next(filter(checkpoint.exists, [prefix, prefix + checkpoint.V1_SHARDS]), None)


def _read_checkpoint(prefix: str) -> FoundModel:
    graph = checkpoint.meta_graph_path(prefix)
    weights = _weights(prefix)
    if os.path.isfile(graph):
        return _read(graph, weights)
    if weights:
        raise MissingModelError.of(
            f"The checkpoint {prefix!r} has weights but no graph: {graph!r} does not exist"
        )
    raise MissingModelError.of(f"{prefix!r} does not exist, as a file or as a checkpoint's prefix")


def _find_in_folder(folder: str) -> FoundModel:
    if found := files.saved_model_file(folder):
        return FoundModel("SavedModel", files.read_saved_model(found), found)
    if prefix := latest_checkpoint(folder):
        # The state file of a copied folder may still name the original.
        own = os.path.join(folder, os.path.basename(prefix))
        return _read_checkpoint(own if checkpoint.exists(own) else prefix)
    graphs = glob.glob("*.meta", root_dir=folder)
    if len(graphs) == 1:
        return _read(os.path.join(folder, graphs[0]))
    for pattern in ("*.pb", "*.pbtxt", "*/saved_model.pb"):
        graphs += glob.glob(pattern, root_dir=folder)
    hint = f" Name one of: {', '.join(map(repr, sorted(graphs)[:10]))}." if graphs else ""
    raise MissingModelError.of(
        f"The folder {folder!r} holds neither a saved_model.pb nor a latest checkpoint.{hint}"
    )
