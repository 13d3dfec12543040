"""The layers in JAX, under `jax.jit`."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.gpu.models import EPSILON
from benchmarks.gpu.timing import Calls


class Layers:
    relu = staticmethod(jax.nn.relu)
    relu6 = staticmethod(jax.nn.relu6)
    softmax = staticmethod(jax.nn.softmax)
    tanh = staticmethod(jnp.tanh)
    exp = staticmethod(jnp.exp)
    sqrt = staticmethod(jnp.sqrt)
    at_least = staticmethod(jnp.maximum)

    def __init__(self, arrays):
        self._arrays = arrays

    def row_sum(self, x):
        return x.sum(1)

    def spatial_mean(self, x):
        return x.mean((1, 2))

    def dense(self, x, weights):
        matrix, bias = self._arrays[weights]
        return x @ matrix + bias

    def batch_norm(self, x, weights):
        scale, offset, mean, variance = self._arrays[weights]
        return (x - mean) * (jax.lax.rsqrt(variance + EPSILON) * scale) + offset

    def layer_norm(self, x, weights):
        scale, offset, _, _ = self._arrays[weights]
        return jax.nn.standardize(x, epsilon=EPSILON) * scale + offset

    def conv(self, x, weights, stride, groups):
        (filters,) = self._arrays[weights]
        return jax.lax.conv_general_dilated(
            x,
            filters,
            (stride, stride),
            [(len(filters) // 2,) * 2] * 2,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=groups,
        )

    def max_pool(self, x):
        padding = [(0, 0), (1, 1), (1, 1), (0, 0)]
        return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)

    def attention(self, qkv, heads):
        split = [x.reshape(*x.shape[:2], heads, -1) for x in qkv]
        return jax.nn.dot_product_attention(*split).reshape(qkv[0].shape)

    def lstm(self, x, weights):
        def step(state, features):
            h, c = state
            i, f, g, o = jnp.split(self.dense(jnp.concatenate([features, h], 1), weights), 4, 1)
            c = jax.nn.sigmoid(f) * c + jax.nn.sigmoid(i) * jnp.tanh(g)
            return (jax.nn.sigmoid(o) * jnp.tanh(c), c), None

        zeros = jnp.zeros((x.shape[1], 128))
        (h, _), _ = jax.lax.scan(step, (zeros, zeros), x, unroll=10)
        return h


def prepare(forward, arrays, x, options):
    precision = "tensorfloat32" if options.precision == "tf32" else "highest"
    jax.config.update("jax_default_matmul_precision", precision)
    weights, resident = jax.device_put((arrays, x), jax.devices(options.device)[0])
    model = jax.jit(lambda weights, x: forward(Layers(weights), x))
    return Calls(
        lambda: np.asarray(model(weights, jax.device_put(x, resident.sharding))),
        lambda: model(weights, resident).block_until_ready(),
    )
