"""The text file `checkpoint`, which names the checkpoints of its folder and the latest of them."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from google.protobuf import text_format

from gpusess.formats import checkpoint, disk
from gpusess.formats.checkpoint import coding
from gpusess.formats.schema import Message, message_class

CheckpointState = message_class("CheckpointState")


def _state_path(folder: str, latest_filename: str | None) -> str:
    return os.path.join(folder, latest_filename or "checkpoint")


def get_checkpoint_state(
    checkpoint_dir: disk.PathLike, latest_filename: str | None = None
) -> Message | None:
    """The folder's CheckpointState, with its paths joined to the folder. None if it has none."""
    folder = os.fsdecode(checkpoint_dir)
    path = _state_path(folder, latest_filename)
    if not os.path.isfile(path):
        return None
    with disk.errors_naming(path), coding.decoding(path):
        text = Path(path).read_text("utf-8-sig")
        try:
            state = text_format.Parse(text, CheckpointState(), allow_unknown_field=True)
        except (text_format.ParseError, RecursionError) as error:
            raise ValueError(str(error)[:200]) from None
        if not state.model_checkpoint_path:
            raise ValueError("it names no checkpoint")
    state.model_checkpoint_path = os.path.join(folder, state.model_checkpoint_path)
    listed = state.all_model_checkpoint_paths
    listed[:] = [os.path.join(folder, prefix) for prefix in listed]
    return state


def latest_checkpoint(
    checkpoint_dir: disk.PathLike, latest_filename: str | None = None
) -> str | None:
    """The prefix of the folder's latest checkpoint, or None.

    A folder that was moved still names its old place, so the name is also sought in the folder.
    """
    state = get_checkpoint_state(checkpoint_dir, latest_filename)
    if state is None:
        return None
    recorded: str = state.model_checkpoint_path
    name = recorded.replace("\\", "/").rpartition("/")[2]
    moved = os.path.join(os.fsdecode(checkpoint_dir), name)
    return next(filter(checkpoint.exists, [recorded, moved]), None)


def write_state(
    folder: str, prefixes: Sequence[str], latest_filename: str | None, relative: bool
) -> None:
    """The last prefix is the latest. A path that is not absolute is always made relative."""
    paths = [
        x if os.path.isabs(x) and not relative else os.path.relpath(x, folder or ".")
        for x in prefixes
    ]
    state = CheckpointState(model_checkpoint_path=paths[-1], all_model_checkpoint_paths=paths)
    with disk.replacing(_state_path(folder, latest_filename)) as file:
        file.write(text_format.MessageToString(state).encode())
