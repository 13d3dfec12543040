"""gpusess bench"""

from __future__ import annotations

import json
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import click
import numpy as np

from gpusess.backend import KernelTime
from gpusess.cli import options
from gpusess.cli.steps import Step, watch
from gpusess.cli.terminal import Report, show, table, time_text
from gpusess.formats import disk
from gpusess.graph.conversion import to_array

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_PROFILED_RUNS = 5


@click.command("bench")
@options.model
@options.example_inputs
@options.device
@click.option("--seconds", type=click.FloatRange(min=0), default=2.0, help="How long to time.")
@click.option("--runs", type=click.IntRange(min=1), help="Time so many calls instead.")
@click.option("--top", type=click.IntRange(min=0), default=15, help="How many kernels to print.")
@click.option("--trace", metavar="FILE", help="Write one run as JSON for ui.perfetto.dev.")
def command(
    given: Sequence[str],
    shapes: Sequence[str],
    batch_size: int,
    seconds: float,
    runs: int | None,
    top: int,
    trace: str | None,
    as_json: bool,
    **request: Any,
) -> None:
    """Time a model's calls, and each kernel by the node that it serves."""
    started = time.perf_counter()
    model = options.Request(**request).load()
    load_seconds = time.perf_counter() - started
    inputs = {k: np.array(x) for k, x in options.examples(model, given, shapes, batch_size).items()}
    for key, array in inputs.items():  # Or each timed call would convert it.
        if not array.dtype.hasobject and array.dtype.kind not in "SU":
            inputs[key] = to_array(array, model.feeds[key].dtype.base_dtype)

    def timed_call() -> float:
        start = time.perf_counter()
        model(**inputs)
        return time.perf_counter() - start

    first_call, _ = timed_call(), timed_call()
    deadline = time.perf_counter() + seconds
    times = [timed_call()]
    while len(times) < runs if runs else time.perf_counter() < deadline:
        times.append(timed_call())
    profiles = [watch(model, inputs, with_kernels=True) for _ in range(_PROFILED_RUNS)]
    if trace:
        with disk.replacing(trace) as file:
            file.write(json.dumps({"traceEvents": list(_events(profiles[-1]))}).encode())
    report = {
        "device": model.device,
        "inputs": {key: array.shape for key, array in inputs.items()},
        "load_seconds": load_seconds,
        "first_call_seconds": first_call,
        "runs": len(times),
        "latency_seconds": {name: np.percentile(times, x) for name, x in _PERCENTILES.items()},
        "kernels": _by_kernel(profiles),
    }
    show(report, as_json, lambda _: _lines(report, top))


def _kernels(step: Step) -> list[KernelTime]:
    """A step that cannot tell its kernels apart counts as one."""
    last = step.nodes[-1]
    whole = f"segment of {len(step.nodes)} nodes" if step.is_segment else f"host {last.type}"
    return step.kernels or [KernelTime(last.name, whole, step.seconds)]


def _by_kernel(profiles: Sequence[Sequence[Step]]) -> list[Report]:
    """The slowest first, with the median over the runs of each one's total time in a run."""
    totals: dict[tuple[str, str, str], list[float]] = defaultdict(lambda: [0.0] * len(profiles))
    calls: Counter[tuple[str, str, str]] = Counter()
    for run, steps in enumerate(profiles):
        for step in steps:
            for node, kernel, seconds in _kernels(step):
                totals[node, kernel, step.device][run] += seconds
                calls[node, kernel, step.device] += run == 0
    rows: list[Report] = [
        dict(zip(("node", "kernel", "device"), key, strict=True))
        | {"calls": calls[key], "seconds": statistics.median(seconds)}
        for key, seconds in totals.items()
    ]
    return sorted(rows, key=lambda row: -row["seconds"])


def _events(steps: Sequence[Step]) -> Iterator[Report]:
    """Chrome's trace format, with a track for each device. Kernels are laid end to end."""
    tracks = {device: n for n, device in enumerate(dict.fromkeys(x.device for x in steps), 1)}
    for device, track in tracks.items():
        yield {"ph": "M", "name": "thread_name", "pid": 1, "tid": track, "args": {"name": device}}
    clock = 0.0
    for step in steps:
        for node, kernel, seconds in _kernels(step):
            where = {"pid": 1, "tid": tracks[step.device], "ts": clock, "dur": seconds * 1e6}
            yield {"ph": "X", "name": node or kernel, "args": {"kernel": kernel}, **where}
            clock += seconds * 1e6


def _lines(report: Report, top: int) -> Iterator[str]:
    shapes = ", ".join(f"{key} {list(shape)}" for key, shape in report["inputs"].items())
    yield f"On {report['device']}, with {shapes or 'no inputs'}"
    yield (
        f"Loading took {time_text(report['load_seconds'])} and the first call, which compiles, "
        f"{time_text(report['first_call_seconds'])}."
    )
    latency = report["latency_seconds"]
    yield from ("", f"Latency over {report['runs']:,} calls")
    yield from table([list(latency), list(map(time_text, latency.values()))])
    kernels = report["kernels"]
    total = sum(row["seconds"] for row in kernels) or 1
    rows = [
        (
            time_text(x["seconds"]),
            f"{x['seconds'] / total:.0%}",
            x["calls"],
            x["device"],
            x["kernel"],
            x["node"],
        )
        for x in kernels[:top]
    ]
    if rows:
        yield from ("", f"Kernels (the slowest {len(rows)} of {len(kernels)})")
        yield from table([("time", "share", "calls", "device", "kernel", "node"), *rows])
