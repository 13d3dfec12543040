"""gpusess verify"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import click
import ml_dtypes
import numpy as np

from gpusess.cli import options
from gpusess.cli.arrays import as_array
from gpusess.cli.engines import Engine, Gpusess, TensorFlow
from gpusess.cli.inlining import inlined
from gpusess.cli.terminal import NEGATIVE_FINDING, Report, show, table
from gpusess.errors import OpError, UnavailableError
from gpusess.formats import schema
from gpusess.graph.conversion import to_array
from gpusess.graph.graph import Graph
from gpusess.graph.importer import import_owned
from gpusess.graph.operation import Tensor
from gpusess.model import Model, dependencies
from gpusess.model.freezing import freeze

_TENSORS_PER_RUN = 200  # Bounds the memory of the search.
_ROUNDINGS_ALLOWED = 8  # For 16-bit floats, where one is more than the usual tolerance.


class Difference(NamedTuple):
    size: float  # Relative to the largest expected value; infinite if it is not a matter of degree.
    text: str
    is_tolerated: bool


@click.command("verify")
@options.model
@options.example_inputs
@click.option(
    "--tolerance",
    type=click.FloatRange(min=0),
    default=1e-3,
    show_default=True,
    help="The largest difference in a tensor, as a share of its largest value.",
)
@click.option("--no-tensorflow", is_flag=True, help="Do not hand the model to TensorFlow.")
def command(
    given: Sequence[str],
    shapes: Sequence[str],
    batch_size: int,
    tolerance: float,
    no_tensorflow: bool,
    as_json: bool,
    **described: Any,
) -> None:
    """Compare compiled, uncompiled, GPU and TensorFlow runs, and find where they part."""
    request = options.Request(**described)
    uncompiled = Gpusess(request, "cpu", compiles=False)
    model = uncompiled.model
    if not model.source.has_weights and any(
        x.type.startswith("Assign") for x in model.source.initializers
    ):
        raise ValueError(
            "The graph has no trained weights, so each load may draw other initial values. "
            "Freeze it, and verify the frozen graph."
        )
    examples = options.examples(model, given, shapes, batch_size)
    inputs = {key: to_array(x, model.feeds[key].dtype.base_dtype) for key, x in examples.items()}
    engines: dict[str, Engine] = {
        "uncompiled": uncompiled,
        "compiled": Gpusess(request, "cpu", True),
    }
    skipped = {}
    try:
        engines["gpu"] = Gpusess(request, "gpu", compiles=True)
    except UnavailableError as error:
        skipped["gpu"] = error.message

    reference, expected = "uncompiled", None
    try:
        if not no_tensorflow:
            tensorflow = TensorFlow(model)
            reference, expected = "tensorflow", tensorflow.run_model(inputs)
            engines[reference] = tensorflow
    except ImportError:
        skipped["tensorflow"] = "It is not installed."
    except Exception as error:  # Its exceptions have no base class but this.
        reason = next(iter(str(error).strip().splitlines()), "")[:300]
        skipped["tensorflow"] = f"It cannot run this model: {type(error).__name__}: {reason}"
    if expected is None:
        expected = uncompiled.run_model(inputs)

    results = {
        name: _compare(model, engines[reference], engine, inputs, expected, tolerance)
        for name, engine in engines.items()
        if name != reference
    }
    agree = all(result["agrees"] for result in results.values())
    show(
        {"reference": reference, "runs": results, "skipped": skipped, "agree": agree},
        as_json,
        _lines,
    )
    if not agree:
        raise SystemExit(NEGATIVE_FINDING)


def _compare(
    model: Model,
    reference: Engine,
    engine: Engine,
    inputs: Mapping[str, Any],
    expected: Sequence[Any],
    tolerance: float,
) -> Report:
    try:
        found = engine.run_model(inputs)
    except OpError as error:
        return {"agrees": False, "difference": f"it fails: {error}", "first_node": None}
    pairs = zip(model.outputs, found, expected, strict=True)
    differences = {name: difference(x, y, tolerance) for name, x, y in pairs}
    name, worst = max(differences.items(), key=lambda x: (not x[1].is_tolerated, x[1].size))
    result: Report = {"agrees": worst.is_tolerated, "difference": f"{name}: {worst.text}"}
    if worst.is_tolerated:
        return result | {"first_node": None}
    try:
        first = _first_to_part(model, reference, engine, inputs, tolerance)
    except Exception as error:  # From freezing, or from TensorFlow. The finding stands regardless.
        return result | {"first_node": None, "note": f"the search for the node failed: {error}"}
    note = "every node of the frozen graph agrees, so look at the weights or at fusion"
    return result | {"first_node": first} | ({} if first else {"note": note})


def difference(found: Any, expected: Any, tolerance: float) -> Difference:
    found, expected = as_array(found), as_array(expected)
    if (found.dtype, found.shape) != (expected.dtype, expected.shape):
        types = [f"{x.dtype}{list(x.shape)}" for x in (found, expected)]
        return Difference(math.inf, " instead of ".join(types), False)
    dtype = expected.dtype
    if dtype.kind in "biuO":
        count = np.count_nonzero(found != expected)
        text = f"{count} of {expected.size} values differ" if count else "equal"
        return Difference(math.inf if count else 0, text, not count)
    found, expected = (
        x.astype(np.complex128 if dtype.kind == "c" else float) for x in (found, expected)
    )
    is_finite = np.isfinite(expected) & np.isfinite(found)
    if not np.array_equal(found[~is_finite], expected[~is_finite], equal_nan=True):
        return Difference(math.inf, "NaN or infinity in other places", False)
    found, expected = found[is_finite], expected[is_finite]
    size = float(np.abs(found - expected).max(initial=0) / (np.abs(expected).max(initial=0) or 1))
    if dtype.itemsize <= 2:
        tolerance = max(tolerance, _ROUNDINGS_ALLOWED * float(ml_dtypes.finfo(dtype).eps))
    text = f"differs by {size:.1e} of its largest value" if size else "equal"
    return Difference(size, text, size <= tolerance)


def _first_to_part(
    model: Model, reference: Engine, engine: Engine, inputs: Mapping[str, Any], tolerance: float
) -> Report | None:
    """Run the frozen graph on both, fetching every tensor in order. A loop counts as one node."""
    frozen = freeze(model)
    graph_def = inlined(frozen)
    feeds = {frozen.inputs.get(key, model.feeds[key].name): x for key, x in inputs.items()}
    sessions = [x.open_graph(graph_def) for x in (engine, reference)]
    for session in sessions if frozen.initializer else ():
        session.run(frozen.initializer)
    graph = Graph()
    import_owned(graph, schema.adopt("GraphDef", graph_def), name="")
    tensors = _comparable(graph)
    while batch := list(itertools.islice(tensors, _TENSORS_PER_RUN)):
        values = [session.run([tensor.name for tensor in batch], feeds) for session in sessions]
        for tensor, found, expected in zip(batch, *values, strict=True):
            if not (gap := difference(found, expected, tolerance)).is_tolerated:
                return {"tensor": tensor.name, "op": tensor.op.type, "difference": gap.text}
    return None


def _comparable(graph: Graph) -> Iterator[Tensor]:
    order = dependencies.in_dependency_order(graph)
    conditional = dependencies.conditional_operations(order)
    for op in order:
        if op not in conditional and op.type not in ("Const", "Placeholder"):
            # Outputs that nothing reads, such as a batch norm's scratch space, may be unspecified.
            read = [tensor for tensor in op.outputs if tensor.consumers()] or op.outputs[:1]
            yield from (x for x in read if not x.dtype.is_handle and not x.dtype.is_ref)


def _lines(report: Report) -> Iterator[str]:
    yield f"Compared with {report['reference']}"
    runs = report["runs"].items()
    rows = [(name, "agrees" if x["agrees"] else "DIFFERS", x["difference"]) for name, x in runs]
    yield from table(rows + [(name, "skipped", why) for name, why in report["skipped"].items()])
    for name, result in runs:
        if first := result["first_node"]:
            yield f"{name} first parts at {first['tensor']} ({first['op']}): {first['difference']}"
        elif "note" in result:
            yield f"{name}: {result['note']}"
