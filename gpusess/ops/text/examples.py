"""Parsing tf.train.Example, in which Estimators' SavedModels take their requests."""

from __future__ import annotations

import json
import struct

from google.protobuf import json_format

from gpusess.errors import InvalidArgumentError
from gpusess.formats.schema import Message, message_class
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.registry import host_op
from gpusess.ops.text import features
from gpusess.ops.text.arrays import each
from gpusess.ops.text.features import FeatureMap, as_keys, paired
from gpusess.primitives import Array, Dtype
from gpusess.tensor_shape import TensorShape


def _require_names(serialized: Array, names: Array) -> None:
    require(not names.size or names.shape == serialized.shape, "names must match serialized")


def _examples(serialized: Array) -> list[FeatureMap]:
    return [example.features.feature for example in features.parse("Example", serialized)]


@host_op("ParseExampleV2")
def parse_example_v2(
    serialized: Array,
    names: Array,
    sparse_keys: Array,
    dense_keys: Array,
    ragged_keys: Array,
    dense_defaults: list[Array],
    *,
    sparse_types: list[Dtype],
    dense_shapes: list[TensorShape],
    ragged_value_types: list[Dtype],
    ragged_split_types: list[Dtype],
) -> tuple[list[Array], ...]:
    _require_names(serialized, names)
    sparse = paired(as_keys(sparse_keys), sparse_types)
    dense = paired(as_keys(dense_keys), dense_shapes, dense_defaults)
    ragged = paired(as_keys(ragged_keys), ragged_value_types, ragged_split_types)
    if not ragged and (outputs := features.of_large_batch(serialized, sparse, dense)):
        return *outputs, [], []
    examples = _examples(serialized)
    outputs = features.sparse_and_dense(examples, serialized.ndim == 1, sparse, dense)
    values, splits = features.ragged(examples, ragged)
    return *outputs, values, splits if serialized.ndim else [x[:0] for x in splits]


@host_op("ParseExample")
def parse_example(
    serialized: Array,
    names: Array,
    sparse_keys: list[Array],
    dense_keys: list[Array],
    dense_defaults: list[Array],
    *,
    sparse_types: list[Dtype],
    dense_shapes: list[TensorShape],
) -> features.Outputs:
    require_rank(serialized, 1, "serialized")
    _require_names(serialized, names)
    sparse = paired(as_keys(sparse_keys), sparse_types)
    dense = paired(as_keys(dense_keys), dense_shapes, dense_defaults)
    outputs = features.of_large_batch(serialized, sparse, dense)
    return outputs or features.sparse_and_dense(_examples(serialized), True, sparse, dense)


@host_op("ParseSingleExample")
def parse_single_example(
    serialized: Array,
    dense_defaults: list[Array],
    *,
    sparse_keys: list[str],
    dense_keys: list[str],
    sparse_types: list[Dtype],
    dense_shapes: list[TensorShape],
) -> features.Outputs:
    require_rank(serialized, 0, "serialized")
    sparse = paired(sparse_keys, sparse_types)
    dense = paired(dense_keys, dense_shapes, dense_defaults)
    return features.sparse_and_dense(_examples(serialized), False, sparse, dense)


def _varint(number: int) -> bytes:
    groups = [number >> shift & 0x7F for shift in range(0, number.bit_length() or 1, 7)]
    return bytes([group | 0x80 for group in groups[:-1]] + groups[-1:])


def _field(number: int, content: bytes) -> bytes:
    return bytes([number << 3 | 2]) + _varint(len(content)) + content


def _unpacked(feature: Message) -> bytes:
    """A Feature with a tag before each number."""
    if feature.HasField("float_list"):
        return _field(2, b"".join(struct.pack("<Bf", 13, x) for x in feature.float_list.value))
    if feature.HasField("int64_list"):
        return _field(3, b"".join(b"\x08" + _varint(x % 2**64) for x in feature.int64_list.value))
    serialized: bytes = feature.SerializeToString()
    return serialized


@host_op("DecodeJSONExample")
def decode_json_example(json_examples: Array) -> Array:
    """TensorFlow's bytes keep the JSON's order and pack no numbers, unlike protobuf's own."""

    def convert(text: bytes) -> bytes:
        try:
            example = json_format.Parse(text, message_class("Example")())
        except (json_format.ParseError, ValueError) as error:
            raise InvalidArgumentError.of(f"Error while parsing JSON: {error}") from None
        if not example.HasField("features"):
            return b""
        found = example.features.feature
        listed = (json.loads(text)["features"] or {}).get("feature") or ()
        entries = (_field(1, key.encode()) + _field(2, _unpacked(found[key])) for key in listed)
        return _field(1, b"".join(_field(1, entry) for entry in entries))

    return each(convert, json_examples)
