"""gpusess inspect"""

from __future__ import annotations

import math
import os
import re
import shlex
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import click

from gpusess.cli import options
from gpusess.cli.terminal import NEGATIVE_FINDING, Report, printable, show, size_text, table
from gpusess.errors import OpError
from gpusess.formats import tensor_proto
from gpusess.formats.locate import find_model
from gpusess.formats.signature_files import write_signatures
from gpusess.formats.signatures import TensorSignature
from gpusess.graph.graph import Graph
from gpusess.graph.operation import Tensor
from gpusess.graph.variables import Variable
from gpusess.model import Model, samples
from gpusess.model.dependencies import must_be_fed
from gpusess.model.interface import (
    Interface,
    Named,
    choose_interface,
    default_signature,
    of_signature,
    resolved,
    short_name,
    tensors_of,
)
from gpusess.model.ranking import likely_outputs
from gpusess.model.sessions import Settings, open_session
from gpusess.model.source import Source, variables_among
from gpusess.runtime.flatten import flatten
from gpusess.runtime.nodes import Kind

_FORMATS = {"GraphDef": "GraphDef", "MetaGraphDef": "MetaGraph", "SavedModel": "SavedModel"}
_SUGGESTIONS_SHOWN = 10


@click.command("inspect")
@options.model
@click.option(
    "--write-signature",
    metavar="FILE",
    help="Write the inputs and outputs as a signature file: FILE.info, or else prototxt.",
)
def command(write_signature: str | None, as_json: bool, **given: Any) -> None:
    """Say what a model takes and gives, and whether it will run."""
    request = options.Request(**given)
    source = Source(find_model(request.model), request.tag_list)
    op_counts = _op_counts(source)
    session, pin = open_session(settings := Settings("cpu"))
    graph, problems = session.graph, []
    try:
        source.load_into(session, pin)
    except OpError as error:
        if not graph.version:
            raise
        problems.append(error.message)  # The graph is there, so the rest can still be told.

    signature = request.signature
    if signature is None and not request.fetch and not default_signature(source.signatures):
        signature = next(iter(source.signatures), None)
    feed, fetch = request.feed or None, request.fetch or None
    interface = choose_interface(graph, source.signatures, signature, feed, fetch)
    inputs, outputs = (resolved(graph, x, True) for x in (interface.inputs, interface.outputs))
    fed, fetched = tensors_of(graph, inputs), tensors_of(graph, outputs)
    if not problems:
        try:
            Model(session, source, interface, settings, pin).session.make_callable(fetched, fed)
        except OpError as error:
            problems.append(error.message)

    report = {
        "path": request.model,
        "format": _FORMATS[source.found.kind],
        "checkpoint": source.found.checkpoint,
        "tags": source.tags,
        "signature": interface.signature,
        "signatures": {key: _signature(graph, x) for key, x in source.signatures.items()},
        "inputs": _tensors(inputs),
        "optional_inputs": _tensors(resolved(graph, interface.optional_inputs, True)),
        "other_inputs": [] if interface.signature else _other_inputs(graph, fed),
        "outputs": _tensors(outputs) if interface.signature or fetch else [],
        "graph_bytes": os.path.getsize(source.found.path),
        "nodes": op_counts.total(),
        "functions": len(graph.functions),
        **_weights(graph),
        "ops": dict(op_counts.most_common()),
        "missing_ops": _missing_ops(graph, fed, fetched) if problems else [],
        "problems": problems,
        "will_run": not problems,
    }
    if not report["outputs"]:
        report["outputs"] = _tensors(outputs) if signature else _suggestions(graph, interface)
    if write_signature:
        write_signatures(write_signature, [*inputs.values(), *outputs.values()])
    show(report, as_json, _lines)
    if problems:
        raise SystemExit(NEGATIVE_FINDING)


def _op_counts(source: Source) -> Counter[str]:
    bodies = [source.graph_def.node, *(x.node_def for x in source.graph_def.library.function)]
    return Counter(node.op for body in bodies for node in body)


def _tensor(key: str, signature: TensorSignature) -> Report:
    return {
        "name": key,
        "tensor": signature.name,
        "dtype": signature.dtype and signature.dtype.name,
        "shape": signature.shape.dims,
        "type": samples.type_of(signature),
    }


def _tensors(named: Named) -> list[Report]:
    return [_tensor(key, signature) for key, signature in named.items()]


def _signature(graph: Graph, signature_def: Any) -> Report:
    stated = of_signature(signature_def)
    return {
        "inputs": _tensors(resolved(graph, stated.inputs, True)),
        "outputs": _tensors(resolved(graph, stated.outputs, True)),
    }


def _other_inputs(graph: Graph, fed: Sequence[Tensor]) -> list[Report]:
    """Those that only other outputs need, such as the labels of a loss."""
    tensors = [x for op in graph.get_operations() if must_be_fed(op) for x in op.outputs]
    return [
        _tensor(short_name(x.name), TensorSignature("input", x.name, x.shape, x.dtype))
        for x in tensors
        if x not in fed and x.consumers()
    ]


