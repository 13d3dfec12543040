"""The Saver, and MetaGraph files, as in `tf.compat.v1.train`."""

from __future__ import annotations

import numbers
import os
import re
import time
from collections.abc import Iterable, Mapping
from typing import Any

from gpusess.errors import PermissionDeniedError
from gpusess.formats import checkpoint, disk, files, schema
from gpusess.formats.checkpoint import state
from gpusess.formats.disk import PathLike
from gpusess.formats.schema import Message
from gpusess.graph.collection_defs import register_proto_function
from gpusess.graph.collections import GraphKeys
from gpusess.graph.graph import Graph, get_default_graph
from gpusess.graph.meta_graph import (
    ImportedMetaGraph,
    export_scoped_meta_graph,
    import_scoped_meta_graph,
)
from gpusess.graph.names import is_in_scope, prepend_scope, strip_scope
from gpusess.session.file_runs import granting_only
from gpusess.session.saver_graph import SaverDef, add_saver_nodes
from gpusess.session.session import Session

_NODE_FIELDS = ("filename_tensor_name", "save_tensor_name", "restore_op_name")
_SECONDS_PER_HOUR = 3600


class Saver:
    """Saves and restores variables, through the nodes that `saver_def` names or through new ones.

    `var_list` is variables, or a dict of them by checkpoint key; by default, the global ones. New
    nodes write one shard whatever `sharded` says, and always restore one tensor after another.
    """

    def __init__(
        self,
        var_list: Mapping[str, Any] | Iterable[Any] | None = None,
        reshape: bool = False,
        sharded: bool = False,
        max_to_keep: int | None = 5,
        keep_checkpoint_every_n_hours: float = 10000.0,
        name: str | None = None,
        restore_sequentially: bool = False,
        saver_def: Message = None,
        *,
        allow_empty: bool = False,
        write_version: int = SaverDef.V2,
        pad_step_number: bool = False,
        save_relative_paths: bool = False,
    ) -> None:
        if saver_def is not None:
            self.saver_def = schema.adopt("SaverDef", saver_def)
            for field in _NODE_FIELDS:
                if not getattr(saver_def, field):
                    raise ValueError(f"The saver_def has no {field}")
                setattr(self.saver_def, field, prepend_scope(getattr(saver_def, field), name))
        else:
            if var_list is None:
                var_list = get_default_graph().get_collection(GraphKeys.GLOBAL_VARIABLES)
            if allow_empty and not var_list:
                self.saver_def = SaverDef()
            else:
                self.saver_def = add_saver_nodes(var_list, name, reshape, write_version)
            self.saver_def.max_to_keep = max_to_keep or 0
            self.saver_def.keep_checkpoint_every_n_hours = keep_checkpoint_every_n_hours
        self._pad_step_number = pad_step_number
        self._save_relative_paths = save_relative_paths
        self._saved_at: dict[str, float] = {}  # By prefix, oldest first.
        self._last_kept_for_good = time.time()

    @staticmethod
    def from_proto(saver_def: Message, import_scope: str | None = None) -> Saver:
        return Saver(saver_def=saver_def, name=import_scope)

    def to_proto(self, export_scope: str | None = None) -> Message:
        """The SaverDef, or None if the nodes are outside the scope."""
        proto = schema.adopt("SaverDef", self.saver_def)
        for field in _NODE_FIELDS:
            if not is_in_scope(getattr(proto, field), export_scope):
                return None
            setattr(proto, field, strip_scope(getattr(proto, field), export_scope))
        return proto

    def as_saver_def(self) -> Message:
        return self.saver_def

    @property
    def last_checkpoints(self) -> list[str]:
        """The prefixes that count toward `max_to_keep`, oldest first."""
        return list(self._saved_at)

    def recover_last_checkpoints(self, checkpoint_paths: Iterable[str]) -> None:
        """Count the checkpoints of an earlier process toward `max_to_keep`."""
        found = {path: checkpoint.files_of(path) for path in checkpoint_paths}
        self._saved_at = {x: os.path.getmtime(paths[0]) for x, paths in found.items() if paths}

    def restore(self, sess: Session, save_path: PathLike | None) -> None:
        """If this fails, no variable has changed."""
        if not self.saver_def.restore_op_name:
            return
        if save_path is None:
            raise ValueError("Can't load save_path when it is None.")
        prefix = os.fsdecode(save_path)
        if not checkpoint.exists(prefix):
            raise ValueError(f"The passed save_path is not a valid checkpoint: {prefix}")
        with granting_only(restore=[prefix]):
            sess.run(sess.graph.as_operation(self.saver_def.restore_op_name), self._feed(prefix))

    def _feed(self, prefix: str) -> dict[str, bytes]:
        return {self.saver_def.filename_tensor_name: os.fsencode(prefix)}

    def save(
        self,
        sess: Session,
        save_path: PathLike,
        global_step: Any = None,
        latest_filename: str | None = None,
        meta_graph_suffix: str = "meta",
        write_meta_graph: bool = True,
        write_state: bool = True,
        strip_default_attrs: bool = False,
    ) -> str | None:
        """Gives the prefix to restore from. Older checkpoints go only once this one is recorded."""
        if not isinstance(sess, Session):
            raise TypeError(f"'sess' must be a Session, not {type(sess).__name__}")
        if os.path.dirname(latest_filename or ""):
            raise ValueError("'latest_filename' must not contain path components")
        prefix = os.fsdecode(save_path)
        if global_step is not None:
            is_number = isinstance(global_step, numbers.Real)
            step = global_step if is_number else sess.run(global_step)
            prefix += f"-{int(step):08d}" if self._pad_step_number else f"-{int(step)}"
        if os.path.basename(prefix) == (latest_filename or "checkpoint"):
            raise ValueError(f"{prefix!r} is the name of the file that lists the checkpoints")

        def write(prefix: str) -> str | None:
            saved = self._run_save(sess, prefix) if self.saver_def.save_tensor_name else None
            if write_meta_graph:
                path = checkpoint.meta_graph_path(prefix, meta_graph_suffix)
                self.export_meta_graph(
                    path, graph=sess.graph, strip_default_attrs=strip_default_attrs
                )
            return saved

        # V1 shards are replaced one at a time, so the state file names a spare copy meanwhile.
        spare = None
        if write_state and checkpoint.exists(prefix + checkpoint.V1_SHARDS):
            spare = write(disk.temporary_name(prefix))
        if spare:
            self._write_state([*self._saved_at, spare], latest_filename)
        saved = write(prefix)
        if saved and write_state:
            self._record(saved, latest_filename, meta_graph_suffix)
        if spare:
            checkpoint.remove(spare, meta_graph_suffix)
        return saved

    def _run_save(self, sess: Session, prefix: str) -> str:
        """What the graph answers is recorded, and deleted once it is old. So it must be ours."""
        with granting_only(save=[prefix]):
            answer = sess.run(self.saver_def.save_tensor_name, self._feed(prefix))
        saved = os.fsdecode(answer) if isinstance(answer, bytes) else ""
        if not re.fullmatch(re.escape(prefix) + r"(-\?{5}-of-\d{5})?", saved):
            raise PermissionDeniedError.of(
                f"The graph was asked to save to {prefix!r}, but says that it saved to {answer!r}"
            )
        return saved

    def _write_state(self, prefixes: list[str], latest_filename: str | None) -> None:
        folder = os.path.dirname(prefixes[-1])
        state.write_state(folder, prefixes, latest_filename, self._save_relative_paths)

    def _record(self, prefix: str, latest_filename: str | None, meta_graph_suffix: str) -> None:
        times = [(x, when) for x, when in self._saved_at.items() if not _is_same(x, prefix)]
        times.append((prefix, time.time()))
        limit = max(self.saver_def.max_to_keep, 0)
        kept, expired = (dict(times[-limit:]), times[:-limit]) if limit else ({}, [])
        self._write_state(list(kept) or [prefix], latest_filename)
        self._saved_at = kept
        interval = self.saver_def.keep_checkpoint_every_n_hours * _SECONDS_PER_HOUR
        for old, when in expired:
            if interval and when > self._last_kept_for_good + interval:
                self._last_kept_for_good += interval
            else:
                checkpoint.remove(old, meta_graph_suffix)

    def export_meta_graph(
        self,
        filename: PathLike | None = None,
        collection_list: Iterable[str] | None = None,
        as_text: bool = False,
        export_scope: str | None = None,
        **options: Any,
    ) -> Message:
        """As the function `export_meta_graph`, with this saver."""
        saver_def = self.to_proto(export_scope) if self.saver_def.save_tensor_name else None
        return export_meta_graph(
            filename,
            saver_def=saver_def,
            collection_list=collection_list,
            as_text=as_text,
            export_scope=export_scope,
            **options,
        )


