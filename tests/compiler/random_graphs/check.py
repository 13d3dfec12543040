"""Makes the graph of a seed, and holds a back end's answers against its enclosures."""

import contextlib
import os
from unittest import mock

import numpy as np

import gpusess
from tests.compiler import guard_pages
from tests.compiler.random_graphs import (
    elementwise_steps,
    flow_steps,
    movement_steps,
    reduction_steps,
    window_steps,
)
from tests.compiler.random_graphs.draft import ROUNDS, Draft, FedNet, compute, emit_all, expect_all
from tests.compiler.random_graphs.enclosure import epsilon, is_inexact

_FAMILIES = elementwise_steps, movement_steps, reduction_steps, window_steps, flow_steps
STEPS = [step for family in _FAMILIES for step in family.STEPS]


@contextlib.contextmanager
def _gpusess_session(graph_def, generates_code=True, gpus=0):
    config = gpusess.ConfigProto(allow_soft_placement=True, device_count={"GPU": gpus})
    with (
        mock.patch.dict(os.environ, GPUSESS_JIT=str(int(generates_code))),
        gpusess.Session(graph=gpusess.Graph(), config=config) as session,
    ):
        assert sum(device.device_type == "GPU" for device in session.list_devices()) == gpus
        gpusess.import_graph_def(graph_def, name="")
        yield session


@contextlib.contextmanager
def _guarded_session(graph_def, side):
    with guard_pages.guarding(side), _gpusess_session(graph_def) as session:
        yield session


@contextlib.contextmanager
def _tensorflow_session(graph_def):
    import tensorflow.compat.v1 as tf

    config = tf.ConfigProto(inter_op_parallelism_threads=1, intra_op_parallelism_threads=1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = tf.OptimizerOptions.L0
    with tf.Graph().as_default(), tf.Session(config=config) as session:
        tf.import_graph_def(tf.GraphDef.FromString(graph_def.SerializeToString()), name="")
        yield session


BACKENDS = {
    "numpy": lambda graph_def: _gpusess_session(graph_def, generates_code=False),
    "cpu": _gpusess_session,
    "guard-after": lambda graph_def: _guarded_session(graph_def, "after"),
    "guard-before": lambda graph_def: _guarded_session(graph_def, "before"),
    "gpu": lambda graph_def: _gpusess_session(graph_def, gpus=1),
    "tensorflow": _tensorflow_session,
}


def _in_any_layout(g, array):
    """The same elements, perhaps with other strides, and read-only."""
    layout = g.choice(["plain", "plain", "columns first", "backward", "spaced"])
    if layout == "columns first":
        array = array.copy(order="F")
    elif layout == "backward" and array.ndim:
        array = np.flip(np.flip(array).copy())
    elif layout == "spaced":
        array = np.stack([array, array], -1)[..., 0]
    array.flags.writeable = False
    return array


class RandomGraph:
    def __init__(self, g, fetches):
        self.fetches, self.net, tensors = fetches, FedNet(), {}
        emit_all(self.net, fetches, tensors)
        self.names = {node: tensor.name for node, tensor in tensors.items()}
        self.final_values = {
            node: self.net.final_values[tensor].name
            for node, tensor in tensors.items()
            if tensor in self.net.final_values
        }
        self.graph_def = self.net.graph_def()
        self.feeds = [
            {name: _in_any_layout(g, arrays[i]) for name, arrays in self.net.feeds.items()}
            for i in range(ROUNDS)
        ]
        self.expected = [{} for _ in range(ROUNDS)]
        for round_number, known in enumerate(self.expected):
            expect_all(round_number, fetches, known)

    @staticmethod
    def of_seed(seed):
        g = Draft(seed, STEPS)
        with np.errstate(all="ignore"):
            g.nodes.append(g.fresh(g.any_shape(), g.any_dtype(), "feed"))
            g.grow(g.randint(2, 10))
        used = {}
        for node in g.nodes:
            for x in node.inputs:
                compute(x, used, lambda *_: None)
        return RandomGraph(g, [node for node in g.nodes if node not in used or g.chance(0.1)])

    def __str__(self):
        return "\n".join(
            f"{name} = {node} of {[self.names[x] for x in node.inputs]}"
            + (" (fetched)" if node in self.fetches else "")
            for node, name in self.names.items()
        )

    def sharpness(self):
        """The mean share of a fetch's elements that are pinned to 1,000 epsilons, or exactly."""
        shares = []
        for x in (known[node] for known in self.expected for node in self.fetches if node.size):
            bound = 1000 * epsilon(x.dtype) * (x.magnitude + 1) if is_inexact(x.dtype) else 0
            shares.append(np.mean(x.radius <= bound))
        return float(np.mean(shares)) if shares else 1.0

    def disagreement(self, backend, fetches=None):
        """What is wrong with the first fetch that is, or None."""
        fetched = {node: self.names[node] for node in fetches or self.fetches}
        with BACKENDS[backend](self.graph_def) as session:
            for feeds, expected in zip(self.feeds, self.expected, strict=True):
                if self.net.assignments:
                    session.run(self.net.assignments, feeds)
                for names in filter(None, (fetched, self.final_values)):
                    results = session.run(list(names.values()), feeds)
                    for (node, name), result in zip(names.items(), results, strict=True):
                        if fault := _fault(result, expected[node]):
                            return f"{name} = {node}: {fault}"
        return None


def _fault(result, enclosure):
    array = np.array(result, object) if isinstance(result, bytes) else np.asarray(result)
    if (array.dtype, array.shape) != (enclosure.dtype, enclosure.centre.shape):
        return f"got {array.dtype}{list(array.shape)}"
    wrong = np.argwhere(enclosure.excludes(array))
    if not len(wrong):
        return None
    first = tuple(wrong[0].tolist())
    return (
        f"{len(wrong)} of {array.size} elements are wrong; at {list(first)} got {array[first]}, "
        f"expected {enclosure.centre[first]} within {enclosure.radius[first]:.3g}"
    )
