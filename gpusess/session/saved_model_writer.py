"""Writes a session as a SavedModel with one signature."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from gpusess.errors import UnimplementedError
from gpusess.formats import files
from gpusess.formats.attrs import shape_proto
from gpusess.formats.disk import PathLike
from gpusess.formats.schema import Message, message_class
from gpusess.graph.collections import GraphKeys
from gpusess.graph.operation import Tensor
from gpusess.session.saved_model_loader import MAIN_OP_KEY, variables_prefix
from gpusess.session.saver import Saver
from gpusess.session.session import Session

SERVING = "serve"
DEFAULT_SERVING_SIGNATURE_DEF_KEY = "serving_default"
PREDICT_METHOD_NAME = "tensorflow/serving/predict"


def build_tensor_info(tensor: Tensor) -> Message:
    return message_class("TensorInfo")(
        name=tensor.name,
        dtype=tensor.dtype.as_datatype_enum,
        tensor_shape=shape_proto(tensor.shape),
    )


def simple_save(
    session: Session,
    export_dir: PathLike,
    inputs: Mapping[str, Tensor],
    outputs: Mapping[str, Tensor],
    legacy_init_op: Any = None,
) -> None:
    """Save to a new or empty folder, with the tag "serve" and the default signature."""
    folder, graph = os.fsdecode(export_dir), session.graph
    if os.path.isdir(folder) and os.listdir(folder):
        raise AssertionError(f"Export directory {folder!r} already exists, and isn't empty")
    if graph.get_collection(GraphKeys.ASSET_FILEPATHS):
        raise UnimplementedError.of("saving a graph that has assets is not supported")
    with graph.as_default():
        saver = Saver(allow_empty=True)
    saver.save(session, variables_prefix(folder), write_meta_graph=False, write_state=False)
    meta_graph = saver.export_meta_graph(graph=graph, clear_devices=True)
    meta_graph.meta_info_def.tags.append(SERVING)
    signature = meta_graph.signature_def[DEFAULT_SERVING_SIGNATURE_DEF_KEY]
    signature.method_name = PREDICT_METHOD_NAME
    for infos, tensors in ((signature.inputs, inputs), (signature.outputs, outputs)):
        for key, tensor in tensors.items():
            name = graph.as_graph_element(tensor).name  # A variable stands for its value.
            infos[key].CopyFrom(build_tensor_info(graph.get_tensor_by_name(name)))
    if legacy_init_op is not None:
        init_op = graph.as_operation(legacy_init_op)
        meta_graph.collection_def[MAIN_OP_KEY].node_list.value[:] = [init_op.name]
    message = message_class("SavedModel")(saved_model_schema_version=1, meta_graphs=[meta_graph])
    files.write_message(os.path.join(folder, files.SAVED_MODEL_NAMES[0]), message, as_text=False)
