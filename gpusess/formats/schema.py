"""TensorFlow's protobuf messages, in a descriptor pool of our own.

Generated `_pb2` modules would clash with TensorFlow's when both are in one process. The price is
that our messages cross to TensorFlow's classes only as bytes.
"""

from __future__ import annotations

import copyreg
import functools
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

type Message = Any  # The classes are made at run time, so a type checker cannot see fields.

DATA = Path(__file__).with_name("data")

_POOL = descriptor_pool.DescriptorPool()
for _file in descriptor_pb2.FileDescriptorSet.FromString((DATA / "schema.binpb").read_bytes()).file:
    _POOL.Add(_file)


@functools.cache
def message_class(name: str) -> Any:
    """The class of the message `tensorflow.<name>`."""
    made = message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"tensorflow.{name}"))
    copyreg.pickle(made, lambda message: (_parse, (name, message.SerializeToString())))
    return made


def _parse(name: str, data: bytes) -> Message:
    return message_class(name).FromString(data)


def adopt(name: str, message: Message) -> Message:
    """A private copy of a message, which may be of our class or of TensorFlow's."""
    if getattr(getattr(message, "DESCRIPTOR", None), "full_name", "") != f"tensorflow.{name}":
        raise TypeError(f"Expected a {name} message, got {type(message).__name__}")
    if type(message) is not message_class(name):
        return _parse(name, message.SerializeToString())
    copy = message_class(name)()
    copy.CopyFrom(message)
    return copy


AttrValue = message_class("AttrValue")
ConfigProto = message_class("ConfigProto")
GPUOptions = message_class("GPUOptions")
GraphDef = message_class("GraphDef")
MetaGraphDef = message_class("MetaGraphDef")
NodeDef = message_class("NodeDef")
RunMetadata = message_class("RunMetadata")
RunOptions = message_class("RunOptions")
TensorProto = message_class("TensorProto")
