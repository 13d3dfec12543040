"""Loads a SavedModel into a session: its graph, then its variables, then its init op."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import Any

from google.protobuf.message import DecodeError

from gpusess.errors import DataLossError, NotFoundError
from gpusess.formats import checkpoint, files
from gpusess.formats.disk import PathLike
from gpusess.formats.schema import Message, message_class
from gpusess.graph.meta_graph import import_scoped_meta_graph
from gpusess.graph.names import prepend_scope, tensor_name
from gpusess.session.file_runs import granting_only
from gpusess.session.saver import saver_of
from gpusess.session.session import Session

ASSETS_DIRECTORY = "assets"
ASSETS_KEY = "saved_model_assets"
INIT_OP_SIGNATURE_KEY = "__saved_model_init_op"
LEGACY_INIT_OP_KEY = "legacy_init_op"
MAIN_OP_KEY = "saved_model_main_op"
VARIABLES_DIRECTORY = VARIABLES_FILENAME = "variables"


def load(
    sess: Session,
    tags: Iterable[str],
    export_dir: PathLike,
    import_scope: str | None = None,
    **options: Any,
) -> Message:
    """Load the MetaGraph that has exactly these tags, and give its MetaGraphDef.

    The options are those of `train.import_meta_graph`, such as `clear_devices`.
    """
    path = os.fsdecode(export_dir)
    meta_graph = select_meta_graph(files.read_saved_model(path), tags)
    model_file = files.saved_model_file(path) or path
    folder = os.path.dirname(model_file)
    sess.graph.files.allow_folder_of(model_file)
    with files.loading(path):
        load_meta_graph(sess, meta_graph, folder, import_scope, **options)
    return meta_graph


def contains_saved_model(export_dir: PathLike) -> bool:
    return files.saved_model_file(os.fsdecode(export_dir)) is not None


def variables_prefix(folder: str) -> str:
    return os.path.join(folder, VARIABLES_DIRECTORY, VARIABLES_FILENAME)


def select_meta_graph(saved_model: Message, tags: Iterable[str]) -> Message:
    wanted = {tags} if isinstance(tags, str) else set(tags)
    available = [sorted(x.meta_info_def.tags) for x in saved_model.meta_graphs]
    if sorted(wanted) not in available:
        raise RuntimeError(
            f"The SavedModel has no MetaGraphDef with the tags {sorted(wanted)}. "
            f"Its sets of tags are: {', '.join(map(str, available))}"
        )
    return saved_model.meta_graphs[available.index(sorted(wanted))]


def load_meta_graph(
    session: Session,
    meta_graph: Message,
    folder: str,
    import_scope: str | None = None,
    **options: Any,
) -> None:
    """Load one MetaGraph of the SavedModel in a folder. The graph takes over its `graph_def`."""
    rules = session.graph.files
    rules.allow_reading(folder)
    with session.graph.as_default():
        imported = import_scoped_meta_graph(
            meta_graph, import_scope=import_scope, take_ownership=True, **options
        )
        saver = saver_of(meta_graph, imported)
    prefix = variables_prefix(folder)
    if saver and checkpoint.exists(prefix):
        rules.require_readable(*checkpoint.files_of(prefix))  # Once fed, it is the caller's.
        saver.restore(session, prefix)
    elif saver and any(x.op.type != "Const" for x in imported.variables.values()):
        raise NotFoundError.of(f"The SavedModel has variables, but no '{prefix}.index'")
    if init_op := _init_op(meta_graph):
        feeds = {
            prepend_scope(tensor_name(asset.tensor_info.name), imported.scope): os.fsencode(
                _asset_path(folder, asset.filename)
            )
            for asset in _assets(meta_graph, folder)
        }
        with granting_only():
            session.run(session.graph.as_operation(prepend_scope(init_op, imported.scope)), feeds)


def _init_op(meta_graph: Message) -> str | None:
    """Each generation of exporter names it in a way of its own."""
    if INIT_OP_SIGNATURE_KEY in meta_graph.signature_def:
        outputs = meta_graph.signature_def[INIT_OP_SIGNATURE_KEY].outputs
        return str(outputs[INIT_OP_SIGNATURE_KEY].name)
    for key in (MAIN_OP_KEY, LEGACY_INIT_OP_KEY):
        if key in meta_graph.collection_def:
            names = meta_graph.collection_def[key].node_list.value
            if len(names) != 1:
                raise RuntimeError(f"The collection {key!r} must hold one op, not {len(names)}")
            return str(names[0])
    return None


def _assets(meta_graph: Message, folder: str) -> list[Message]:
    if meta_graph.asset_file_def or ASSETS_KEY not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed = meta_graph.collection_def[ASSETS_KEY].any_list.value
    try:
        return [message_class("AssetFileDef").FromString(x.value) for x in packed]
    except DecodeError:
        raise DataLossError.of(f"The SavedModel {folder!r} has a damaged list of assets") from None


def _asset_path(folder: str, filename: str) -> str:
    """Some exporters record where the file was on their machine, and copy it in under its name."""
    if os.path.isabs(filename) or os.pardir in filename.split("/"):
        filename = os.path.basename(filename)
    return os.path.join(folder, ASSETS_DIRECTORY, filename)
