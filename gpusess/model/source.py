"""Brings a model of any format into a session, with its weights and tables."""

from __future__ import annotations

import logging
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from gpusess import dtypes
from gpusess.formats import checkpoint
from gpusess.formats.files import BadModelError, MissingModelError
from gpusess.formats.locate import FoundModel
from gpusess.formats.schema import Message
from gpusess.graph.collections import GraphKeys
from gpusess.graph.graph import Graph
from gpusess.graph.importer import import_owned
from gpusess.graph.meta_graph import import_scoped_meta_graph
from gpusess.graph.operation import Operation, Tensor
from gpusess.model import dependencies
from gpusess.session import saved_model_loader
from gpusess.session.saver import saver_of
from gpusess.session.session import Session

_logger = logging.getLogger("gpusess")

_LEARNING_PHASE = re.compile(r"(.*/)?keras_learning_phase(_\d+)?")
_TABLE_INITIALIZERS = ("InitializeTable", "LookupTableImport")


class Source:
    """One graph of a model file. `meta_graph` is None for a plain GraphDef."""

    def __init__(self, found: FoundModel, tags: Iterable[str] | None = None) -> None:
        self.found = found
        self.folder = Path(found.folder).absolute()  # The working directory may change.
        self.has_weights = found.kind != "GraphDef"  # If not, variables need their initializers.
        self.initializers: list[Operation] = []  # Those that `initialize` ran.
        self.meta_graph: Message = None
        if found.kind == "SavedModel":
            self.meta_graph = _select(found, tags)
        elif tags is not None:
            raise ValueError(f"{found.path!r} is a {found.kind}; only a SavedModel has tags")
        elif found.kind == "MetaGraphDef":
            self.meta_graph = found.message
        self.graph_def = found.message if self.meta_graph is None else self.meta_graph.graph_def

    @property
    def tags(self) -> list[str] | None:
        is_tagged = self.found.kind == "SavedModel"
        return list(self.meta_graph.meta_info_def.tags) if is_tagged else None

    @property
    def signatures(self) -> dict[str, Message]:
        listed = {} if self.meta_graph is None else self.meta_graph.signature_def
        return {key: listed[key] for key in sorted(listed) if not key.startswith("__saved_model")}

    def load_into(self, session: Session, device: str) -> None:
        """Import the graph, with every node asking for `device`, and restore its checkpoint.

        The session's graph takes over the message, so this works once.
        """
        session.graph.files.allow_folder_of(self.found.path)
        try:
            _adapt(self.graph_def, device)
            if self.found.kind == "SavedModel":
                saved_model_loader.load_meta_graph(session, self.meta_graph, str(self.folder))
            elif self.found.kind == "MetaGraphDef":
                self._load_meta_graph(session)
            else:
                import_owned(session.graph, self.graph_def, name="")
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            message = f"{self.found.path!r} is not a valid {self.found.kind}: {error.args[0]}"
            raise BadModelError.of(message) from None

    def _load_meta_graph(self, session: Session) -> None:
        with session.graph.as_default():
            imported = import_scoped_meta_graph(self.meta_graph, take_ownership=True)
            saver = saver_of(self.meta_graph, imported)
        if saver and self.found.checkpoint:
            session.graph.files.require_readable(*checkpoint.files_of(self.found.checkpoint))
            saver.restore(session, self.found.checkpoint)
        elif saver and variables_among(session.graph, session.graph.get_operations()):
            raise MissingModelError.of(
                f"{self.found.path!r} has variables, but no checkpoint of the same name beside it"
            )

    def initialize(
        self, session: Session, outputs: Collection[Tensor], fed: Collection[Tensor]
    ) -> None:
        """Fill the tables and variables that the outputs need and that no checkpoint holds."""
        if self.found.kind == "SavedModel":  # It names an init op, which has run.
            return
        graph = session.graph
        needed = dependencies.needed_by([tensor.op for tensor in outputs], fed)
        variables = variables_among(graph, needed)
        if self.has_weights:
            local = {x.op for x in graph.get_collection(GraphKeys.LOCAL_VARIABLES)}
            variables = [op for op in variables if op in local]
        elif variables:
            _logger.warning(
                "%r is not frozen and has no checkpoint, so its %d variables have their initial "
                "values, not trained ones. Load the checkpoint's folder if you have it.",
                self.found.path,
                len(variables),
            )
        assignments = filter(None, (graph.find_operation(f"{x.name}/Assign") for x in variables))
        self.initializers = [*assignments, *_table_initializers(graph, needed)]
        if self.initializers:
            session.run(self.initializers)


def variables_among(graph: Graph, ops: Iterable[Operation]) -> list[Operation]:
    chosen = {op for op in ops if op.type in dependencies.VARIABLE_TYPES}
    return [op for op in graph.get_operations() if op in chosen]


def _select(found: FoundModel, tags: Iterable[str] | None) -> Message:
    graphs = found.message.meta_graphs
    if tags is None and len(graphs) == 1:
        return graphs[0]
    try:
        return saved_model_loader.select_meta_graph(
            found.message, "serve" if tags is None else tags
        )
    except RuntimeError as error:
        raise ValueError(f"{found.folder!r}: {error}") from None


def _adapt(graph_def: Message, device: str) -> None:
    """Drop the devices of the machine that wrote the file, and put Keras in inference mode."""
    for function in graph_def.library.function:
        for node in function.node_def:
            node.ClearField("device")
    for node in list(graph_def.node):
        node.device = device
        if node.op == "Placeholder" and _LEARNING_PHASE.fullmatch(node.name):
            _default_to_false(graph_def, node)


def _default_to_false(graph_def: Message, placeholder: Message) -> None:
    """That is what Keras feeds to predict, and what its later versions put in the graph."""
    dtype = placeholder.attr["dtype"].type
    if dtypes.as_dtype(dtype) is dtypes.bool or dtypes.as_dtype(dtype).is_integer:
        default = graph_def.node.add(name=f"{placeholder.name}/inference", op="Const")
        default.attr["dtype"].type = default.attr["value"].tensor.dtype = dtype
        placeholder.op = dependencies.OPTIONAL_PLACEHOLDER
        placeholder.input.insert(0, default.name)
        placeholder.attr["shape"].shape.SetInParent()


def _table_initializers(graph: Graph, needed: set[Operation]) -> list[Operation]:
    """The same ops also restore tables from checkpoints, and fill them from placeholders."""
    return [
        op
        for op in graph.get_operations()
        if op.type.startswith(_TABLE_INITIALIZERS)
        and op.inputs[0].op in needed
        and not any(
            dependencies.must_be_fed(source) or source.type.startswith("Restore")
            for source in dependencies.needed_by([op])
        )
    ]
