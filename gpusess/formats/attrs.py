"""AttrValue to and from Python values."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpusess.dtypes import as_dtype
from gpusess.formats import tensor_proto
from gpusess.formats.schema import AttrValue, Message, message_class
from gpusess.tensor_shape import TensorShape

_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}
_FIELDS |= {name: name for name in ("type", "shape", "tensor", "func")}
_DECODERS: dict[str, Any] = {"type": as_dtype, "shape": TensorShape}


def field_of(attr_type: str) -> tuple[str | None, bool]:
    """The field of an AttrValue for a type such as `list(int)`, and whether it is in the list."""
    is_list = attr_type.startswith("list(")
    return _FIELDS.get(attr_type[5:-1] if is_list else attr_type), is_list


def holds(attr: Message, field: str | None, is_list: bool) -> bool:
    found = attr.WhichOneof("value")
    if not is_list:
        return bool(found == field)
    return found in ("list", None) and all(x.name == field for x, _ in attr.list.ListFields())


def decode(attr: Message) -> Any:
    """bytes, int, float, bool, DType, TensorShape, TensorProto, NameAttrList, or a list."""
    field = attr.WhichOneof("value")
    if field in ("list", None):
        for described, items in attr.list.ListFields():
            convert = _DECODERS.get(described.name)
            return [convert(item) for item in items] if convert else list(items)
        return []
    value = getattr(attr, field)
    return _DECODERS[field](value) if field in _DECODERS else value


def encode(attr_type: str, value: Any) -> Message:
    """The AttrValue for an attribute whose OpDef type is, say, `int` or `list(shape)`."""
    field, is_list = field_of(attr_type)
    if field is None:
        raise ValueError(f"{attr_type!r} is not a type of attribute")
    if is_list:
        return AttrValue(list={field: [_encode_item(field, item) for item in value]})
    return AttrValue(**{field: _encode_item(field, value)})


def shape_proto(shape: TensorShape) -> Message:
    dims = [{"size": -1 if size is None else size} for size in shape.dims or ()]
    return message_class("TensorShapeProto")(dim=dims, unknown_rank=shape.dims is None)


def _encode_item(field: str, value: Any) -> Any:
    if field == "s" and isinstance(value, str):
        return value.encode()
    if field == "type":
        return as_dtype(value).as_datatype_enum
    if field == "shape":
        return shape_proto(TensorShape(value))
    if field == "tensor" and isinstance(value, np.ndarray):
        return tensor_proto.from_ndarray(value)
    if field == "func" and isinstance(value, str):
        return {"name": value}
    return value.item() if isinstance(value, np.generic) else value