register_proto_function(GraphKeys.SAVERS, "SaverDef", Saver.from_proto)


def _is_same(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def export_meta_graph(
    filename: PathLike | None = None,
    meta_info_def: Message = None,
    graph_def: Message = None,
    saver_def: Message = None,
    collection_list: Iterable[str] | None = None,
    as_text: bool = False,
    graph: Graph | None = None,
    export_scope: str | None = None,
    clear_devices: bool = False,
    *,
    strip_default_attrs: bool = False,
) -> Message:
    """The MetaGraphDef of a graph, which is also written to `filename` if there is one."""
    meta_graph = export_scoped_meta_graph(
        graph,
        export_scope,
        graph_def=graph_def,
        meta_info_def=meta_info_def,
        saver_def=saver_def,
        collection_list=collection_list,
        clear_devices=clear_devices,
        strip_default_attrs=strip_default_attrs,
    )
    if filename:
        files.write_message(filename, meta_graph, as_text)
    return meta_graph


def import_meta_graph(
    meta_graph_or_file: Message | PathLike,
    clear_devices: bool = False,
    import_scope: str | None = None,
    **options: Any,
) -> Saver | None:
    """Add a MetaGraph to the default graph. Gives its saver, or None if it has no variables.

    The options are those of `import_scoped_meta_graph`, such as `input_map`.
    """
    if isinstance(meta_graph_or_file, str | bytes | os.PathLike):
        meta_graph = files.read_meta_graph(meta_graph_or_file)
        (options.get("graph") or get_default_graph()).files.allow_folder_of(meta_graph_or_file)
        with files.loading(meta_graph_or_file):
            options["take_ownership"] = True
            return import_meta_graph(meta_graph, clear_devices, import_scope, **options)
    imported = import_scoped_meta_graph(
        meta_graph_or_file, clear_devices, import_scope=import_scope, **options
    )
    return saver_of(meta_graph_or_file, imported)


def saver_of(meta_graph: Message, imported: ImportedMetaGraph) -> Saver | None:
    if meta_graph.saver_def.restore_op_name:
        return Saver(saver_def=meta_graph.saver_def, name=imported.scope)
    by_key: dict[str, list[Any]] = {}
    for variable in imported.variables.values():
        if variable.op.type != "Const":  # Freezing leaves a variable in its collection.
            part = variable.save_slice_info
            key = strip_scope(part.full_name if part else variable.op.name, imported.scope)
            by_key.setdefault(key, []).append(variable)
    return Saver(by_key) if by_key else None


def write_graph(
    graph_or_graph_def: Graph | Message, logdir: PathLike, name: str, as_text: bool = True
) -> str:
    """Gives the path of the file."""
    graph_def = graph_or_graph_def
    if isinstance(graph_def, Graph):
        graph_def = graph_def.as_graph_def()
    path = os.path.join(os.fsdecode(logdir), name)
    files.write_message(path, graph_def, as_text)
    return path
