"""Runs TensorFlow graphs without TensorFlow. Names that `tf.compat.v1` has mean the same here."""

from gpusess import dtypes, errors, saved_model, train
from gpusess.backend import DeviceFactory, DeviceSpec, SessionOptions
from gpusess.dtypes import DType, as_dtype
from gpusess.formats.schema import ConfigProto, GPUOptions, GraphDef, NodeDef
from gpusess.graph.graph import Graph, device, get_default_graph, reset_default_graph
from gpusess.graph.importer import import_graph_def
from gpusess.graph.operation import Operation, Tensor
from gpusess.session.factory import SessionFactory
from gpusess.session.session import Session
from gpusess.tensor_shape import TensorShape

__all__ = [
    "ConfigProto",
    "DType",
    "DeviceFactory",
    "DeviceSpec",
    "GPUOptions",
    "Graph",
    "GraphDef",
    "NodeDef",
    "Operation",
    "Session",
    "SessionFactory",
    "SessionOptions",
    "Tensor",
    "TensorShape",
    "as_dtype",
    "device",
    "dtypes",
    "errors",
    "get_default_graph",
    "import_graph_def",
    "reset_default_graph",
    "saved_model",
    "train",
]
