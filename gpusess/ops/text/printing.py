"""Tensors as text for people."""

from __future__ import annotations

import itertools
import sys
from typing import Any

import numpy as np

from gpusess.errors import printable
from gpusess.ops.arguments import require, require_supported
from gpusess.ops.registry import NodeContext, host_op
from gpusess.ops.resources import Resource
from gpusess.ops.text.arrays import scalar
from gpusess.primitives import Array

_ESCAPES = {byte: f"\\{byte:03o}" for byte in (*range(32), 127)}
_ESCAPES |= {ord(char): f"\\{name}" for char, name in zip("\n\r\t\"'\\", "nrt\"'\\", strict=True)}


def _element(x: Any, quote: bytes = b"") -> bytes:
    """A float has few digits if those read back as the same number, and otherwise all."""
    if isinstance(x, bytes):
        return quote + x.decode("latin-1").translate(_ESCAPES).encode("latin-1") + quote
    if x.dtype.kind in "biuc":
        return b"%d" % int(x) if x.dtype.kind != "c" else str(x).encode()
    few, enough, read = (15, 17, np.float64) if x.dtype == np.float64 else (6, 9, np.float32)
    short = b"%.*g" % (few, float(x))
    return short if read(float(short)) == read(x) else b"%.*g" % (enough, float(x))


def first_elements(x: Array, limit: int) -> str:
    """Up to `limit` elements in one row, or all if it is negative."""
    shown = x.flat[: limit if limit >= 0 else None]
    words = b" ".join(map(_element, shown)).decode(errors="replace")
    return f"[{words}{'...' if len(shown) < x.size else ''}]"


def _nested(x: Array, limit: int, depth: int) -> bytes:
    """As NumPy prints, with `limit` items at both ends of each axis."""
    if not x.ndim:
        return _element(x[()], b'"')
    count = len(x)
    is_cut = limit >= 0 and count > 2 * limit
    shown = [*range(limit), None, *range(count - limit, count)] if is_cut else range(count)
    parts = [b"..." if i is None else _nested(x[i, ...], limit, depth + 1) for i in shown]
    spacing = b"\n" * (x.ndim - 1) + b" " * (depth + 1 if x.ndim > 1 else 1)
    return b"[" + spacing.join(parts) + b"]"


@host_op("StringFormat")
def format_string(
    inputs: list[Array], *, template: bytes, placeholder: bytes, summarize: int
) -> bytes:
    require_supported(placeholder, "an empty placeholder")
    require_supported(all(x.dtype.kind != "c" for x in inputs), "formatting complex numbers")
    first, *pieces = template.split(placeholder)
    require(
        len(pieces) == len(inputs),
        f"the template has {len(pieces)} placeholders for {len(inputs)} inputs",
    )
    texts = [_nested(x, summarize, 0) if x.size else b"[]" for x in inputs]
    return first + b"".join(text + piece for text, piece in zip(texts, pieces, strict=True))


class _PrintCount(Resource):
    def __init__(self) -> None:
        self.calls = itertools.count()


@host_op("Print")
def print_and_pass(
    x: Any, data: list[Array], *, node: NodeContext, message: str, first_n: int, summarize: int
) -> Any:
    count = node.resources.find_or_create("", f"{node.name}/_count", _PrintCount, _PrintCount)
    if first_n < 0 or next(count.calls) < first_n:
        text = message + "".join(first_elements(item, summarize) for item in data)
        print(printable(text), file=sys.stderr)
    return x


@host_op("PrintV2")
def print_string(text: Array, *, output_stream: str, end: str) -> None:
    require_supported(not output_stream.startswith("file://"), "printing to a file")
    streams = ("stdout", "stderr", "log(info)", "log(warning)", "log(error)")
    require(output_stream in streams, f"output_stream must be one of {streams}")
    stream = sys.stdout if output_stream == "stdout" else sys.stderr
    line = scalar(text, "input").decode(errors="replace") + end
    print(printable(line), end="", file=stream, flush=True)
