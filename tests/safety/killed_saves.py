"""Kills a process that does nothing but save, and checks what it leaves.

python -m tests.safety.killed_saves [COUNT]
"""

import itertools
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import gpusess
from gpusess import train
from tests.data.state.make import HERE, MATRIX

# The graph, and whether each save has a prefix of its own.
SAVERS = list(itertools.product(["sharded_v1", "sharded_v2", "plain"], [False, True]))


def save_for_ever(kind, is_numbered, folder, completed):
    """Every element of every variable holds the number of the save."""
    with gpusess.Session(graph=gpusess.Graph()) as session:
        source = HERE / ("sharded_v2" if kind == "plain" else kind)
        saver = train.import_meta_graph(source / "model.meta")
        variables = gpusess.global_variables()
        if kind == "plain":
            saver = train.Saver(variables)
        saver.saver_def.max_to_keep = 1
        number = gpusess.placeholder("float32", [])
        fill = [x.assign(gpusess.fill(x.shape.as_list(), number)) for x in variables]
        for step in itertools.count(completed.value + 1):
            session.run(fill, {number: step})
            saver.save(session, folder / "model", step if is_numbered else None)
            completed.value = step


def kill_saves(kind, is_numbered, folder, count):
    """Each process goes on in what the last one left."""
    processes = multiprocessing.get_context("fork")
    completed = processes.RawValue("q", 0)
    for _ in range(count):
        child = processes.Process(target=save_for_ever, args=(kind, is_numbered, folder, completed))
        before = completed.value
        child.start()
        try:
            while completed.value == before and child.is_alive():
                time.sleep(0.001)
            time.sleep(random.uniform(0, 0.05))
            assert child.is_alive(), "the saver failed"
        finally:
            child.kill()
            child.join()
        with gpusess.Session(graph=gpusess.Graph()) as session:
            prefix = train.latest_checkpoint(folder)
            graph = gpusess.formats.checkpoint.meta_graph_path(prefix)
            train.import_meta_graph(graph).restore(session, prefix)
            found = session.run("whole:0")
        assert found.shape == MATRIX.shape
        assert np.unique(found).tolist() in ([completed.value], [completed.value + 1])


if __name__ == "__main__":
    each = -(-int(sys.argv[1] if sys.argv[1:] else 200) // len(SAVERS))
    for saver in SAVERS:
        with tempfile.TemporaryDirectory() as scratch:
            kill_saves(*saver, Path(scratch), each)
    print(f"{each * len(SAVERS)} killed saves, and no checkpoint lost")
