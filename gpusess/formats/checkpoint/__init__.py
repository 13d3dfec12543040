"""Checkpoints: V2 (`bundle`), V1 (`legacy`), and the `checkpoint` file that lists them."""

from __future__ import annotations

import glob
import os
import re

from gpusess.errors import NotFoundError
from gpusess.formats import disk
from gpusess.formats.checkpoint import legacy, table
from gpusess.formats.checkpoint.bundle import BundleReader, index_path
from gpusess.formats.checkpoint.reader import Reader

V1_SHARDS = "-?????-of-?????"


def exists(prefix: str) -> bool:
    return bool(files_of(prefix))


def files_of(prefix: str) -> list[str]:
    """The files of a checkpoint of either version, its index first."""
    if os.path.isfile(index_path(prefix)):
        return [index_path(prefix), *glob.glob(f"{glob.escape(prefix)}.data-?????-of-?????")]
    return legacy.matching_files(prefix)


def open_reader(prefix: str) -> Reader:
    """The V2 checkpoint with this prefix, or else the V1 files that it matches as a pattern."""
    if os.path.isfile(index_path(prefix)):
        return BundleReader(prefix)
    if files := legacy.matching_files(prefix):
        return legacy.LegacyReader(prefix, files)
    raise NotFoundError.of(
        f"There is no checkpoint {prefix!r}: neither that file nor {index_path(prefix)!r} exists"
    )


def meta_graph_path(prefix: str, suffix: str = "meta") -> str:
    """The shards of a V1 checkpoint share one MetaGraph."""
    return re.sub(r"-[\d?]{5}-of-[\d?]{5}$", "", prefix) + f".{suffix}"


def remove(prefix: str, meta_graph_suffix: str = "meta") -> None:
    """Delete a checkpoint and its MetaGraph. The index goes first, so no half is ever found."""
    paths = files_of(prefix)
    if not os.path.isfile(index_path(prefix)):  # A state file can make any pattern a prefix.
        paths = list(filter(table.is_table, paths))
    for path in filter(os.path.isfile, [*paths, meta_graph_path(prefix, meta_graph_suffix)]):
        with disk.errors_naming(path):
            os.remove(path)
