"""All that the command prints goes through here, because names in a model can hold any bytes."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import click

type Report = dict[str, Any]

NEGATIVE_FINDING = 3  # An exit status.


def printable(text: object) -> str:
    """With control characters, and those that reorder or hide text, as visible escapes."""
    return "".join(x if x.isprintable() else x.encode("unicode_escape").decode() for x in str(text))


def show(report: Report, as_json: bool, as_lines: Callable[[Report], Iterable[str]]) -> None:
    if as_json:
        click.echo(json.dumps(report, indent=2))
    else:
        click.echo("\n".join(printable(line).rstrip() for line in as_lines(report)))


def table(rows: Iterable[Sequence[object]]) -> list[str]:
    """Indented lines with aligned columns."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)) for row in cells]


def size_text(count: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= size:
            return f"{count / size:.1f} {unit}"
    return f"{count} B"


def time_text(seconds: float) -> str:
    for unit, size in (("s", 1), ("ms", 1e-3)):
        if seconds >= size:
            return f"{seconds / size:.2f} {unit}"
    return f"{seconds * 1e6:.1f} us"


class WarningHandler(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._shown: set[str] = set()  # A command may load its model several times.

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._shown:
            self._shown.add(message)
            click.echo(f"Warning: {printable(message)}", err=True)
