"""Runs a model on a part of its rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any


def row_outputs(
    model: Callable[..., dict[str, Any]], inputs: Mapping[str, Any], rows: int
) -> dict[str, Any]:
    """The outputs, each of which must have a row for each row of input, for parts to be joined."""
    outputs = model(**inputs)
    for name, value in outputs.items():
        shape = getattr(value, "shape", ())
        if shape[:1] != (rows,):
            raise ValueError(
                f"For {rows} rows of input, the output {name!r} has shape {shape}. Only outputs "
                "with one row for each row of input can be computed in batches."
            )
    return outputs
