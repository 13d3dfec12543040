"""The benchmark's models, each written once over the layers that every framework supplies.

A model function draws its weights and gives `forward(layers, x)`. Images are channels last.
"""

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

EPSILON = 1e-3


class Weights:
    """Seeded arrays. A layer refers to its own by their number in `arrays`."""

    def __init__(self):
        self._random = np.random.default_rng(0)
        self.arrays = []

    def _normal(self, shape, scale, mean=0.0):
        return (mean + scale * self._random.standard_normal(shape, np.float32)).astype(np.float32)

    def _add(self, *arrays):
        self.arrays.append(arrays)
        return len(self.arrays) - 1

    def dense(self, inputs, outputs):
        """A matrix and a bias."""
        return self._add(self._normal((inputs, outputs), inputs**-0.5), self._normal(outputs, 0.1))

    def filters(self, size, inputs, outputs):
        return self._add(
            self._normal((size, size, inputs, outputs), (size**2 * inputs / 2) ** -0.5)
        )

    def norm(self, channels, gain=1.0):
        """A scale, an offset, a mean and a variance."""
        centres = (gain, 0.0, 0.0, 1.0)
        return self._add(*(self._normal(channels, 0.05, centre) for centre in centres))


def mlp(weights):
    sizes = [64, 256, 256, 128]
    hidden = [(weights.dense(*pair), weights.norm(pair[1])) for pair in itertools.pairwise(sizes)]
    last = weights.dense(128, 8)

    def forward(layers, x):
        activations = layers.relu, layers.relu, layers.tanh
        for (dense, norm), activation in zip(hidden, activations, strict=True):
            x = activation(layers.batch_norm(layers.dense(x, dense), norm))
        return layers.softmax(layers.dense(x, last))

    return forward


def lstm(weights):
    """From `[steps, batch, 64]` to the last hidden state. The gates are i, f, g, o."""
    gates = weights.dense(64 + 128, 4 * 128)
    return lambda layers, x: layers.lstm(x, gates)


def transformer(weights, depth=4, width=256, heads=4):
    blocks = [
        (
            [weights.dense(width, width) for _ in "qkvo"],
            (weights.dense(width, 4 * width), weights.dense(4 * width, width)),
            (weights.norm(width), weights.norm(width)),
        )
        for _ in range(depth)
    ]

    def forward(layers, x):
        for (q, k, v, out), (up, down), norms in blocks:
            attended = layers.attention([layers.dense(x, w) for w in (q, k, v)], heads)
            x = layers.layer_norm(x + layers.dense(attended, out), norms[0])
            hidden = layers.relu(layers.dense(x, up))
            x = layers.layer_norm(x + layers.dense(hidden, down), norms[1])
        return x

    return forward


def elementwise(weights):
    def forward(layers, x):
        mixed = layers.tanh(x * 0.5 + 0.25) * layers.exp(-(x * x)) + x
        return layers.row_sum(layers.sqrt(abs(layers.at_least(mixed, -1.0))))

    return forward


def _normalized_conv(weights, size, inputs, outputs, stride=1, groups=1, gain=1.0):
    filters, norm = weights.filters(size, inputs // groups, outputs), weights.norm(outputs, gain)
    return lambda layers, x: layers.batch_norm(layers.conv(x, filters, stride, groups), norm)


def mobilenet(weights):
    """MobileNetV2 (Sandler et al., 2018)."""
    conv = functools.partial(_normalized_conv, weights)
    stem, blocks, inputs = conv(3, 3, 32, stride=2), [], 32
    stages = [(16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]
    for outputs, count, first_stride in stages:
        for stride in [first_stride] + [1] * (count - 1):
            wide = 6 * inputs if blocks else inputs
            inner = [conv(1, inputs, wide)] if blocks else []
            inner.append(conv(3, wide, wide, stride, groups=wide))
            blocks.append((inner, conv(1, wide, outputs, gain=0.5), inputs == outputs))
            inputs = outputs
    head, classifier = conv(1, 320, 1280), weights.dense(1280, 1000)

    def forward(layers, x):
        x = layers.relu6(stem(layers, x))
        for inner, projection, is_residual in blocks:
            y = x
            for layer in inner:
                y = layers.relu6(layer(layers, y))
            x = x + projection(layers, y) if is_residual else projection(layers, y)
        features = layers.spatial_mean(layers.relu6(head(layers, x)))
        return layers.softmax(layers.dense(features, classifier))

    return forward


def resnet(weights):
    """ResNet-50 (He et al., 2016)."""
    conv = functools.partial(_normalized_conv, weights)
    stem, blocks, inputs = conv(7, 3, 64, stride=2), [], 64
    for width, count, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first_stride] + [1] * (count - 1):
            inner = conv(1, inputs, width, stride), conv(3, width, width)
            shortcut = conv(1, inputs, 4 * width, stride, gain=0.7) if inputs != 4 * width else None
            blocks.append((inner, conv(1, width, 4 * width, gain=0.2), shortcut))
            inputs = 4 * width
    classifier = weights.dense(2048, 1000)

    def forward(layers, x):
        x = layers.max_pool(layers.relu(stem(layers, x)))
        for inner, expansion, shortcut in blocks:
            y = x
            for layer in inner:
                y = layers.relu(layer(layers, y))
            x = layers.relu(expansion(layers, y) + (x if shortcut is None else shortcut(layers, x)))
        return layers.softmax(layers.dense(layers.spatial_mean(x), classifier))

    return forward


class Model(NamedTuple):
    build: Callable
    input_shape: Callable[[int], tuple[int, ...]]


MODELS = {
    "mlp": Model(mlp, lambda batch: (batch, 64)),
    "lstm": Model(lstm, lambda batch: (50, batch, 64)),
    "mobilenet": Model(mobilenet, lambda batch: (batch, 224, 224, 3)),
    "resnet": Model(resnet, lambda batch: (batch, 224, 224, 3)),
    "transformer": Model(transformer, lambda batch: (batch, 128, 256)),
    "elementwise": Model(elementwise, lambda batch: (16 * batch, 4096)),
}


def sample_input(shape):
    return np.random.default_rng(1).standard_normal(shape, np.float32)
