"""The gate between a graph and the file system. Every op that opens a path gets it from here."""

from __future__ import annotations

import os

from gpusess.formats import disk
from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array


def path_to_read(tensor: Array, node: NodeContext) -> str:
    """The file, checkpoint prefix or wildcard pattern that a string tensor names."""
    return _decode(tensor)


def path_to_write(tensor: Array, node: NodeContext) -> str:
    """The same, for a file or prefix that the op creates, replaces or deletes."""
    return _decode(tensor)


def _decode(tensor: Array) -> str:
    require(tensor.size == 1, f"a path must be a scalar, got shape {list(tensor.shape)}")
    path = os.fsdecode(tensor.item())
    require("\0" not in path, f"the path {path!r} holds a null character")
    return path


@host_op("ReadFile", stateful=True)
def read_file(filename: Array, *, node: NodeContext) -> bytes:
    path = path_to_read(filename, node)
    with disk.errors_naming(path), open(path, "rb") as file:
        return file.read()
