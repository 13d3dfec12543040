"""gpusess run"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import click
import numpy as np

from gpusess.cli import arrays, options
from gpusess.cli.terminal import Report, show, table
from gpusess.model import Model
from gpusess.model.rows import row_outputs
from gpusess.primitives import Array


@click.command("run")
@options.model
@options.inputs
@click.option(
    "-o", "--output", metavar="FILE", help="A .npz or .npy file to write, in place of printing."
)
@click.option(
    "-b",
    "--batch-size",
    type=click.IntRange(min=1),
    help="Run so many rows at a time, for inputs larger than memory. Needs --output.",
)
@options.device
def command(
    given: Sequence[str], output: str | None, batch_size: int | None, as_json: bool, **request: Any
) -> None:
    """Run a model on inputs from files."""
    if batch_size and not output:
        raise click.UsageError("--batch-size needs --output")
    model = options.Request(**request).load()
    inputs = arrays.read_inputs(model, given)
    model.keys_for(0, inputs)
    if output is None:
        _print_values(model, model(**inputs), as_json)
        return
    with arrays.writing(output, list(model.outputs)) as spools:
        for results in _in_batches(model, inputs, batch_size) if batch_size else [model(**inputs)]:
            for name, value in results.items():
                spools[name].append(value)
    written = {name: {"dtype": str(x.dtype), "shape": x.shape} for name, x in spools.items()}
    show({"device": model.device, "file": output, "outputs": written}, as_json, _lines)


def _lines(report: Report) -> Iterator[str]:
    yield f"Wrote {report['file']}, computed on {report['device']}:"
    yield from table(
        (name, f"{x['dtype']}{list(x['shape'])}") for name, x in report["outputs"].items()
    )


def _in_batches(model: Model, inputs: Mapping[str, Array], size: int) -> Iterator[dict[str, Any]]:
    """An input is split unless it is a scalar or has just the length that the model fixes."""
    shapes = {key: x.shape for key, x in (model.inputs | model.optional_inputs).items()}
    lengths = {key: len(x) for key, x in inputs.items() if x.ndim and shapes[key][:1] != [len(x)]}
    lengths = lengths or {key: len(x) for key, x in inputs.items() if x.shape[:1] == (size,)}
    if len(set(lengths.values())) != 1:
        raise ValueError(
            f"--batch-size needs inputs with the same number of rows, but these have {lengths}"
        )
    rows = max(lengths.values())
    with click.progressbar(length=rows, label="Rows", show_pos=True, file=sys.stderr) as progress:
        for start in range(0, max(rows, 1), size):
            batch = {key: inputs[key][start : start + size] for key in lengths}
            count = min(size, rows - start)
            yield row_outputs(model, {**inputs, **batch}, count)
            progress.update(count)


def _print_values(model: Model, results: Mapping[str, Any], as_json: bool) -> None:
    values = {name: arrays.as_array(x) for name, x in results.items()}
    types = {name: model.outputs[name].dtype.name for name in values}  # type: ignore[union-attr]

    def lines(_: Report) -> Iterator[str]:
        for name, array in values.items():
            yield f"{name}: {types[name]}{list(array.shape)}"
            yield from np.array2string(array, threshold=200, max_line_width=100).splitlines()

    outputs = {
        name: {"dtype": types[name], "shape": x.shape, "values": _plain(x.tolist())}
        for name, x in values.items()
        if as_json
    }
    show({"device": model.device, "outputs": outputs}, as_json, lines)


def _plain(item: Any) -> Any:
    """JSON has no bytes, no complex numbers, and no NaN or infinity. Those become strings."""
    if isinstance(item, list):
        return [_plain(part) for part in item]
    if isinstance(item, bytes):
        return item.decode(errors="backslashreplace")
    return str(item) if isinstance(item, complex) or not np.isfinite(item) else item
