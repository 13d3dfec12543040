"""How a call is timed, and the process that does it for one framework and model."""

import importlib
import os
import statistics
import time
import traceback
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.gpu.models import MODELS, Weights, sample_input

FRAMEWORKS = {
    "gpusess": ("with_gpusess", "prepare"),
    "torch": ("with_torch", "prepare"),
    "torch.compile": ("with_torch", "prepare_compiled"),
    "jax": ("with_jax", "prepare"),
}
_WARM_UP_CALLS = 3  # torch.compile records its CUDA graph in the second and replays from the third.
_FEWEST_CALLS = 5
_MOST_COMPARED = 1 << 16  # Elements of an answer that go back to the parent.


class Calls(NamedTuple):
    """Each returns once the result is ready. `host` takes and gives NumPy arrays."""

    host: Callable
    device: Callable


def median_seconds(call, budget):
    times, end = [], time.perf_counter() + budget
    while len(times) < _FEWEST_CALLS or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def work(connection, framework, model, options):
    """Warm up as many batch sizes as there is time for, say so, and time them when told to."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The other workers need memory too.
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "2"
    weights = Weights()
    forward = MODELS[model].build(weights)
    ready, results, longest = {}, {}, 0.0
    for batch in options.batches:
        start = time.time()
        if start + longest > options.compile_deadline:
            results[batch] = {"error": "no time was left to compile it"}
            continue
        try:
            module, function = FRAMEWORKS[framework]
            prepare = getattr(importlib.import_module(f"benchmarks.gpu.{module}"), function)
            x = sample_input(MODELS[model].input_shape(batch))
            calls = prepare(forward, weights.arrays, x, options)
            for _ in range(_WARM_UP_CALLS):
                calls.device()
                answer = calls.host().reshape(-1)
            results[batch] = {"answer": answer[:: 1 + answer.size // _MOST_COMPARED].copy()}
            ready[batch] = calls
        except Exception:
            results[batch] = {"error": traceback.format_exc(limit=-3)}
        longest = max(longest, time.time() - start)
    connection.send("ready")
    connection.recv()
    for batch, calls in ready.items():
        for mode, call in calls._asdict().items():
            results[batch][mode] = median_seconds(call, options.seconds)
    connection.send(results)
