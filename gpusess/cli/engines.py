"""The ways to run a model that `verify` compares."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from gpusess.cli.options import Request
from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.graph.importer import import_owned
from gpusess.model import Model
from gpusess.model.sessions import Settings, open_session
from gpusess.session.session import Session


class Engine(Protocol):
    def run_model(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        """The outputs, with the model loaded from its own files."""

    def open_graph(self, graph_def: Message) -> Any:
        """A session."""


class Gpusess:
    def __init__(self, request: Request, device: str, compiles: bool) -> None:
        self._device, self._compiles = device, compiles
        self.model = request.load(device)
        self._configure(self.model.session)

    def _configure(self, session: Session) -> None:
        for device in session._direct.devices.devices:
            device.generates_code = self._compiles

    def run_model(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        return list(self.model(**inputs).values())

    def open_graph(self, graph_def: Message) -> Session:
        session, pin = open_session(Settings(self._device))
        self._configure(session)
        with session.graph.device(pin):
            import_owned(session.graph, schema.adopt("GraphDef", graph_def), name="")
        return session


class TensorFlow:
    """On the CPU, with TensorFlow's own readers of checkpoints and SavedModels."""

    def __init__(self, model: Model) -> None:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        self._tf = importlib.import_module("tensorflow").compat.v1
        self._tf.logging.set_verbosity(self._tf.logging.FATAL)
        self._model = model

    def _session(self) -> Any:
        config = self._tf.ConfigProto(allow_soft_placement=True, device_count={"GPU": 0})
        return self._tf.Session(graph=self._tf.Graph(), config=config)

    def run_model(self, inputs: Mapping[str, Any]) -> Sequence[Any]:
        tf, model, source = self._tf, self._model, self._model.source
        session = (
            self.open_graph(source.graph_def) if source.meta_graph is None else self._session()
        )
        with session:
            if source.tags is not None:
                tf.saved_model.load(session, source.tags, str(source.folder), clear_devices=True)
            elif source.meta_graph is not None:
                meta_graph = tf.MetaGraphDef.FromString(source.meta_graph.SerializeToString())
                if saver := tf.train.import_meta_graph(meta_graph, clear_devices=True):
                    saver.restore(session, source.found.checkpoint)
            session.run([op.name for op in source.initializers])
            feeds = {model.feeds[key].name: value for key, value in inputs.items()}
            return list(session.run([tensor.name for tensor in model.fetches], feeds))

    def open_graph(self, graph_def: Message) -> Any:
        session = self._session()
        with session.graph.as_default():
            theirs = self._tf.GraphDef.FromString(graph_def.SerializeToString())
            self._tf.import_graph_def(theirs, name="")
        return session
