"""The ops that save tensors to checkpoints and restore them."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence

import numpy as np

from gpusess.dtypes import DType
from gpusess.formats import checkpoint
from gpusess.formats.checkpoint import bundle, legacy
from gpusess.formats.checkpoint.reader import Piece
from gpusess.formats.checkpoint.slices import Slice
from gpusess.ops.arguments import require, require_rank, require_supported
from gpusess.ops.file_access import checkpoint_to_read, path_to_write
from gpusess.ops.registry import NodeContext, host_op
from gpusess.primitives import Array


def _names_and_slices(
    names: Array, specs: Array | None, count: int
) -> list[tuple[bytes, Slice | None]]:
    texts = [b""] * names.size if specs is None else list(specs.flat)
    require(
        names.size == len(texts) == count,
        f"got {names.size} names and {len(texts)} slices for {count} tensors",
    )
    parts = [Slice.parse(text.decode(errors="replace")) if text else None for text in texts]
    return list(zip(names.flat, parts, strict=True))


def _pieces(
    names: Array, specs: Array | None, tensors: Sequence[Array], dtypes: Sequence[DType]
) -> list[Piece]:
    pieces = []
    wanted = _names_and_slices(names, specs, len(tensors))
    for (name, part), tensor, dtype in zip(wanted, tensors, dtypes, strict=True):
        require_supported(not dtype.is_handle, f"saving the {dtype.name} {name!r}")
        part = part or Slice.whole(tensor.shape)
        require(
            part.shape == tensor.shape,
            f"the slice of {name!r} has shape {list(part.shape)}, "
            f"but its tensor has {list(tensor.shape)}",
        )
        pieces.append(Piece(name, dtype, part, tensor))
    return pieces


@host_op("SaveV2")
def save_v2(
    prefix: Array,
    names: Array,
    specs: Array,
    tensors: list[Array],
    *,
    node: NodeContext,
    dtypes: list[DType],
) -> None:
    bundle.write(path_to_write(prefix, node), _pieces(names, specs, tensors, dtypes))


@host_op("SaveSlices")
def save_slices(
    path: Array,
    names: Array,
    specs: Array | None,
    tensors: list[Array],
    *,
    node: NodeContext,
    T: list[DType],
) -> None:
    legacy.write(path_to_write(path, node), _pieces(names, specs, tensors, T))


@host_op("Save")
def save(
    path: Array, names: Array, tensors: list[Array], *, node: NodeContext, T: list[DType]
) -> None:
    save_slices(path, names, None, tensors, node=node, T=T)


@host_op("RestoreV2", "RestoreSlice", "Restore")
def restore(
    prefix: Array, names: Array, specs: Array | None = None, *, node: NodeContext
) -> list[Array]:
    wanted = _names_and_slices(names, specs, len(node.output_dtypes))
    reader = checkpoint.open_reader(checkpoint_to_read(prefix, node))
    return [
        reader.read(name, dtype, part)
        for (name, part), dtype in zip(wanted, node.output_dtypes, strict=True)
    ]


@host_op("MergeV2Checkpoints")
def merge_checkpoints(
    prefixes: Array,
    destination: Array,
    *,
    node: NodeContext,
    delete_old_dirs: bool,
    allow_missing_files: bool,
) -> None:
    require_rank(prefixes, 1, "checkpoint_prefixes")
    # A source is written to as well: its files are moved away.
    sources = [path_to_write(np.array(prefix, object), node) for prefix in prefixes]
    present = [x for x in sources if os.path.exists(bundle.index_path(x))]
    require(
        present and (allow_missing_files or present == sources),
        f"these checkpoints to merge do not exist: {sorted(set(sources) - set(present))}",
    )
    bundle.merge(present, path_to_write(destination, node))
    for source in present if delete_old_dirs else ():
        with contextlib.suppress(OSError):  # A folder that holds anything else stays.
            os.rmdir(os.path.dirname(source))


@host_op("ShardedFilename")
def sharded_filename(basename: Array, shard: Array, num_shards: Array) -> bytes:
    for name, scalar in {"basename": basename, "shard": shard, "num_shards": num_shards}.items():
        require_rank(scalar, 0, name)
    return b"%s-%05d-of-%05d" % (basename.item(), shard.item(), num_shards.item())


@host_op("ShardedFilespec")
def sharded_filespec(basename: Array, num_shards: Array) -> bytes:
    require_rank(basename, 0, "basename")
    require_rank(num_shards, 0, "num_shards")
    return b"%s-?????-of-%05d" % (basename.item(), num_shards.item())
