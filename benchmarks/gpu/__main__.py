"""Times gpusess, PyTorch and JAX on the same models, weights and precision.

Each framework and model has a process of its own. They all compile at once, and then take turns.
"""

import argparse
import contextlib
import json
import multiprocessing
import sys
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.gpu import report
from benchmarks.gpu.models import MODELS
from benchmarks.gpu.timing import FRAMEWORKS, work

_GRACE_SECONDS = 15
_TURN_SECONDS = 300


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--frameworks", nargs="+", choices=FRAMEWORKS, default=list(FRAMEWORKS))
    parser.add_argument("--batches", nargs="+", type=int, default=[1, 32, 256])
    parser.add_argument("--precision", choices=["float32", "tf32"], default="float32")
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="cpu rehearses")
    parser.add_argument("--seconds", type=float, default=0.15, help="to time each call for")
    parser.add_argument("--compile-seconds", type=float, default=900, help="for all to compile in")
    parser.add_argument("--json", type=Path, help="a file for every figure")
    options = parser.parse_args()
    options.compile_deadline = time.time() + options.compile_seconds
    return options


def receive(connection, seconds):
    with contextlib.suppress(EOFError, OSError):
        return connection.recv() if connection.poll(max(seconds, 0)) else None
    return None


def measure(options):
    spawn = multiprocessing.get_context("spawn")
    workers = {}
    for model in options.models:
        for framework in options.frameworks:
            ours, theirs = spawn.Pipe()
            process = spawn.Process(target=work, args=(theirs, framework, model, options))
            process.start()
            theirs.close()
            workers[model, framework] = process, ours
    for process, connection in workers.values():
        if not receive(connection, options.compile_deadline + _GRACE_SECONDS - time.time()):
            process.kill()  # It would disturb the others' timings.
            process.join()

    measured = defaultdict(dict)
    for (model, framework), (process, connection) in workers.items():
        results = None
        if process.is_alive():
            connection.send("go")
            results = receive(connection, _TURN_SECONDS)
        process.kill()
        process.join()
        for batch in options.batches:
            lost = {"error": "its process died or ran out of time"}
            measured[model, batch][framework] = results[batch] if results else lost
    return measured


def main():
    options = parse_options()
    rows = report.rows_of(measure(options), options.precision)
    for row in rows:
        if not row.get("agrees"):
            problem = row.get("error") or f"its answer is off by {row['difference']:.1e}"
            print(f"{row['framework']}, {row['model']}, batch {row['batch']}: {problem}")
    table = report.table(rows)
    print(table)
    if options.json:
        facts = {"device": options.device, "precision": options.precision, "table": table}
        options.json.write_text(json.dumps(facts | {"summary": report.summary(rows), "rows": rows}))
    return int(any(map(report.is_failure, rows)))


if __name__ == "__main__":
    sys.exit(main())
