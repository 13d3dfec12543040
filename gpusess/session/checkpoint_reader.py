"""Looks into a checkpoint without a graph, as `tf.train.load_checkpoint` does."""

from __future__ import annotations

import os
from typing import Any

from gpusess.dtypes import DType
from gpusess.formats import checkpoint
from gpusess.formats.checkpoint.state import latest_checkpoint
from gpusess.formats.disk import PathLike


def _key(name: str | bytes) -> bytes:
    return name.encode(errors="surrogateescape") if isinstance(name, str) else name


class CheckpointReader:
    """A partitioned variable is one tensor here, under its full name."""

    def __init__(self, filepattern: PathLike) -> None:
        self._reader = checkpoint.open_reader(os.fsdecode(filepattern))
        self._tensors = {
            key.decode(errors="surrogateescape"): stored
            for key, stored in self._reader.tensors.items()
        }

    def has_tensor(self, name: str | bytes) -> bool:
        return _key(name) in self._reader.tensors

    def get_tensor(self, name: str | bytes) -> Any:
        """An array, or a scalar for rank 0."""
        array = self._reader.read(_key(name))
        return array if array.ndim else array[()]

    def get_variable_to_shape_map(self) -> dict[str, list[int]]:
        return {name: list(stored.shape) for name, stored in self._tensors.items()}

    def get_variable_to_dtype_map(self) -> dict[str, DType]:
        """Without the tensors of a type that gpusess lacks."""
        return {name: stored.dtype for name, stored in self._tensors.items() if stored.dtype}


def load_checkpoint(ckpt_dir_or_file: PathLike) -> CheckpointReader:
    """A reader for a prefix, or for the latest checkpoint of a folder."""
    path = os.fsdecode(ckpt_dir_or_file)
    prefix = latest_checkpoint(path) if os.path.isdir(path) else path
    if prefix is None:
        raise ValueError(f"Couldn't find 'checkpoint' file or checkpoints in the folder {path!r}")
    return CheckpointReader(prefix)


def list_variables(ckpt_dir_or_file: PathLike) -> list[tuple[str, list[int]]]:
    """Each tensor's name and shape, by name."""
    return sorted(load_checkpoint(ckpt_dir_or_file).get_variable_to_shape_map().items())


def load_variable(ckpt_dir_or_file: PathLike, name: str) -> Any:
    return load_checkpoint(ckpt_dir_or_file).get_tensor(name.removesuffix(":0"))


def checkpoint_exists(checkpoint_prefix: PathLike) -> bool:
    return checkpoint.exists(os.fsdecode(checkpoint_prefix))
