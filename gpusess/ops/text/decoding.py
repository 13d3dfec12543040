"""Tensors to and from encoded bytes: base64, raw, CSV, compressed and TensorProto."""

from __future__ import annotations

import base64
import re
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from gpusess.dtypes import DType
from gpusess.errors import DataLossError, InvalidArgumentError
from gpusess.formats import tensor_proto
from gpusess.formats.schema import TensorProto
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.registry import host_op
from gpusess.ops.text.arrays import each, elements, scalar
from gpusess.ops.text.numbers import number_parser
from gpusess.primitives import Array, Dtype

_BASE64 = re.compile(rb"[\w-]*")


@host_op("EncodeBase64")
def encode_base64(strings: Array, *, pad: bool) -> Array:
    return each(lambda text: base64.urlsafe_b64encode(text).rstrip(b"" if pad else b"="), strings)


@host_op("DecodeBase64")
def decode_base64(strings: Array) -> Array:
    def decode(text: bytes) -> bytes:
        if len(text) % 4 == 0:
            text = text.removesuffix(b"=").removesuffix(b"=")
        require(len(text) % 4 != 1, "the length of a base64 string cannot be 1 modulo 4")
        require(_BASE64.fullmatch(text), "Invalid character found in base64.")
        return base64.urlsafe_b64decode(text + b"==")

    return each(decode, strings)


def _from_bytes(strings: Array, data: bytes, width: int, dtype: Dtype, is_little: bool) -> Array:
    if width % dtype.itemsize:
        raise InvalidArgumentError.of(
            f"a length of {width} bytes is not a multiple of {dtype.itemsize}, the size of {dtype}"
        )
    # Generated code relies on a bool being 0 or 1.
    values = np.frombuffer(data, np.uint8 if dtype.kind == "b" else dtype).astype(dtype)
    shape = (*strings.shape, width // dtype.itemsize)
    return (values if is_little else values.byteswap()).reshape(shape)


@host_op("DecodeRaw")
def decode_raw(strings: Array, *, out_type: Dtype, little_endian: bool) -> Array:
    texts = elements(strings)
    widths = set(map(len, texts)) or {0}
    require(len(widths) == 1, "DecodeRaw requires input strings to all be the same size")
    return _from_bytes(strings, b"".join(texts), widths.pop(), out_type, little_endian)


@host_op("DecodePaddedRaw")
def decode_padded(strings: Array, length: Array, *, out_type: Dtype, little_endian: bool) -> Array:
    width = scalar(length, "fixed_length")
    require(width > 0, f"fixed_length must be positive, got {width}")
    data = b"".join(text[:width].ljust(width, b"\0") for text in elements(strings))
    return _from_bytes(strings, data, width, out_type, little_endian)


@host_op("DecodeCompressed")
def decompress(strings: Array, *, compression_type: str) -> Array:
    require_supported(compression_type != "ZSTD", "ZSTD compression")
    require(compression_type in ("", "ZLIB", "GZIP"), "compression_type must be ZLIB or GZIP")
    window = zlib.MAX_WBITS + (16 if compression_type == "GZIP" else 0)
    try:
        return each(lambda x: zlib.decompress(x, window), strings) if compression_type else strings
    except zlib.error as error:
        raise DataLossError.of(str(error)) from None


@host_op("ParseTensor")
def parse_tensor(serialized: Array, *, out_type: DType) -> Array:
    try:
        proto = TensorProto.FromString(scalar(serialized, "serialized"))
    except DecodeError:
        raise InvalidArgumentError.of("Could not parse `serialized` as TensorProto") from None
    require(proto.dtype == out_type.as_datatype_enum, f"the tensor is not of type {out_type.name}")
    return tensor_proto.make_ndarray(proto)


@host_op("SerializeTensor")
def serialize_tensor(tensor: Array, *, T: DType) -> bytes:
    serialized: bytes = tensor_proto.from_ndarray(tensor, T).SerializeToString()
    return serialized


def _field_splitter(delimiter: bytes, has_quotes: bool) -> Callable[[bytes], list[bytes]]:
    escaped = re.escape(delimiter)
    quoted = rb'"((?:[^"]|"")*+)"' if has_quotes else rb"(?!)()"
    plain = rb"([^\r\n%s%s]*+)" % (escaped, b'"' if has_quotes else b"")
    field = re.compile(rb"[\r\n]*+(?:%s|%s)(%s|\Z)" % (quoted, plain, escaped))

    def split(record: bytes) -> list[bytes]:
        fields: list[bytes] = []
        position, has_more = 0, bool(record)
        while has_more:
            if not (match := field.match(record, position)):
                raise InvalidArgumentError.of(
                    f"field {len(fields)} of {record!r} has a stray quote or line break"
                )
            fields.append(match[2] if match[1] is None else match[1].replace(b'""', b'"'))
            position, has_more = match.end(), bool(match[3])
        return fields

    return split


@host_op("DecodeCSV")
def decode_csv(
    records: Array,
    defaults: list[Array],
    *,
    field_delim: bytes,
    use_quote_delim: bool,
    na_value: bytes,
    select_cols: list[int],
) -> list[Array]:
    require(len(field_delim) == 1, "field_delim must be one character")
    require(
        select_cols == sorted(set(select_cols)) and min(select_cols, default=0) >= 0,
        "select_cols must be strictly increasing, and not negative",
    )
    require(len(select_cols) in (0, len(defaults)), "select_cols must match the outputs")
    require(all(x.ndim <= 1 and x.size <= 1 for x in defaults), "a field has one default at most")
    rows = list(map(_field_splitter(field_delim, use_quote_delim), elements(records)))
    if select_cols:
        rows = [[row[i] for i in select_cols if i < len(row)] for row in rows]
    for number, row in enumerate(rows):
        if len(row) != len(defaults):
            raise InvalidArgumentError.of(
                f"Expect {len(defaults)} fields but have {len(row)} in record {number}"
            )

    def column(index: int, default: Array) -> Array:
        parse = bytes if default.dtype.kind == "O" else number_parser(default.dtype)
        values: list[Any] = [
            parse(row[index]) if row[index] not in (b"", na_value) else None for row in rows
        ]
        if None in values:
            require(default.size, f"Field {index} is required but missing in a record")
            values = [default.item() if value is None else value for value in values]
        return np.array(values, default.dtype).reshape(records.shape)

    return [column(index, default) for index, default in enumerate(defaults)]
