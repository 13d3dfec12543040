"""Measures whether a long-lived process grows: python -m tests.safety.memory (Linux)"""

import functools
import gc
import itertools
import os
import sys
from pathlib import Path

import numpy as np

import gpusess

TOLERATED_GROWTH = 0.05
_ON_CPU = gpusess.ConfigProto(device_count={"GPU": 0})


class Classifier:
    """Two dense layers and a counter, in a session of their own."""

    WIDTH = 32

    def __init__(self, config=_ON_CPU):
        self.session = gpusess.Session(graph=gpusess.Graph(), config=config)
        first, second = np.random.default_rng(0).normal(size=(2, self.WIDTH, self.WIDTH))
        with self.session.graph.as_default():
            self.x = gpusess.placeholder("float32", [None, self.WIDTH])
            hidden = gpusess.nn.relu(self.x @ gpusess.Variable(first.astype(np.float32)))
            self.scores = gpusess.nn.softmax(hidden @ second.astype(np.float32))
            self.count = gpusess.Variable(0).assign_add(1)
            self.session.run(gpusess.global_variables_initializer())

    def __call__(self, batch):
        return self.session.run(self.scores, {self.x: batch})


def runs():
    """By turns a run that is one native call, and one that also assigns a variable."""
    model, batch = Classifier(), np.ones((4, Classifier.WIDTH), np.float32)
    fetches = itertools.cycle([model.scores, [model.scores, model.count]])
    return lambda: model.session.run(next(fetches), {model.x: batch})


def shapes():
    """Batch sizes in a mixed order, so that the largest array does not itself keep growing."""
    model, rows = Classifier(), np.ones((20_011, Classifier.WIDTH), np.float32)
    sizes = (n * 7919 % len(rows) for n in itertools.count(1))
    return lambda: model(rows[: next(sizes)])


def sessions():
    def open_run_and_close():
        model = Classifier()
        model(np.ones((4, Classifier.WIDTH), np.float32))
        model.session.close()

    return open_run_and_close


# What makes the step, the steps that fill the caches, and the steps that are measured.
WORKLOADS = {
    "runs": (runs, 1_000, 1_000_000),
    "shapes": (shapes, 5_000, 10_000),
    "sessions": (sessions, 100, 1_000),
}


def _after(step, count, measure):
    for _ in range(count):
        step()
    gc.collect()
    return measure()


def _objects_outside_bounded_caches():
    cache_type = type(functools.cache(len))
    for cache in [x for x in gc.get_objects() if type(x) is cache_type]:
        if cache.cache_info().maxsize:
            cache.cache_clear()
    gc.collect()
    return len(gc.get_objects())


def objects_gained(step, count):
    """Over `count` steps, after as many to warm up."""
    before, after = (_after(step, count, _objects_outside_bounded_caches) for _ in range(2))
    return after - before


def resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def is_flat(name):
    make_step, warm_up, count = WORKLOADS[name]
    step = make_step()
    before, after = (_after(step, n, resident_megabytes) for n in (warm_up, count))
    print(f"{count:,} {name}: {before:.1f} MB to {after:.1f} MB ({after / before - 1:+.1%})")
    return after <= before * (1 + TOLERATED_GROWTH)


if __name__ == "__main__":
    grown = [name for name in sys.argv[1:] or WORKLOADS if not is_flat(name)]
    sys.exit(bool(grown))
