"""Lists of TensorSignatures in the two text forms of Samsung ONE's tfinfo.

input, images:0, TF_FLOAT, [1, 224, 224, 3]              # The `.info` form.
input { name: "images:0" dim { axis: 0 size: 1 } }       # The prototxt form.
"""

from __future__ import annotations

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

from gpusess.dtypes import DType, as_dtype
from gpusess.formats import disk, schema
from gpusess.formats.signatures import ShapeHint, TensorKind, TensorSignature

_INFO_LINE = re.compile(r"([^,]*),([^,]*),([^,]*),\s*\[([^\]]*)\]")
_PROTOTXT_ENTRY = re.compile(r"\b(input|output)\s*:?\s*[{<]")
_COMMENT = re.compile(r"#.*")
_INFO_DEF = """
    name: "info_def.proto" syntax: "proto2"
    message_type { name: "Dim"
        field { name: "axis" number: 1 type: TYPE_INT32 label: LABEL_OPTIONAL }
        field { name: "size" number: 2 type: TYPE_INT64 label: LABEL_OPTIONAL } }
    message_type { name: "Input"
        field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL }
        field { name: "dim" number: 2 type_name: "Dim" label: LABEL_REPEATED } }
    message_type { name: "Output"
        field { name: "name" number: 1 type: TYPE_STRING label: LABEL_OPTIONAL } }
    message_type { name: "InfoDef"
        field { name: "input" number: 1 type_name: "Input" label: LABEL_REPEATED }
        field { name: "output" number: 2 type_name: "Output" label: LABEL_REPEATED } }
"""


def read_signatures(path: disk.PathLike) -> list[TensorSignature]:
    """A file in either form. A mistake in it is a ValueError that names the file and the line."""
    with disk.errors_naming(path):
        data = Path(os.fsdecode(path)).read_bytes()
    is_utf16 = data[:2] in (b"\xff\xfe", b"\xfe\xff")
    text = data.decode("utf-16" if is_utf16 else "utf-8", errors="replace")
    return parse_signatures(text, os.fsdecode(path))


def parse_signatures(text: str, source: str = "<signatures>") -> list[TensorSignature]:
    text = "\n".join(_COMMENT.sub("", line) for line in text.removeprefix("\ufeff").splitlines())
    is_prototxt = re.match(r"[^,]*[{<]", text)
    entries = _parse_prototxt(text, source) if is_prototxt else _parse_info(text, source)
    if not entries:
        raise ValueError(f"{source}: no tensor is listed")
    seen: set[Any] = set()
    for line, signature in entries:
        # The `.info` form lets a tensor be both an input and an output.
        key = signature.name if is_prototxt else (signature.kind, signature.name)
        if key in seen:
            raise ValueError(f"{source}, line {line}: {signature.name!r} is listed twice")
        seen.add(key)
    return [signature for _, signature in entries]


@contextlib.contextmanager
def _blaming(source: str, line: int) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{source}, line {line}: {error}") from None


def _indexed(name: str) -> str:
    if ":" not in name:
        raise ValueError(f"expected a tensor's name with its index, like 'x:0', got {name!r}")
    return name


def _parse_info(text: str, source: str) -> list[tuple[int, TensorSignature]]:
    entries = []
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip():
            with _blaming(source, number):
                entries.append((number, _parse_info_line(line.strip())))
    return entries


def _parse_info_line(line: str) -> TensorSignature:
    match = _INFO_LINE.fullmatch(line)
    if not match:
        raise ValueError(f"expected a line like 'input, x:0, TF_FLOAT, [1, 3]', got {line[:80]!r}")
    kind, name, dtype, dims = (field.strip() for field in match.groups())
    if kind not in ("input", "output"):
        raise ValueError(f"expected 'input' or 'output', got {kind!r}")
    sizes = [size.strip() for size in dims.split(",")] if dims else []
    if not all(size.isascii() and size.isdecimal() for size in sizes):
        raise ValueError(f"dimensions are whole numbers from 0 up, got [{dims}]")
    return TensorSignature(kind, _indexed(name), list(map(int, sizes)), _parse_dtype(dtype))


def _data_types() -> Any:
    return schema.TensorProto.DESCRIPTOR.fields_by_name["dtype"].enum_type


def _parse_dtype(name: str) -> DType:
    enum_name = "DT_COMPLEX64" if name == "TF_COMPLEX" else name.replace("TF_", "DT_", 1)
    if name.startswith("TF_") and enum_name in _data_types().values_by_name:
        with contextlib.suppress(TypeError):
            return as_dtype(_data_types().values_by_name[enum_name].number)
    raise ValueError(f"expected a dtype like TF_FLOAT or TF_INT32, got {name!r}")


@functools.cache
def _info_def_class() -> Any:
    pool = descriptor_pool.DescriptorPool()
    pool.Add(text_format.Parse(_INFO_DEF, descriptor_pb2.FileDescriptorProto()))
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("InfoDef"))


def _parse_prototxt(text: str, source: str) -> list[tuple[int, TensorSignature]]:
    try:
        info = text_format.Parse(text, _info_def_class()())
    except text_format.ParseError as error:
        line = error.GetLine() or text.rstrip().count("\n") + 1
        raise ValueError(f"{source}, line {line}: {str(error).split(' : ', 1)[-1]}") from None
    if not info.output:
        raise ValueError(f"{source}: no output is listed")
    # The parser keeps no positions, so the entries are found again in the text.
    starts = [(x[1], text.count("\n", 0, x.start()) + 1) for x in _PROTOTXT_ENTRY.finditer(text)]
    entries = []
    for kind in TensorKind:
        lines = iter([line for found, line in starts if found == kind])
        for entry in getattr(info, kind):
            line = next(lines, 1)
            with _blaming(source, line):
                hint = ShapeHint((dim.axis, dim.size) for dim in getattr(entry, "dim", ()))
                entries.append((line, TensorSignature(kind, _indexed(entry.name.strip()), hint)))
    return sorted(entries, key=lambda entry: entry[0])


def format_info(signatures: Sequence[TensorSignature]) -> str:
    """The `.info` form, which needs each tensor's dtype and whole shape."""
    lines = []
    for signature in signatures:
        if signature.dtype is None or not signature.shape.is_fully_defined():
            raise ValueError(
                f"The .info form needs the dtype and whole shape of {signature.name!r}"
            )
        dtype = _data_types().values_by_number[signature.dtype.as_datatype_enum].name
        fields = signature.kind, signature.name, f"TF_{dtype[3:]}", str(signature.shape.as_list())
        lines.append(", ".join(fields) + "\n")
    return "".join(lines)


def format_prototxt(signatures: Sequence[TensorSignature]) -> str:
    """The prototxt form, which has no place for dtypes, ranks or the shapes of outputs."""
    info = _info_def_class()()
    for signature in signatures:
        if signature.kind is TensorKind.OUTPUT:
            info.output.add(name=signature.name)
        else:
            dims = [{"axis": axis, "size": size} for axis, size in signature.shape_hint.items()]
            info.input.add(name=signature.name, dim=dims)
    return str(text_format.MessageToString(info))


def write_signatures(path: disk.PathLike, signatures: Sequence[TensorSignature]) -> None:
    """In the `.info` form if that is the file's suffix, and otherwise as prototxt."""
    text = (format_info if Path(os.fsdecode(path)).suffix == ".info" else format_prototxt)(
        signatures
    )
    with disk.errors_naming(path), disk.replacing(os.fsdecode(path)) as file:
        file.write(text.encode())
