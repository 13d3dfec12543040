"""Times what compare.py does not: training, changing batch sizes, threads, start-up and scale.

    python scenarios.py training CASE...     a training step, against TensorFlow
    python scenarios.py batches CASE         a new batch size on every call
    python scenarios.py threads CASE         two threads on one no_threads session
    python scenarios.py startup CASE...      process start to first result and peak memory
    python scenarios.py scale                loading and running 10,000 and 100,000 nodes

A CASE is a folder in the format of cases.py. `training` and `startup` need TensorFlow.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from cases import Case
from compare import interleave

import gpusess

FIRST_RESULT = """
import sys, pathlib, importlib, cases
api = importlib.import_module(sys.argv[1])
case = cases.Case(pathlib.Path(sys.argv[2]))
run = case.description["runs"][0]
case.session(api, 1).run(list(run["fetches"]), case.feeds(run))
print(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
"""


def seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def training(case, threads):
    import tensorflow.compat.v1 as tensorflow

    run = next(run for run in case.description["runs"] if run["targets"])
    fetches, feeds = [*run["fetches"], *run["targets"]], case.feeds(run)
    sessions = {api: case.session(api, threads) for api in (gpusess, tensorflow)}
    try:
        sessions[tensorflow].run(fetches, feeds)
    except tensorflow.errors.InvalidArgumentError:
        print("TensorFlow's graph optimiser breaks this model, so it is turned off")
        sessions[tensorflow] = case.session(tensorflow, threads, grappler=False)
    steps = {api: lambda s=session: s.run(fetches, feeds) for api, session in sessions.items()}
    for step in [*steps.values()] * 3:
        step()
    ours, theirs = interleave(steps, pause=0.05).values()
    times = f"{ours * 1e6:.0f} us, TensorFlow {theirs * 1e6:.0f} us"
    print(f"{case.folder.name}: {times}, {theirs / ours:.1f}x")


def batches(case, threads):
    run = case.description["runs"][0]
    call = case.session(gpusess, threads).make_callable(list(run["fetches"]), list(run["feeds"]))
    sizes = range(1, 201)
    feeds = {n: [np.repeat(x[:1], n, axis=0) for x in case.feeds(run).values()] for n in sizes}

    def kernel_count():
        return len(os.listdir(Path(os.environ["GPUSESS_CACHE_DIR"], "kernels")))

    def run_all(order):
        return lambda: [call(*feeds[n]) for n in order]

    run_all([1, 2])()
    compiled = kernel_count()
    first_calls = seconds(run_all(sizes[2:]))
    print(f"a new size: {first_calls / 198 * 1e3:.1f} ms, {kernel_count() - compiled} more kernels")
    drawn = np.random.default_rng(0).choice(sizes, 4000).tolist()
    mixed, grouped = (min(seconds(run_all(x)) for _ in range(3)) for x in (drawn, sorted(drawn)))
    print(f"sizes mixed take {mixed / grouped:.2f}x the time of the same sizes one at a time")


def threads(case, _):
    run = case.description["runs"][0]
    session, feeds = case.session(gpusess, 1, "no_threads"), case.feeds(run)

    def work(calls=4000):
        for _ in range(calls):
            session.run(list(run["fetches"]), feeds)

    work(1)
    with ThreadPoolExecutor(2) as pool:
        one = min(seconds(work) for _ in range(3))
        two = min(seconds(lambda: list(pool.map(work, [4000, 4000]))) for _ in range(3))
    print(f"{one / 4000 * 1e6:.0f} us a call; two threads give {2 * one / two:.2f}x the throughput")


def startup(case, _):
    def measure(module, is_cache_empty):
        """The seconds and megabytes of one process."""
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | ({"GPUSESS_CACHE_DIR": empty} if is_cache_empty else {})
            environment.pop("PYTHONDONTWRITEBYTECODE", None)
            command = [sys.executable, "-c", FIRST_RESULT, module, case.folder.resolve()]
            start = time.perf_counter()
            with subprocess.Popen(
                command,
                cwd=Path(__file__).parent,
                env=environment | {"PYTHONUNBUFFERED": "1"},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            ) as child:
                kilobytes = int(child.stdout.readline())
                return time.perf_counter() - start, kilobytes / 1024

    # They take turns, since a shared machine's speed drifts.
    kinds = ("tensorflow.compat.v1", False), ("gpusess", False), ("gpusess", True)
    theirs, warm, cold = np.min([[measure(*kind) for kind in kinds] for _ in range(7)], axis=0)
    print(f"{case.folder.name}: TensorFlow {theirs[0]:.2f} s, {theirs[1]:.0f} MB")
    for label, ours in (("warm", warm), ("empty", cold)):
        ratios = f"{theirs[0] / ours[0]:.1f}x faster, {ours[1] / theirs[1]:.2f} of the memory"
        print(f"  {label} kernel cache: {ours[0]:.2f} s, {ours[1]:.0f} MB: {ratios}")


def scale():
    def first_result(nodes):
        graph_def = gpusess.GraphDef()
        graph_def.node.add(name="n0", op="Placeholder", attr={"dtype": {"type": 1}})
        for i in range(1, nodes):
            op, reach = [("Tanh", [1]), ("AddV2", [1, 2]), ("Mul", [1, 3])][i % 3]
            inputs = [f"n{max(i - back, 0)}" for back in reach]
            graph_def.node.add(name=f"n{i}", op=op, input=inputs, attr={"T": {"type": 1}})
        start = time.perf_counter()
        with gpusess.Session(graph=gpusess.Graph()) as session:
            gpusess.import_graph_def(graph_def, name="")
            call = session.make_callable(f"n{nodes - 1}:0", ["n0:0"])
            planned = time.perf_counter()
            call(np.zeros(8, np.float32))
            return planned - start, time.perf_counter() - start

    small, large = np.min([[first_result(n) for n in (10_000, 100_000)] for _ in range(3)], axis=0)
    for label, few, many in zip(("loaded and planned", "first result"), small, large, strict=True):
        print(f"{label}: {few:.2f} s for 10,000 nodes, {many:.2f} s for 100,000: {many / few:.1f}x")


def main():
    scenarios = {function.__name__: function for function in (training, batches, threads, startup)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("scenario", choices=[*scenarios, "scale"])
    parser.add_argument("folders", nargs="*", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_intermixed_args()
    with tempfile.TemporaryDirectory() as cache:
        os.environ["GPUSESS_CACHE_DIR"] = cache
        if args.scenario == "scale":
            scale()
        for folder in args.folders:
            scenarios[args.scenario](Case(folder), args.threads)


if __name__ == "__main__":
    main()
