"""How to write a case, and how one becomes a graph.

    op("AddV2", floats(2, 3), floats(3))               # an array is fed through a placeholder
    op("Sum", floats(2, 3), const([1]), keep_dims=True)
    op("Pack", [floats(2), floats(2)], axis=1)         # a list is an input of several tensors
    op("Neg", op("Split", const(0), floats(4), num_split=2)[1])
    op("ReadVariableOp", handle, dtype="float32", after=[assign])

A case fetches all outputs of its outermost op, and expects TensorFlow's values or exception.
`Case(...)` around it sets a tolerance, or runs it several times in one session.
"""

import hashlib
import importlib
import pkgutil
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

import gpusess
from gpusess.formats import tensor_proto
from gpusess.graph.building import apply_op

RECORDED = Path(__file__).with_name("recorded")


@dataclass(eq=False)
class Op:
    type: str
    inputs: tuple
    attrs: dict
    after: list = field(default_factory=list)

    def __getitem__(self, index):
        return Output(self, index)


@dataclass
class Output:
    op: Op
    index: int


@dataclass
class Case:
    op: Op
    tolerance: float = 0.0  # Relative, where the dtype's usual one is too tight.
    runs: int = 1
    setup: Any = None  # An op that is run once, first.


def op(op_type, /, *inputs, after=(), **attrs):
    return Op(op_type, inputs, attrs, list(after))


def array(value, dtype=None):
    """As TensorFlow reads Python values: int32, float32, complex64 and byte strings."""
    dtype = dtype and gpusess.as_dtype(dtype)
    items = np.asarray(value, object)
    is_text = any(isinstance(x, str | bytes) for x in items.flat)
    if is_text or dtype == "string" or getattr(value, "dtype", None) == np.dtype(object):
        flat = [x.encode() if isinstance(x, str) else x for x in items.flat]
        return np.array(flat, object).reshape(items.shape)
    if dtype:
        converted = np.asarray(value, dtype.storage)
        return converted.view(dtype.as_numpy_dtype) if dtype.is_quantized else converted
    found = np.asarray(value)
    if isinstance(value, np.ndarray | np.generic):
        return found
    return found.astype(
        {"i": "int32", "f": "float32", "c": "complex64"}.get(found.dtype.kind, bool)
    )


def const(value, dtype=None):
    contents = array(value, dtype)
    dtype = gpusess.as_dtype(contents.dtype)
    return op("Const", value=tensor_proto.from_ndarray(contents, dtype), dtype=dtype)


def _noise(shape, seed):
    """In [0, 1), from a generator whose stream NumPy promises to keep."""
    return np.random.RandomState(zlib.crc32(repr((shape, seed)).encode())).random_sample(shape)


def floats(*shape, dtype="float32", low=-2.0, high=2.0, seed=0):
    """Reproducible values. The same arguments give the same values, so vary `seed`."""
    values = low + (high - low) * _noise(shape, seed)
    if gpusess.as_dtype(dtype).is_complex:
        values = values + 1j * (low + (high - low) * _noise(shape, (seed, "imaginary")))
    return array(values, dtype)


def ints(*shape, dtype="int32", low=-9, high=10, seed=0):
    return array(np.floor(low + (high - low) * _noise(shape, seed)), dtype)


def bools(*shape, seed=0):
    return np.asarray(_noise(shape, seed) < 0.5)


@dataclass
class Built:
    """A case as a GraphDef, with the names to feed and to fetch."""

    graph_def: Any
    feeds: dict
    fetches: list
    setup: str | None

    def run(self, api, session, runs):
        """The outputs of all runs as one list of arrays, or the error."""
        try:
            if self.setup:
                session.run(self.setup, self.feeds)
            values = [value for _ in range(runs) for value in session.run(self.fetches, self.feeds)]
        except api.errors.OpError as error:
            return error
        arrays = [
            np.array(x, object) if isinstance(x, bytes) else np.asarray(x)
            for x in values
            if x is not None
        ]
        return [x[x.dtype.names[0]] if x.dtype.names else x for x in arrays]


def build(case):
    graph, feeds, made = gpusess.Graph(), {}, {}

    def operation(spec):
        if spec not in made:
            inputs = [
                [tensor(x) for x in item] if isinstance(item, list) else tensor(item)
                for item in spec.inputs
            ]
            controls = [operation(x) for x in spec.after]
            made[spec] = apply_op(graph, spec.type, inputs, spec.attrs, control_inputs=controls)
        return made[spec]

    def tensor(spec):
        if isinstance(spec, Op | Output):
            source = spec[0] if isinstance(spec, Op) else spec
            return operation(source.op).outputs[source.index]
        value = array(spec)
        fed = apply_op(graph, "Placeholder", [], {"dtype": value.dtype}).outputs[0]
        feeds[fed.name] = value
        return fed

    setup = case.setup and operation(case.setup).name
    last = operation(case.op)
    graph_def = graph.as_graph_def()
    graph_def.ClearField("versions")  # TensorFlow runs its retired ops only in old graphs.
    return Built(graph_def, feeds, [x.name for x in last.outputs] or [last.name], setup)


def digest(case):
    """Identifies the question that a recorded answer belongs to."""
    numbers = {}

    def spell(item):
        if isinstance(item, Op):
            if item in numbers:
                return numbers[item]
            numbers[item] = len(numbers)
            return item.type, spell([item.inputs, sorted(item.attrs.items()), item.after])
        if isinstance(item, Output):
            return spell(item.op), item.index
        if isinstance(item, list | tuple):
            return [spell(x) for x in item]
        if isinstance(item, np.ndarray | np.generic):
            contents = item.tolist() if item.dtype == object else item.tobytes()
            return item.dtype.name, item.shape, contents
        return item.SerializeToString() if hasattr(item, "SerializeToString") else str(item)

    spelled = spell([case.op, case.setup, case.runs])
    return hashlib.sha256(repr(spelled).encode()).hexdigest()[:16]


def families():
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    return [module.name for module in modules if module.name not in ("table", "record")]


def cases(family):
    listed = importlib.import_module(f"{__package__}.{family}").CASES
    return [case if isinstance(case, Case) else Case(case) for case in listed]
