"""Regular expressions, with TensorFlow's own engine: RE2 takes linear time on any pattern."""

from __future__ import annotations

import functools
import re
from typing import Any

from gpusess.errors import InvalidArgumentError
from gpusess.ops.registry import host_op
from gpusess.ops.text.arrays import each, scalar
from gpusess.primitives import Array

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)


@functools.lru_cache(maxsize=256)
def _compiled(pattern: bytes) -> Any:
    import re2  # Here, so that models without patterns do not wait for it.

    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise InvalidArgumentError.of(f"Invalid pattern: {pattern!r}, error: {error}") from None


@host_op("StaticRegexFullMatch")
def static_full_match(strings: Array, *, pattern: bytes) -> Array:
    match = _compiled(pattern).fullmatch
    return each(lambda text: match(text) is not None, strings, bool)


@host_op("RegexFullMatch")
def full_match(strings: Array, pattern: Array) -> Array:
    return static_full_match(strings, pattern=scalar(pattern, "pattern"))


def _parse_rewrite(rewrite: bytes) -> list[bytes | int]:
    """Literal pieces and group numbers. RE2 ends a rewrite at an escape that it does not know."""
    pieces: list[bytes | int] = []
    for position, piece in enumerate(_ESCAPE.split(rewrite)):
        if position % 2 == 0 or piece == b"\\":
            pieces.append(piece)
        elif piece.isdigit():
            pieces.append(int(piece))
        else:
            break
    return pieces


@host_op("StaticRegexReplace")
def static_replace(
    strings: Array, *, pattern: bytes, rewrite: bytes, replace_global: bool
) -> Array:
    regex, pieces = _compiled(pattern), _parse_rewrite(rewrite)
    if any(isinstance(piece, int) and piece > regex.groups for piece in pieces):
        return strings

    def replace(text: bytes) -> bytes:
        output: list[bytes] = []
        copied = position = 0
        while position <= len(text) and (match := regex.search(text, position)):
            start, end = match.span()
            if output and start == end == copied:  # An empty match may not touch the last one.
                position += 1
                while position < len(text) and text[position] & 0xC0 == 0x80:
                    position += 1
                continue
            output.append(text[copied:start])
            output += [x if isinstance(x, bytes) else match.group(x) or b"" for x in pieces]
            copied = position = end
            if not replace_global:
                break
        return b"".join(output) + text[copied:]

    return each(replace, strings)


@host_op("RegexReplace")
def regex_replace(strings: Array, pattern: Array, rewrite: Array, *, replace_global: bool) -> Array:
    return static_replace(
        strings,
        pattern=scalar(pattern, "pattern"),
        rewrite=scalar(rewrite, "rewrite"),
        replace_global=replace_global,
    )
