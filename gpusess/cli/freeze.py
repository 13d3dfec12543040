"""gpusess freeze"""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import Any

import click

from gpusess.cli import options
from gpusess.cli.terminal import Report, show, size_text, table
from gpusess.formats import files
from gpusess.model.freezing import freeze


@click.command("freeze")
@options.model
@click.option("-o", "--output", required=True, metavar="FILE", help="A .pb or .pbtxt to write.")
def command(output: str, as_json: bool, **request: Any) -> None:
    """Write one GraphDef with the weights in it, which TensorFlow runs too."""
    frozen = freeze(options.Request(**request).load("cpu"))
    files.write_message(output, frozen.graph_def, as_text=output.endswith(".pbtxt"))
    report = {
        "file": output,
        "bytes": os.path.getsize(output),
        "nodes": len(frozen.graph_def.node),
        "inputs": frozen.inputs,
        "outputs": frozen.outputs,
        "initializer": frozen.initializer,
    }
    show(report, as_json, _lines)


def _lines(report: Report) -> Iterator[str]:
    yield f"Wrote {report['file']}: {report['nodes']:,} nodes, {size_text(report['bytes'])}"
    yield from table((kind, x) for kind in ("input", "output") for x in report[f"{kind}s"].values())
    if report["initializer"]:
        yield f"It has tables, so run {report['initializer']!r} first, as gpusess.load does."
