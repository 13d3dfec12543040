"""Turns a loaded model into bytes, and back in a process that cannot see its files."""

from __future__ import annotations

import os
import tempfile
import weakref
from pathlib import Path
from typing import Any, NamedTuple

from gpusess.formats import checkpoint, schema
from gpusess.formats.files import Kind
from gpusess.formats.locate import FoundModel
from gpusess.formats.schema import Message
from gpusess.graph.collections import GraphKeys
from gpusess.graph.meta_graph import ImportedMetaGraph
from gpusess.graph.variables import Variable
from gpusess.model.dependencies import VARIABLE_TYPES
from gpusess.model.source import Source, variables_among
from gpusess.session.saved_model_loader import ASSETS_DIRECTORY, variables_prefix
from gpusess.session.saver import saver_of
from gpusess.session.session import Session


class Snapshot(NamedTuple):
    """The weights are the session's present ones, so a model that was trained on stays trained."""

    kind: Kind
    path: str
    message: bytes
    files: dict[str, bytes]  # A checkpoint and assets, laid out as in a SavedModel's folder.
    checkpoint: str | None  # The prefix among those files.
    values: dict[str, Any]  # Of the variables of a GraphDef, which has no saver, by tensor name.


def take(session: Session, source: Source) -> Snapshot:
    session._require_open()
    found = source.found
    message = found.message
    if len(getattr(message, "meta_graphs", ())) > 1:
        message = schema.message_class("SavedModel")(meta_graphs=[source.meta_graph])
    files, prefix, values = {}, None, {}
    if found.kind == "GraphDef":
        values = _present_values(session)
    else:
        with tempfile.TemporaryDirectory() as folder:
            prefix = _save(session, source.meta_graph, folder)
            files = _read_tree(Path(folder), Path(folder))
    if found.kind == "SavedModel":
        assets = source.folder / ASSETS_DIRECTORY
        session.graph.files.require_readable(*map(str, assets.rglob("*")))
        files |= _read_tree(assets, source.folder)
    return Snapshot(found.kind, found.path, message.SerializeToString(), files, prefix, values)


def _read_tree(folder: Path, root: Path) -> dict[str, bytes]:
    paths = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def _save(session: Session, meta_graph: Message, folder: str) -> str | None:
    """Through the model's own saver, which also knows its mutable tables."""
    variables = session.graph.get_collection(GraphKeys.GLOBAL_VARIABLES)
    with session.graph.as_default():
        saver = saver_of(meta_graph, ImportedMetaGraph("", {x.name: x for x in variables}, None))
    has_state = any(
        op.type.startswith("Mutable") or op.type in VARIABLE_TYPES
        for op in session.graph.get_operations()
    )
    if saver is None or not has_state:
        return None
    prefix = variables_prefix(folder)
    saved = saver.save(session, prefix, write_meta_graph=False, write_state=False) or prefix
    return Path(os.path.relpath(prefix if checkpoint.exists(prefix) else saved, folder)).as_posix()


def _present_values(session: Session) -> dict[str, Any]:
    graph = session.graph
    with graph.as_default():
        ops = variables_among(graph, graph.get_operations())
        variables = [Variable.from_handle(op.outputs[0]) for op in ops]
        flags = session.run([x.is_initialized() for x in variables]) if variables else []
        reads = {x.name: x.value() for x, has in zip(variables, flags, strict=True) if has}
    return session.run(reads) if reads else {}


def restore(snapshot: Snapshot, session: Session, pin: str) -> Source:
    """Load a snapshot into a new session."""
    message = schema.message_class(snapshot.kind).FromString(snapshot.message)
    folder = tempfile.TemporaryDirectory(prefix="gpusess-")
    root = Path(folder.name)
    for name, data in snapshot.files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    prefix = snapshot.checkpoint and str(root / snapshot.checkpoint)
    source = Source(
        FoundModel(snapshot.kind, message, str(root / Path(snapshot.path).name), prefix)
    )
    source.load_into(session, pin)
    if (root / ASSETS_DIRECTORY).exists():  # A run may open them, so they last as the session does.
        weakref.finalize(session, folder.cleanup)
    else:
        folder.cleanup()
    if snapshot.values:
        find = session.graph.get_tensor_by_name
        session.run([Variable.from_handle(find(x)).assign(y) for x, y in snapshot.values.items()])
        source.has_weights = True
    return source
