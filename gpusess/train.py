"""Checkpoints and MetaGraphs, as `tf.compat.v1.train`."""

from gpusess.formats.checkpoint.state import get_checkpoint_state, latest_checkpoint
from gpusess.session.checkpoint_reader import (
    CheckpointReader,
    checkpoint_exists,
    list_variables,
    load_checkpoint,
    load_variable,
)
from gpusess.session.saver import Saver, export_meta_graph, import_meta_graph, write_graph
from gpusess.session.saver_graph import SaverDef

NewCheckpointReader = CheckpointReader

__all__ = [
    "CheckpointReader",
    "NewCheckpointReader",
    "Saver",
    "SaverDef",
    "checkpoint_exists",
    "export_meta_graph",
    "get_checkpoint_state",
    "import_meta_graph",
    "latest_checkpoint",
    "list_variables",
    "load_checkpoint",
    "load_variable",
    "write_graph",
]
