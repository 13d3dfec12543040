"""Which files a graph may use: at any time, and in one run. `ops.file_access` enforces it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterator, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gpusess.errors import PermissionDeniedError

if TYPE_CHECKING:
    from gpusess.formats.disk import PathLike

RESTORING_OPS = frozenset({"Restore", "RestoreSlice", "RestoreV2"})
FILE_OPS = RESTORING_OPS | {
    *("Save", "SaveSlices", "SaveV2", "MergeV2Checkpoints"),
    *("ReadFile", "InitializeTableFromTextFile", "InitializeTableFromTextFileV2"),
}


class FileRules:
    """What `graph.files` is. Every path is judged by where it leads, with links resolved."""

    def __init__(self) -> None:
        self._readable: tuple[Path, ...] = ()
        self._writable: tuple[Path, ...] = ()
        # Names of nodes. File ops that the caller built, as opposed to imported,
        self.own_nodes: set[str] = set()
        # and the inputs and restore ops of models, whose use is never a request to save.
        self.never_saving: set[str] = set()

    def allow_reading(self, path: PathLike) -> None:
        """Let the graph read a file, or everything in a folder."""
        self._readable += (_resolved(path),)

    def allow_writing(self, folder: PathLike) -> None:
        """Let the graph read, create, replace and delete the files in a folder."""
        self.allow_reading(folder)
        self._writable += (_resolved(folder),)

    def allow_folder_of(self, model_file: PathLike) -> None:
        """Download caches make each file of a model a link into one other folder, which counts."""
        self.allow_reading(os.path.dirname(os.fsdecode(model_file)))
        self.allow_reading(_resolved(model_file).parent)

    def is_writable(self, prefix: str) -> bool:
        """A prefix gets suffixes, so it is its folder that decides."""
        return any(map(_resolved(os.path.dirname(prefix)).is_relative_to, self._writable))

    def require_readable(self, *paths: str) -> None:
        """A path that leads nowhere passes, so that opening it reports the plainer fault."""
        for path in filter(os.path.exists, paths):
            found = _resolved(path)
            if not any(map(found.is_relative_to, self._readable)):
                leads = "" if str(found) == os.path.abspath(path) else f" (that is {str(found)!r})"
                raise PermissionDeniedError.of(
                    f"The graph may not read {path!r}{leads}, which is outside its own folder and "
                    "was not fed. If you trust the graph, use graph.files.allow_reading(path), "
                    "or gpusess.load(..., readable=[path])."
                )


class Permit(NamedTuple):
    """files:        String tensors, whose elements name files that may be read.
    checkpoints:  The same for the prefixes of checkpoints.
    destinations: The prefixes that a checkpoint may be saved to.
    own_nodes:    The nodes that the caller built, which may use any path.
    """

    rules: FileRules
    files: Sequence[Any] = ()
    checkpoints: Sequence[Any] = ()
    destinations: Sequence[str] = ()
    own_nodes: Collection[str] = ()


_NOTHING = Permit(FileRules())
current_permit = ContextVar("permit", default=_NOTHING)


@contextlib.contextmanager
def permitted(permit: Permit) -> Iterator[None]:
    token = current_permit.set(permit)
    try:
        yield
    finally:
        current_permit.reset(token)


def _resolved(path: PathLike) -> Path:
    return Path(os.path.realpath(os.fsdecode(path)))
