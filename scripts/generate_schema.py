"""Regenerate gpusess/formats/data from the installed TensorFlow: python scripts/generate_schema.py

The message schema and the op signatures are facts about TensorFlow's file formats. Descriptions
and code-generation options are left out.
"""

import importlib
from pathlib import Path

from google.protobuf import descriptor_pb2
from tensorflow.core.framework import op_def_pb2
from tensorflow.python.client import pywrap_tf_session

DATA = Path(__file__).parent.parent / "gpusess" / "formats" / "data"
ROOTS = [
    "core.example.example",
    "core.framework.device_attributes",
    "core.framework.summary",
    "core.framework.variable",
    "core.protobuf.config",
    "core.protobuf.control_flow",
    "core.protobuf.queue_runner",
    "core.protobuf.saved_model",
    "core.protobuf.tensor_bundle",
    "core.protobuf.trackable_object_graph",
    "core.util.saved_tensor_slice",
    "python.training.checkpoint_state",
]


def add_with_dependencies(file, files):
    if file.name in files:
        return
    for dependency in file.dependencies:
        add_with_dependencies(dependency, files)
    files[file.name] = descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb)
    files[file.name].ClearField("options")


def schema():
    files = {}
    for root in ROOTS:
        add_with_dependencies(importlib.import_module(f"tensorflow.{root}_pb2").DESCRIPTOR, files)
    return descriptor_pb2.FileDescriptorSet(file=files.values())


def op_signatures():
    ops = op_def_pb2.OpList.FromString(
        pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    )
    for op in ops.op:
        op.ClearField("summary")
        op.ClearField("deprecation")
        for part in [op, *op.input_arg, *op.output_arg, *op.attr]:
            part.ClearField("description")
    return op_def_pb2.OpList(op=sorted(ops.op, key=lambda op: op.name))


if __name__ == "__main__":
    (DATA / "schema.binpb").write_bytes(schema().SerializeToString(deterministic=True))
    (DATA / "ops.binpb").write_bytes(op_signatures().SerializeToString(deterministic=True))
