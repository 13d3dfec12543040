"""Runs TensorFlow graphs without TensorFlow. Names that `tf.compat.v1` has mean the same here."""

# Every name that is imported here is public.
# ruff: noqa: F401, F403
# mypy: implicit-reexport

import importlib.util
import typing

from gpusess import dtypes, errors
from gpusess.backend import Device, DeviceFactory, DeviceSpec, SessionOptions
from gpusess.dtypes import *
from gpusess.errors import OpError
from gpusess.formats.schema import (
    AttrValue,
    ConfigProto,
    GPUOptions,
    GraphDef,
    MetaGraphDef,
    NodeDef,
    RunMetadata,
    RunOptions,
)
from gpusess.formats.tensor_proto import make_ndarray
from gpusess.graph.building import constant, convert_to_tensor, make_tensor_proto, name_scope
from gpusess.graph.collections import GraphKeys
from gpusess.graph.defaults import get_default_session
from gpusess.graph.graph import Graph, device, get_default_graph, reset_default_graph
from gpusess.graph.importer import import_graph_def
from gpusess.graph.operation import Operation, Tensor
from gpusess.graph.shapes import constant_value as get_static_value
from gpusess.graph.sparse import SparseTensor, SparseTensorValue
from gpusess.graph.variables import Variable
from gpusess.session.factory import SessionFactory
from gpusess.session.session import InteractiveSession, Session
from gpusess.tensor_shape import TensorShape

if typing.TYPE_CHECKING:
    from gpusess import compat, graph_util, raw_ops, saved_model, tensors, train
    from gpusess.model import Model, load
    from gpusess.toolbox import *
else:

    def __getattr__(name: str) -> typing.Any:
        """The names above, each imported when it is first used."""
        if name.isidentifier() and not name.startswith("_"):
            if importlib.util.find_spec(f"{__name__}.{name}"):
                return importlib.import_module(f"{__name__}.{name}")
            home = "model" if name in ("Model", "load") else "toolbox"
            names = vars(importlib.import_module(f"{__name__}.{home}"))
            if name in names:
                return globals().setdefault(name, names[name])
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        modules = ["compat", "graph_util", "raw_ops", "saved_model", "tensors", "train"]
        toolbox = vars(importlib.import_module(f"{__name__}.toolbox"))
        return sorted({*globals(), *toolbox, *modules, "Model", "load"})
