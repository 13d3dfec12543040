"""The signatures of TensorFlow's ops: their arguments, attributes and attribute defaults."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from typing import NamedTuple

from gpusess.dtypes import DType, as_dtype
from gpusess.errors import InvalidArgumentError, UnimplementedError
from gpusess.formats import attrs as attr_values
from gpusess.formats import schema
from gpusess.formats.schema import Message
from gpusess.limits import MAX_LIST_LENGTH


class BadAttributeError(InvalidArgumentError, ValueError):
    """TensorFlow raises ValueError for this in an import, and InvalidArgumentError in a run."""


class UnsupportedTypeError(UnimplementedError, TypeError):
    """An attribute names a dtype that gpusess lacks."""


class Argument(NamedTuple):
    """An input or output of an op, which stands for one tensor or for a list of them."""

    name: str
    type: int
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_ref: bool

    @property
    def is_list(self) -> bool:
        return bool(self.number_attr or self.type_list_attr)


class OpSignature:
    """An OpDef in a form that is quick to read. A function's signature is one too."""

    def __init__(self, op_def: Message) -> None:
        self.op_def = op_def
        self.name: str = op_def.name
        self.is_stateful: bool = op_def.is_stateful
        self.inputs = [_argument(argument) for argument in op_def.input_arg]
        self.outputs = [_argument(argument) for argument in op_def.output_arg]
        self.attr_types: dict[str, str] = {attr.name: attr.type for attr in op_def.attr}
        self._fields = {attr.name: attr_values.field_of(attr.type) for attr in op_def.attr}
        self._minimums = {
            x.name: x.minimum for x in op_def.attr if x.has_minimum and x.type == "int"
        }
        self._choices = {
            x.name: list(x.allowed_values.list.s) for x in op_def.attr if x.allowed_values.list.s
        }
        self.defaults: dict[str, Message] = {
            attr.name: attr.default_value for attr in op_def.attr if attr.HasField("default_value")
        }

    def attr(self, attrs: Mapping[str, Message], name: str) -> Message:
        """A node's AttrValue. Most real files leave out some that have defaults."""
        if name not in attrs:
            if name in self.defaults:
                return self.defaults[name]
            raise BadAttributeError.of(f"the attribute {name!r} is missing")
        attr = attrs[name]
        if name in self._fields and not attr_values.holds(attr, *self._fields[name]):
            raise BadAttributeError.of(f"the attribute {name!r} is no {self.attr_types[name]}")
        if name in self._minimums and attr.i < self._minimums[name]:
            raise BadAttributeError.of(
                f"the attribute {name!r} is {attr.i}, but must be at least {self._minimums[name]}"
            )
        if attr.s and name in self._choices and attr.s not in self._choices[name]:
            choices = b", ".join(self._choices[name]).decode(errors="replace")
            raise BadAttributeError.of(
                f"the attribute {name!r} is {attr.s!r}, not one of {choices}"
            )
        return attr

    def count(self, attrs: Mapping[str, Message], argument: Argument) -> int:
        """How many tensors an argument stands for."""
        if argument.number_attr:
            count: int = self.attr(attrs, argument.number_attr).i
            if not 0 <= count <= MAX_LIST_LENGTH:
                raise BadAttributeError.of(
                    f"the attribute {argument.number_attr!r} asks for {count:,} tensors; "
                    f"the limit is {MAX_LIST_LENGTH:,}"
                )
            return count
        if argument.type_list_attr:
            return len(self.attr(attrs, argument.type_list_attr).list.type)
        return 1

    def dtypes(self, attrs: Mapping[str, Message], arguments: list[Argument]) -> list[DType]:
        """The dtype of each tensor of `self.inputs` or `self.outputs`."""
        result: list[DType] = []
        for argument in arguments:
            if argument.type_list_attr:
                found = [_dtype(t) for t in self.attr(attrs, argument.type_list_attr).list.type]
            else:
                found = [_dtype(argument.type or self.attr(attrs, argument.type_attr).type)]
                found *= self.count(attrs, argument)
            result += [dtype.as_ref for dtype in found] if argument.is_ref else found
        return result


def _dtype(number: int) -> DType:
    try:
        return as_dtype(number)
    except TypeError as error:
        raise UnsupportedTypeError.of(str(error)) from None


def _argument(definition: Message) -> Argument:
    return Argument(*(getattr(definition, field) for field in Argument._fields))


@functools.cache
def op_defs() -> dict[str, Message]:
    """Every op that TensorFlow defines, whether or not gpusess runs it."""
    op_list = schema.message_class("OpList").FromString((schema.DATA / "ops.binpb").read_bytes())
    return {op_def.name: op_def for op_def in op_list.op}


_signatures: dict[str, OpSignature] = {}


def find_signature(op_type: str) -> OpSignature | None:
    if op_type not in _signatures and op_type in op_defs():
        _signatures[op_type] = OpSignature(op_defs()[op_type])
    return _signatures.get(op_type)
