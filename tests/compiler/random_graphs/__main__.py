"""Checks a range of seeds on some back ends, and prints each disagreement and the totals."""

import faulthandler
import importlib
import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor

import click

from tests.compiler.random_graphs.check import BACKENDS, RandomGraph

_BATCH = 200  # Seeds for one process, which never unloads a kernel.


def check_seeds(seeds, backends, is_verbose):
    """The number of graphs with a disagreement, and the sum of all graphs' sharpness."""
    failures = sharpness = 0
    for seed in seeds:
        graph, faults = RandomGraph.of_seed(seed), []
        for backend in backends:
            try:
                if fault := graph.disagreement(backend):
                    # Fetching every node finds the op at fault, unless it takes fusion to show.
                    faults.append(f"{backend}: {graph.disagreement(backend, graph.names) or fault}")
            except Exception as error:
                faults.append(f"{backend}: {type(error).__name__}: {' '.join(str(error).split())}")
                if is_verbose:
                    raise
            finally:
                if is_verbose:
                    print(f"seed {seed}, {backend}:\n{graph}", flush=True)
        for fault in faults:
            print(f"seed {seed}, {fault}", flush=True)
        failures += bool(faults)
        sharpness += graph.sharpness()
    return failures, sharpness


@click.command(help=__doc__)
@click.option("--first", default=0, help="The first seed.")
@click.option("--count", default=20_000, help="The number of seeds.")
@click.option("--on", "backends", multiple=True, type=click.Choice(list(BACKENDS)))
@click.option("--verbose", is_flag=True, help="Print each graph, and stop at an exception.")
def main(first, count, backends, verbose):
    backends = backends or [name for name in BACKENDS if name != "gpu"]
    # oneDNN's kernels differ from TensorFlow's own in edge cases.
    os.environ.update(TF_ENABLE_ONEDNN_OPTS="0", TF_CPP_MIN_LOG_LEVEL="3")
    if "tensorflow" in backends:
        importlib.import_module("tensorflow")  # Once, for all the forked processes.
    faulthandler.enable()
    failures = sharpness = checked = 0
    for start in range(first, first + count, _BATCH):
        seeds = range(start, min(start + _BATCH, first + count))
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            failed, sharp = process.submit(check_seeds, seeds, backends, verbose).result()
        failures, sharpness, checked = failures + failed, sharpness + sharp, checked + len(seeds)
        print(
            f"{checked} graphs on {', '.join(backends)}: {failures} with a disagreement; "
            f"{sharpness / checked:.1%} of elements pinned to 1,000 epsilons or exactly",
            flush=True,
        )
    sys.exit(failures > 0)


main()
