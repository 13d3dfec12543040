"""The layers as the TensorFlow ops that Keras would write, and a session that runs them."""

import functools

import numpy as np

import gpusess
from benchmarks.gpu.models import EPSILON
from benchmarks.gpu.timing import Calls
from gpusess.graph.building import constant, op, operation


class Layers:
    relu = staticmethod(functools.partial(op, "Relu"))
    relu6 = staticmethod(functools.partial(op, "Relu6"))
    tanh = staticmethod(functools.partial(op, "Tanh"))
    exp = staticmethod(functools.partial(op, "Exp"))
    sqrt = staticmethod(functools.partial(op, "Sqrt"))
    softmax = staticmethod(functools.partial(op, "Softmax"))
    at_least = staticmethod(functools.partial(op, "Maximum"))

    def __init__(self, arrays, input_shape):
        self._arrays = arrays
        self._input_shape = input_shape
        self.back_edges = {}  # A loop can be closed only in the GraphDef.

    def row_sum(self, x):
        return op("Sum", x, [1])

    def spatial_mean(self, x):
        return op("Mean", x, [1, 2])

    def dense(self, x, weights):
        matrix, bias = self._arrays[weights]
        return op("BiasAdd", op("BatchMatMulV2", x, matrix), bias)

    def batch_norm(self, x, weights):
        scale, offset, mean, variance = map(constant, self._arrays[weights])
        factor = op("Rsqrt", variance + EPSILON) * scale
        return x * factor + (offset - mean * factor)

    def layer_norm(self, x, weights):
        scale, offset, _, _ = self._arrays[weights]
        mean = op("Mean", x, [-1], keep_dims=True)
        variance = op("Mean", op("SquaredDifference", x, mean), [-1], keep_dims=True)
        return (x - mean) * op("Rsqrt", variance + EPSILON) * scale + offset

    def conv(self, x, weights, stride, groups):
        (filters,) = self._arrays[weights]
        margin = [len(filters) // 2] * 2
        if stride > 1 and margin[0]:
            x = op("Pad", x, [[0, 0], margin, margin, [0, 0]])
        window = {"strides": [1, stride, stride, 1], "padding": "VALID" if stride > 1 else "SAME"}
        if groups > 1:
            return op("DepthwiseConv2dNative", x, filters.swapaxes(2, 3), **window)
        return op("Conv2D", x, filters, **window)

    def max_pool(self, x):
        padded = op("Pad", x, [[0, 0], [1, 1], [1, 1], [0, 0]])
        return op("MaxPool", padded, ksize=[1, 3, 3, 1], strides=[1, 2, 2, 1], padding="VALID")

    def attention(self, qkv, heads):
        batch, length, width = self._input_shape
        split = [op("Reshape", x, [batch, length, heads, -1]) for x in qkv]
        q, k, v = (op("Transpose", x, [0, 2, 1, 3]) for x in split)
        scores = op("BatchMatMulV2", q, k, adj_y=True) * (width // heads) ** -0.5
        attended = op("BatchMatMulV2", self.softmax(scores), v)
        return op("Reshape", op("Transpose", attended, [0, 2, 1, 3]), [batch, length, width])

    def lstm(self, x, weights):
        steps, batch, _ = self._input_shape
        matrix, bias = map(constant, self._arrays[weights])
        zeros = np.zeros((batch, 128), np.float32)

        def step(t, h, c, invariant):
            joined = op("ConcatV2", [op("Gather", invariant(x), t), h], invariant(1))
            gates = op("BiasAdd", op("MatMul", joined, invariant(matrix)), invariant(bias))
            i, f, g, o = operation("Split", invariant(1), gates, num_split=4).outputs
            c = op("Sigmoid", f) * c + op("Sigmoid", i) * self.tanh(g)
            return t + invariant(1), op("Sigmoid", o) * self.tanh(c), c

        return self._repeat(steps, step, [0, zeros, zeros])[1]

    def _repeat(self, count, step, initial):
        """The frame that `tf.while_loop` builds, with the counter as the first variable."""
        enter = functools.partial(op, "Enter", frame_name="loop")
        invariant = functools.partial(enter, is_constant=True)
        merged = [op("Merge", [entered, entered]) for entered in map(enter, initial)]
        goes_on = op("LoopCond", op("Less", merged[0], invariant(count)))
        switches = [operation("Switch", x, goes_on).outputs for x in merged]
        results = step(*(op("Identity", taken) for _, taken in switches), invariant)
        for merge, result in zip(merged, results, strict=True):
            self.back_edges[merge.op.name] = op("NextIteration", result).op.name
        return [op("Exit", done) for done, _ in switches]


def graph_of(forward, arrays, input_shape):
    """A graph from the placeholder `x` to `y`."""
    with gpusess.Graph().as_default() as draft:
        layers = Layers(arrays, input_shape)
        x = op("Placeholder", dtype=np.float32, shape=input_shape, name="x")
        op("Identity", forward(layers, x), name="y")
    graph_def = draft.as_graph_def()
    for node in graph_def.node:
        if node.name in layers.back_edges:
            node.input[1] = layers.back_edges[node.name]
    with gpusess.Graph().as_default() as graph:
        gpusess.import_graph_def(graph_def, name="")
    return graph


def prepare(forward, arrays, x, options):
    is_gpu = options.device == "gpu"
    session = gpusess.Session(
        graph=graph_of(forward, arrays, x.shape),
        config=gpusess.ConfigProto(device_count={"GPU": int(is_gpu)}),
        precision=options.precision,
    )
    resident = x
    if is_gpu:
        import cupy

        if session.list_devices()[-1].device_type != "GPU":
            raise RuntimeError("gpusess finds no GPU")
        resident = cupy.asarray(x)
    on_host = session.make_callable("y:0", ["x:0"])
    on_device = session.make_callable("y:0", ["x:0"], keep_on_device=True)
    return Calls(lambda: on_host(x), lambda: on_device(resident))
