"""The ops that make, fill and read tables. The older spellings declare a handle a string."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpusess.errors import (
    InvalidArgumentError,
)
from gpusess.ops.arguments import require, require_rank
from gpusess.ops.file_access import read_file
from gpusess.ops.registry import NodeContext, host_op, op
from gpusess.ops.text.arrays import scalar
from gpusess.ops.text.numbers import number_parser
from gpusess.ops.text.tables import DenseTable, StaticTable, Table
from gpusess.primitives import Array, Dtype, Shape
from gpusess.tensor_shape import TensorShape

_WHOLE_LINE, _LINE_NUMBER = -2, -1  # The columns of a text file that are not fields.


def _spellings(*names: str) -> list[str]:
    return [name + version for name in names for version in ("", "V2")]


def _as_table[T: Table](handle: Any, kind: type[T]) -> T:
    if not isinstance(handle, kind):
        raise InvalidArgumentError.of(f"expected a {kind.__name__}, got a {type(handle).__name__}")
    return handle


def _shared(node: NodeContext, container: str, shared_name: str, new: Table) -> Table:
    """The session's table of that name, which is the new one if there is none yet."""
    if node.type.startswith("Anonymous"):
        return new
    table = node.resources.find_or_create(container, shared_name or node.name, Table, lambda: new)
    table.require_dtypes(new.key_dtype, new.value_dtype)
    return table


def _value_shape(shape: TensorShape | None) -> Shape:
    require(shape is None or shape.is_fully_defined(), f"value_shape {shape} is not fully known")
    return tuple(size or 0 for size in shape or ())


# A named table is made while tracing, so its handle costs a run nothing.
@op(*_spellings("HashTable", "MutableHashTable", "MutableHashTableOfTensors"), anywhere=True)
@host_op("AnonymousHashTable", "AnonymousMutableHashTable", "AnonymousMutableHashTableOfTensors")
def hash_table(
    *,
    node: NodeContext,
    key_dtype: Dtype,
    value_dtype: Dtype,
    container: str = "",
    shared_name: str = "",
    value_shape: TensorShape | None = None,
) -> Table:
    kind = Table if "Mutable" in node.type else StaticTable
    require(value_shape is None or value_shape.rank == 1, "value_shape must be that of a vector")
    new = kind(key_dtype, value_dtype, _value_shape(value_shape))
    return _shared(node, container, shared_name, new)


@host_op(*_spellings("MutableDenseHashTable"), "AnonymousMutableDenseHashTable")
def dense_table(
    *reserved_keys: Array,
    node: NodeContext,
    value_dtype: Dtype,
    value_shape: TensorShape,
    initial_num_buckets: int,
    max_load_factor: float,
    container: str = "",
    shared_name: str = "",
) -> Table:
    shape = _value_shape(value_shape)
    new = DenseTable(list(reserved_keys), value_dtype, shape, initial_num_buckets, max_load_factor)
    return _shared(node, container, shared_name, new)


@host_op(*_spellings("LookupTableFind"))
def find(handle: Any, keys: Array, default: Array) -> Array:
    return _as_table(handle, Table).find(keys, default)


@host_op(*_spellings("LookupTableSize"))
def size(handle: Any) -> int:
    return len(_as_table(handle, Table).entries)


@host_op(*_spellings("LookupTableInsert"))
def insert(handle: Any, keys: Array, values: Array) -> None:
    _as_table(handle, Table).insert(keys, values)


@host_op("LookupTableRemoveV2")
def remove(handle: Any, keys: Array) -> None:
    _as_table(handle, Table).remove(keys)


@host_op(*_spellings("LookupTableImport"))
def load(handle: Any, keys: Array, values: Array) -> None:
    _as_table(handle, Table).load(keys, values)


@host_op(*_spellings("LookupTableExport"))
def export(handle: Any, *, Tkeys: Dtype, Tvalues: Dtype) -> tuple[Array, Array]:
    table = _as_table(handle, Table)
    table.require_dtypes(Tkeys, Tvalues)
    return table.export()


@host_op(*_spellings("InitializeTable"))
def initialize(handle: Any, keys: Array, values: Array) -> None:
    require_rank(keys, 1, "keys")
    _as_table(handle, StaticTable).load(keys, values)


def _column(lines: list[bytes], index: int, dtype: Dtype, delimiter: bytes, offset: int) -> Array:
    require(index >= _WHOLE_LINE, f"{index} is not the index of a column")
    if index == _LINE_NUMBER:
        require(dtype == np.int64, f"a line number is an int64, not a {dtype}")
        return np.arange(offset, offset + len(lines), dtype=dtype)
    fields = lines
    if index != _WHOLE_LINE:
        rows = [line.split(delimiter) for line in lines]
        require(min(map(len, rows)) > index, f"Invalid number of columns: a line has no {index}")
        fields = [row[index] for row in rows]
    if dtype.kind == "O":
        return np.array(fields, dtype)
    numbers = np.array(list(map(number_parser(dtype), fields)), dtype)
    return numbers + offset if dtype == np.int32 else numbers


@host_op(*_spellings("InitializeTableFromTextFile"))
def initialize_from_file(
    handle: Any,
    filename: Array,
    *,
    node: NodeContext,
    key_index: int,
    value_index: int,
    vocab_size: int,
    delimiter: bytes,
    offset: int,
) -> None:
    table, path = _as_table(handle, StaticTable), scalar(filename, "filename")
    require(len(delimiter) == 1, "the delimiter must be one character")
    require(path, "filename cannot be empty")
    if table.is_initialized:
        return
    content = read_file(filename, node=node)
    lines = content.replace(b"\r", b"").removesuffix(b"\n").split(b"\n")
    if vocab_size >= 0:
        require(len(lines) >= vocab_size, f"vocab_size is {vocab_size}, for {len(lines)} lines")
        del lines[vocab_size:]
    require(lines and all(lines), f"Invalid content in {path!r}: there is an empty line")
    table.load(
        _column(lines, key_index, table.key_dtype, delimiter, offset),
        _column(lines, value_index, table.value_dtype, delimiter, offset),
    )
