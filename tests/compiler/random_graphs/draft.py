"""A random graph in the making: nodes that know how to emit themselves and what they may hold."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from gpusess.dtypes import is_float
from gpusess.formats import tensor_proto
from tests.compiler.random_graphs.enclosure import Enclosure, exactly
from tests.flow_graphs import Net

ROUNDS = 2  # Runs of a graph, each with other feeds and variables.
MOST_ELEMENTS = 40_000


def _dtypes(*names):
    return tuple(map(np.dtype, names))


BOOL, STRING, INT32, INT64, FLOAT32 = _dtypes(bool, object, "int32", "int64", "float32")
WIDE_FLOATS = _dtypes("float32", "float64")
FLOATS = WIDE_FLOATS + _dtypes("float16", ml_dtypes.bfloat16)
COMPLEX = _dtypes("complex64", "complex128")
SIGNED = _dtypes("int8", "int16", "int32", "int64")
INTEGERS = SIGNED + _dtypes("uint8", "uint16", "uint32", "uint64")
REAL = FLOATS + INTEGERS
NUMBERS = REAL + COMPLEX
ALL = (*NUMBERS, BOOL, STRING)
_BY_FREQUENCY = ALL + (FLOAT32,) * 20 + _dtypes("float64", "int32", "int64") * 2

# Small extents, and those on either side of the sizes of vectors, panels and tiles.
_SMALL = (1, 1, 2, 2, 3, 3, 4, 5, 6, 7)
_EDGES = (8, 9, 12, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 96, 127, 128, 130)
_LONG = (255, 257, 1023, 1024, 1025, 4099, 9000)


@dataclass(eq=False)
class Node:
    label: str
    emit: Callable  # (net, *input tensors) -> tensor
    expect: Callable  # (round, *input enclosures) -> enclosure
    inputs: tuple
    sample: Enclosure  # What it holds in the first round.

    dtype = property(lambda self: self.sample.dtype)
    shape = property(lambda self: self.sample.centre.shape)
    rank = property(lambda self: self.sample.centre.ndim)
    size = property(lambda self: self.sample.centre.size)

    def __repr__(self):
        return f"{self.label} -> {self.dtype}{list(self.shape)}"


def compute(node, known, function):
    """`function(node, *results for its inputs)`, with each result kept in `known`."""
    if node not in known:
        known[node] = function(node, *(compute(x, known, function) for x in node.inputs))
    return known[node]


def emit_all(net, nodes, known):
    return [compute(x, known, lambda node, *inputs: node.emit(net, *inputs)) for x in nodes]


def expect_all(round_number, nodes, known):
    def expect(node, *inputs):
        return node.expect(round_number, *inputs)

    with np.errstate(all="ignore"):
        return [compute(x, known, expect) for x in nodes]


class FedNet(Net):
    """A Net with each round's feeds, and the assignments that go before a round."""

    def __init__(self):
        super().__init__()
        self.feeds, self.assignments = {}, []
        self.final_values = {}  # A tensor, and a read that must give the same in a later run.

    def fed(self, arrays):
        tensor = self.placeholder(arrays[0].dtype)
        self.feeds[tensor.name] = arrays
        return tensor

    def assigned_variable(self, arrays):
        dtype = arrays[0].dtype
        handle = self.variable(f"variable_{len(self.assignments)}", dtype)
        self.assignments.append(self.op("AssignVariableOp", handle, self.fed(arrays)).name)
        return handle


def constant_tensor(net, array):
    return net.op("Const", value=tensor_proto.from_ndarray(array), dtype=array.dtype)


class Step(NamedTuple):
    grow: Callable  # (draft, node) -> a new node, or None if it does not apply
    dtypes: tuple
    weight: float


def step(steps, dtypes, weight=1.0):
    """A decorator that lists a function as a way to grow a graph from a node of those dtypes."""

    def listed(grow):
        steps.append(Step(grow, dtypes, weight))
        return grow

    return listed


