"""Time and peak memory of restoring a checkpoint: python benchmarks/checkpoint_load.py

Each measurement is a process of its own, and starts with the files in the page cache. The baseline
reads the data file into one array and does nothing else. Peak memory is the whole process's.
"""

import argparse
import importlib
import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np

MEGABYTE = 1 << 20


def write(prefix, megabytes, count):
    import gpusess
    from gpusess.graph.building import op
    from gpusess.graph.variables import Variable

    size = megabytes * MEGABYTE // 4 // count
    with gpusess.Session(graph=gpusess.Graph()) as session:
        fed = op("Placeholder", dtype="float32", shape=[size])
        values = np.random.default_rng(0).random(size, np.float32)
        for number in range(count):
            session.run(Variable(fed, use_resource=bool(number % 2)).initializer, {fed: values})
        gpusess.train.Saver().save(session, prefix)


def measure(prefix, reader):
    data = f"{prefix}.data-00000-of-00001"
    if reader == "baseline":
        start = time.perf_counter()
        np.fromfile(data, np.uint8)
    else:
        api = importlib.import_module(reader)
        api = api.compat.v1 if reader == "tensorflow" else api
        session = api.Session(graph=api.Graph())
        with session.graph.as_default():
            saver = api.train.import_meta_graph(f"{prefix}.meta")
            start = time.perf_counter()
            saver.restore(session, prefix)
    seconds = time.perf_counter() - start
    peak, size = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, os.path.getsize(data)
    print(
        f"{reader:<11} {seconds:5.2f} s  {size / seconds / MEGABYTE:6.0f} MiB/s  "
        f"peak {peak / MEGABYTE:5.0f} MiB = {peak / size:.2f}x the checkpoint"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1024)
    parser.add_argument("--variables", type=int, default=16)
    parser.add_argument("--tensorflow", action="store_true", help="measure TensorFlow too")
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        prefix, job = options.child
        if job == "write":
            write(prefix, options.megabytes, options.variables)
        else:
            measure(prefix, job)
        return
    with tempfile.TemporaryDirectory() as folder:
        for job in ["write", "baseline", "gpusess"] + ["tensorflow"] * options.tensorflow:
            command = [sys.executable, *sys.argv, "--child", f"{folder}/model", job]
            subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
