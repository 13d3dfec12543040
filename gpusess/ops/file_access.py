"""The gate between a graph and the file system. Every op that opens a path gets it from here.

A graph is data, so the paths that it computes carry no authority. That comes from the caller, as a
`Permit` for the run. Without one, nothing can be read or written.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from gpusess.errors import FailedPreconditionError, PermissionDeniedError
from gpusess.formats import checkpoint, disk
from gpusess.formats.file_rules import current_permit
from gpusess.ops.arguments import require
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array

# What TensorFlow's savers add to a prefix: a folder or a mark for unmerged parts, and a shard.
_SAVER_SUFFIX = re.compile(r"(?:(_temp\w*)/part|\.part)?(?:-\d{5}-of-\d{5})?")


def checkpoint_to_read(tensor: Array, node: NodeContext) -> str:
    """The prefix or wildcard pattern that a string tensor names."""
    prefix, permit = _decode(tensor), current_permit.get()
    if node.name not in permit.own_nodes and not _is_among(prefix, permit.checkpoints):
        permit.rules.require_readable(*checkpoint.files_of(prefix))
    return prefix


def path_to_write(tensor: Array, node: NodeContext) -> str:
    """The file or prefix that the op creates, replaces or deletes."""
    path, permit = _decode(tensor), current_permit.get()
    if (
        node.name in permit.own_nodes
        or any(_belongs_to(path, prefix) for prefix in permit.destinations)
        or permit.rules.is_writable(path)
    ):
        return path
    raise PermissionDeniedError.of(
        f"The graph may not write to {path!r}, which it was not given as a place to save. "
        "Use Saver.save, or graph.files.allow_writing(folder) if you trust the graph."
    )


def _belongs_to(path: str, prefix: str) -> bool:
    suffix = _SAVER_SUFFIX.fullmatch(path, len(prefix)) if path.startswith(prefix) else None
    return bool(suffix) and not (suffix and suffix[1] and os.path.islink(prefix + suffix[1]))


def _is_among(path: str, fed: Sequence[Array]) -> bool:
    return any(os.fsencode(path) in strings.ravel().tolist() for strings in fed)


def _decode(tensor: Array) -> str:
    require(tensor.size == 1, f"a path must be a scalar, got shape {list(tensor.shape)}")
    path = os.fsdecode(tensor.item())
    require("\0" not in path, f"the path {path!r} holds a null character")
    return path


@host_op("ReadFile", stateful=True)
def read_file(filename: Array, *, node: NodeContext) -> bytes:
    path, permit = _decode(filename), current_permit.get()
    if node.name not in permit.own_nodes and not _is_among(path, permit.files):
        permit.rules.require_readable(path)
    if os.path.exists(path) and not os.path.isfile(path):  # A pipe or a device may never end.
        raise FailedPreconditionError.of(f"{path!r} is not a regular file")
    with disk.errors_naming(path), open(path, "rb") as file:
        return file.read()