def _suggestions(graph: Graph, interface: Interface) -> list[Report]:
    likely = likely_outputs(graph)[: max(_SUGGESTIONS_SHOWN, len(interface.outputs))]
    return [
        _tensor(short_name(x.name), TensorSignature("output", x.name, x.shape, x.dtype))
        | {"reason": reason, "default": is_default}
        for x, reason, is_default in likely
    ]


def _weights(graph: Graph) -> Report:
    """The variables, and the constants other than scalars, shapes and axes."""
    ops = graph.get_operations()
    variables = [Variable.from_handle(op.outputs[0]) for op in variables_among(graph, ops)]
    sizes = [(x.shape.num_elements() or 0, x.dtype.base_dtype) for x in variables]
    for op in ops:
        if op.type == "Const" and op.signature:
            count = math.prod(tensor_proto.shape_of(op.node_def.attr["value"].tensor))
            if (
                count > (1 if op.outputs[0].dtype.is_floating else 8)
                and "Initializer" not in op.name
            ):
                sizes.append((count, op.outputs[0].dtype))
    return {
        "variables": len(variables),
        "weights": sum(count for count, _ in sizes),
        "weight_bytes": sum(count * dtype.size for count, dtype in sizes),
    }


def _missing_ops(graph: Graph, fed: Sequence[Tensor], fetched: Sequence[Tensor]) -> list[Report]:
    try:
        nodes = flatten(graph, list(dict.fromkeys(fed)), fetched, []).nodes
    except OpError:  # That is among the problems already.
        return []
    by_type: dict[str, list[str]] = {}
    for node in nodes:
        if node.kind is Kind.MISSING:
            by_type.setdefault(node.type, []).append(node.name)
    return [{"op": op, "nodes": sorted(names)} for op, names in sorted(by_type.items())]


def _row(tensor: Report) -> tuple[str, ...]:
    is_renamed = tensor["name"] != short_name(tensor["tensor"])
    return tensor["name"], tensor["type"], f"tensor {tensor['tensor']}" * is_renamed


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _lines(report: Report) -> Iterator[str]:
    facts = [report["format"], size_text(report["graph_bytes"]), f"{report['nodes']:,} nodes"]
    facts += [_counted(report[f"{x}s"], x) for x in ("function", "variable") if report[f"{x}s"]]
    facts += [f"{_counted(report['weights'], 'weight')} ({size_text(report['weight_bytes'])})"]
    yield f"{report['path']}: {', '.join(facts)}"
    if report["checkpoint"]:
        yield f"Checkpoint: {report['checkpoint']}"
    if report["tags"]:
        yield f"Tags: {', '.join(report['tags'])}"
    if report["signatures"]:
        yield from ("", "Signatures (* is shown below; choose another with --signature)")
        yield from table(
            (
                f"{'*' if key == report['signature'] else ' '} {key}",
                " -> ".join(f"({', '.join(x['name'] for x in side)})" for side in both.values()),
            )
            for key, both in report["signatures"].items()
        )
    yield from ("", "Inputs" if report["inputs"] else "No inputs")
    yield from table(
        [
            *map(_row, report["inputs"]),
            *((*_row(x)[:2], "optional") for x in report["optional_inputs"]),
            *((*_row(x)[:2], "only for other outputs") for x in report["other_inputs"]),
        ]
    )
    if "reason" in report["outputs"][0]:
        yield from ("", "Likely outputs (* is computed by default; choose others with --fetch)")
        yield from table(
            (f"{'*' if x['default'] else ' '} {x['name']}", x["type"], x["reason"])
            for x in report["outputs"]
        )
    else:
        yield from ("", "Outputs", *table(map(_row, report["outputs"])))
    counts = " ".join(f"{printable(op)}:{count}" for op, count in report["ops"].items())
    yield from ("", "Ops", *textwrap.wrap(counts, 100, initial_indent="  ", subsequent_indent="  "))
    yield ""
    yield from _verdict(report)


def _verdict(report: Report) -> Iterator[str]:
    if report["will_run"]:
        words = ["gpusess", "run", report["path"]]
        if report["signature"] not in (None, default_signature(report["signatures"])):
            words += ["--signature", report["signature"]]
        for name in (tensor["name"] for tensor in report["inputs"]):
            words += ["--input", name + "=" + re.sub(r"\W", "_", name) + ".npy"]
        yield "It will run: it loads, and every op that the outputs need is supported."
        yield f"  {shlex.join([*words, '--output', 'out.npz'])}"
        return
    yield "It will not run."
    yield from (f"  {problem}" for problem in report["problems"])
    yield from table(
        (x["op"], f"{len(x['nodes'])} needed, such as {x['nodes'][0]}")
        for x in report["missing_ops"]
    )
