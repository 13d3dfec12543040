"""gpusess plan"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from gpusess.cli import options, picture
from gpusess.cli.steps import Step, device_of, executor_of, watch
from gpusess.cli.terminal import Report, show, table
from gpusess.runtime.nodes import Kind, Node
from gpusess.runtime.schedule import dependency_order

_ROWS_SHOWN = 30


@click.command("plan")
@options.model
@options.example_inputs
@options.device
@click.option("--all", "shows_all", is_flag=True, help="Print every node, segment and copy.")
@click.option(
    "--picture",
    "picture_path",
    metavar="FILE",
    help="Draw the plan: FILE.dot, or FILE.svg, .png or .pdf if Graphviz is installed.",
)
@click.option(
    "--boxes", type=click.IntRange(min=2), default=50, help="About how many boxes to draw."
)
def command(
    given: Sequence[str],
    shapes: Sequence[str],
    batch_size: int,
    shows_all: bool,
    picture_path: str | None,
    boxes: int,
    as_json: bool,
    **request: Any,
) -> None:
    """Show each node's device and the reason, the segments, and the copies between devices.

    Segments depend on the inputs, so the model is run to find them.
    """
    model = options.Request(**request).load()
    steps, note = [], None
    try:
        inputs = options.examples(model, given, shapes, batch_size)
    except ValueError as error:
        if given or shapes:
            raise
        plan, note = executor_of(model, model.inputs).plan, str(error)
    else:
        model(**inputs)
        plan, steps = executor_of(model, inputs).plan, watch(model, inputs)
    # The runtime adds nodes of its own to inline functions. They have no signature.
    nodes = [x for x in dependency_order(plan.nodes) if x.signature or x.kind is Kind.FEED]
    report = {
        "nodes": [
            {"name": x.name, "op": x.type, "device": device_of(x), "reason": x.placed_because}
            for x in nodes
        ],
        "segments": _segments(steps),
        "copies": [_copy(node) for node in plan.nodes if node.kind is Kind.COPY],
        "note": note,
    }
    if picture_path:
        picture.write(picture_path, picture.draw(plan.nodes, boxes))
    show(report, as_json, lambda _: _lines(report, None if shows_all else _ROWS_SHOWN))


def _segments(steps: Sequence[Step]) -> list[Report]:
    runs = Counter(step.position for step in steps)
    segments = []
    for position, step in {step.position: step for step in steps}.items():
        if names := [x.name for x in step.nodes if x.kind in (Kind.OP, Kind.HOST)]:
            kind = "program" if step.is_segment else "host op"
            segments.append(
                {"device": step.device, "kind": kind, "runs": runs[position], "nodes": names}
            )
    return segments


def _copy(node: Node) -> Report:
    source, output = node.inputs[0]
    name = source.name if source.kind is Kind.FEED else f"{source.name}:{output}"
    return {"tensor": name, "from": device_of(source), "to": device_of(node)}


def _section(title: str, rows: Sequence[Sequence[object]], limit: int | None) -> Iterator[str]:
    """The first row is the heading."""
    count = len(rows) - 1
    yield from ("", f"{title}: {count:,}")
    yield from table(rows[: None if limit is None else limit + 1] if count else [])
    if limit is not None and count > limit:
        yield f"  and {count - limit:,} more, which --all prints"


def _lines(report: Report, limit: int | None) -> Iterator[str]:
    groups: dict[tuple[str, str], Counter[str]] = {}
    for node in report["nodes"]:
        groups.setdefault((node["device"], node["reason"]), Counter())[node["op"]] += 1
    yield "Placement"
    summary = [
        (x, f"{ops.total():,}", why, picture.commonest(ops))
        for (x, why), ops in sorted(groups.items())
    ]
    yield from table([("device", "nodes", "reason", "ops"), *summary])
    if report["note"]:
        yield from ("", f"The segments are unknown. {report['note']}")
    else:
        rows = [
            (x["device"], x["kind"], len(x["nodes"]), x["runs"], x["nodes"][-1])
            for x in report["segments"]
        ]
        yield from _section(
            "Segments", [("device", "kind", "ops", "runs", "last node"), *rows], limit
        )
    copies = [(x["from"], x["to"], x["tensor"]) for x in report["copies"]]
    yield from _section("Copies", [("from", "to", "tensor"), *copies], limit)
    if limit is None:
        nodes = [(x["device"], x["reason"], x["op"], x["name"]) for x in report["nodes"]]
        yield from _section("Nodes", [("device", "reason", "op", "name"), *nodes], None)