class Draft(random.Random):
    """`is_inner` is for a branch or a loop's body, whose only new inputs are constants."""

    def __init__(self, seed, steps, is_inner=False):
        super().__init__(seed)
        self.steps, self.is_inner, self.nodes = steps, is_inner, []
        self.noise = np.random.RandomState(self.getrandbits(32))

    def chance(self, probability):
        return self.random() < probability

    def any_dtype(self):
        return self.choice(_BY_FREQUENCY)

    def extent(self, may_be_empty=True):
        if may_be_empty and self.chance(0.015):
            return 0
        return self.choice(self.choices([_SMALL, _EDGES, _LONG], [30, 20, 2])[0])

    def any_shape(self, rank=None, most=MOST_ELEMENTS // 4):
        rank = self.choice((0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5)) if rank is None else rank
        while math.prod(shape := tuple(self.extent() for _ in range(rank))) > most:
            pass
        return shape

    def array(self, shape, dtype, style):
        noise = self.noise
        if dtype == STRING:
            words = np.array([b"", b"a", b"b", b"ab", b"\xff\0"], object)
            return words[noise.randint(0, len(words), math.prod(shape))].reshape(shape)
        if dtype == BOOL:
            return np.asarray(noise.random_sample(shape) < 0.5)
        if dtype in INTEGERS:
            limits = np.iinfo(dtype)
            values = noise.randint(max(limits.min, -9), 10, shape).astype(dtype)
            specials = [limits.min, limits.max, limits.max // 3, limits.max // 2 + 1]
        else:
            values = noise.standard_normal(shape)
            values = np.round(values * 4) / 2 if style == "halves" else values
            specials = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1e-40, 1e30, -100.0, 100.0]
        if dtype in COMPLEX:
            values = values + 1j * noise.standard_normal(shape)
        values = np.array(values).astype(dtype)
        if style == "special" and values.size and dtype not in COMPLEX:
            for _ in range(self.randint(1, 4)):
                values.flat[self.randrange(values.size)] = self.choice(specials)
        return values

    def arrays(self, shape, dtype, is_finite=False):
        styles = ["plain", "plain", "halves", "plain" if is_finite else "special"]
        return [self.array(shape, dtype, self.choice(styles)) for _ in range(ROUNDS)]

    def source(self, arrays, kind=None):
        """A feed, a variable or a constant, which holds the first of the arrays throughout."""
        kind = kind or self.choice(["feed", "feed", "feed", "constant", "constant", "variable"])
        kind = "constant" if self.is_inner else kind
        arrays = [np.asarray(x) for x in (arrays[:1] * ROUNDS if kind == "constant" else arrays)]
        emit = {
            "constant": lambda net: constant_tensor(net, arrays[0]),
            "feed": lambda net: net.fed(arrays),
            "variable": lambda net: net.read(net.assigned_variable(arrays), arrays[0].dtype),
        }[kind]
        return self.custom(kind, emit, lambda round_number: exactly(arrays[round_number]))

    def fresh(self, shape, dtype, kind=None, is_finite=False):
        return self.source(self.arrays(shape, dtype, is_finite), kind)

    def weights(self, shape, dtype, depth, kind=None):
        """Finite, and of a size that keeps a sum of `depth` products near 1."""
        arrays = self.arrays(shape, dtype, is_finite=True)
        if is_float(dtype):
            arrays = [(x / math.sqrt(depth + 1)).astype(dtype) for x in arrays]
        return self.source(arrays, kind or self.choice(["constant", "constant", None]))

    def integers(self, shape, dtype, choices):
        picks = [self.noise.choice(choices, shape) for _ in range(ROUNDS)]
        return self.source([np.array(x).astype(dtype) for x in picks])

    def earlier(self, is_suitable):
        """A node that is there already, more often than not if one is suitable."""
        suitable = [node for node in self.nodes if is_suitable(node)]
        return self.choice(suitable) if suitable and self.chance(0.6) else None

    def partner(self, x, dtype=None):
        """A node that broadcasts with `x`."""
        dtype = dtype or x.dtype

        def fits(node):
            pairs = list(zip(node.shape[::-1], x.shape[::-1], strict=False))
            return (
                node.dtype == dtype
                and all(a == b or 1 in (a, b) for a, b in pairs)
                and math.prod(np.broadcast_shapes(node.shape, x.shape)) <= MOST_ELEMENTS
            )

        if found := self.earlier(fits):
            return found
        if dtype in REAL and self.chance(0.15):
            return self.source([np.array(self.choice([-1, 0, 1, 2])).astype(dtype)], "constant")
        shape = [
            self.choice((1, 3)) if n == 1 and x.size < 1000 else self.choice((1, n, n))
            for n in x.shape
        ]
        return self.fresh(shape[self.choice([0, self.randint(0, x.rank)]) :], dtype)

    def custom(self, label, emit, expect, inputs=()):
        with np.errstate(all="ignore"):
            sample = expect(0, *(x.sample for x in inputs))
        return Node(label, emit, expect, tuple(inputs), sample)

    def op(self, op_type, rule, *arguments, result=None, output=0, **attrs):
        """An argument is a Node, a list of them, or a constant that the rule knows by itself.

        The result has the first Node's dtype, unless `result` gives another.
        """
        groups = [x if type(x) is list else [x] for x in arguments]
        inputs = [x for group in groups for x in group if isinstance(x, Node)]
        dtype = result or inputs[0].dtype

        def emit(net, *tensors):
            known = dict(zip(inputs, tensors, strict=True))

            def convert(x):
                if type(x) is list:
                    return [known[node] for node in x]
                if isinstance(x, Node):
                    return known[x]
                return constant_tensor(net, np.asarray(x, getattr(x, "dtype", INT32)))

            return net.node(op_type, *map(convert, arguments), **attrs).outputs[output]

        settings = [x for x in arguments if type(x) is not list and not isinstance(x, Node)]
        label = f"{op_type} {settings or ''} {attrs or ''}".rstrip()
        return self.custom(label, emit, lambda _, *operands: rule(dtype, *operands), inputs)

    def grow(self, count):
        """Add that many steps, mostly one on top of another so that they fuse."""
        while count:
            x = self.nodes[-1] if self.chance(0.75) else self.choice(self.nodes)
            steps = [step for step in self.steps if x.dtype in step.dtypes]
            node = self.choices(steps, [step.weight for step in steps])[0].grow(self, x)
            if node is not None and node.size <= MOST_ELEMENTS and node.rank <= 5:
                self.nodes.append(node)
                count -= 1
