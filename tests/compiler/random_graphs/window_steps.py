"""Convolutions, their gradients and pooling, defined one tap of the window at a time."""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from tests.compiler.random_graphs import draft
from tests.compiler.random_graphs.draft import FLOAT32, MOST_ELEMENTS, WIDE_FLOATS
from tests.compiler.random_graphs.enclosure import chosen, summed

STEPS = []
step = functools.partial(draft.step, STEPS)

# Winograd's transforms round relative to a whole tile of the input, and not to one window.
_WINOGRAD_ERROR = 1e-5


class Geometry(NamedTuple):
    extents: tuple
    sizes: tuple
    strides: tuple
    dilations: tuple
    mode: str
    padding: tuple

    @staticmethod
    def of(extents, sizes, strides, dilations, mode, explicit=()):
        def ends(extent, size, stride, dilation):
            reach = (math.ceil(extent / stride) - 1) * stride + (size - 1) * dilation + 1
            total = max(reach - extent, 0) if mode == "SAME" else 0
            return total // 2, total - total // 2

        padding = explicit or tuple(map(ends, extents, sizes, strides, dilations))
        return Geometry(extents, sizes, strides, dilations, mode, padding)

    @property
    def positions(self):
        rules = zip(
            self.extents, self.sizes, self.strides, self.dilations, self.padding, strict=True
        )
        return tuple((n + sum(ends) - (k - 1) * d - 1) // s + 1 for n, k, s, d, ends in rules)

    @property
    def attrs(self):
        attrs = {"strides": [1, *self.strides, 1], "padding": self.mode}
        if max(self.dilations) > 1:
            attrs["dilations"] = [1, *self.dilations, 1]
        if self.mode == "EXPLICIT":
            attrs["explicit_paddings"] = [0, 0, *itertools.chain(*self.padding), 0, 0]
        return attrs

    def padded(self, x, fill=0):
        return np.pad(x, [(0, 0), *self.padding, (0, 0)], constant_values=fill)

    def taps(self):
        """Each index into the window, with the part of the padded input that it meets."""
        for tap in np.ndindex(*self.sizes):
            rules = zip(tap, self.strides, self.dilations, self.positions, strict=True)
            part = [slice(i * d, i * d + (n - 1) * s + 1, s) for i, s, d, n in rules]
            yield tap, (slice(None), *part)


def _by_group(x, groups):
    """[..., channels] as [groups, rows, channels of a group]."""
    return x.reshape(-1, groups, x.shape[-1] // groups).swapaxes(0, 1)


def convolve(geometry, x, filters):
    groups, padded = x.shape[-1] // filters.shape[-2], geometry.padded(x)
    total = sum(
        _by_group(padded[part], groups) @ _by_group(filters[tap], groups)
        for tap, part in geometry.taps()
    )
    return total.swapaxes(0, 1).reshape(len(x), *geometry.positions, filters.shape[-1])


def input_gradient(geometry, groups, filters, y):
    padded = geometry.padded(np.zeros((len(y), *geometry.extents, groups * filters.shape[-2])))
    for tap, part in geometry.taps():
        share = _by_group(y, groups) @ _by_group(filters[tap], groups).swapaxes(1, 2)
        padded[part] += share.swapaxes(0, 1).reshape(padded[part].shape)
    ends = zip(geometry.padding, geometry.extents, strict=True)
    return padded[(slice(None), *(slice(before, before + n) for (before, _), n in ends))]


def filter_gradient(geometry, groups, x, y):
    padded = geometry.padded(x)
    taps = [
        (_by_group(padded[part], groups).swapaxes(1, 2) @ _by_group(y, groups)).swapaxes(0, 1)
        for _, part in geometry.taps()
    ]
    return np.reshape(taps, (*geometry.sizes, -1, y.shape[-1]))


def _geometry(g, extents, may_dilate=True, may_be_explicit=False, is_square=False):
    def draw(*choices):
        values = [g.choice(choices) for _ in extents]
        return tuple(values[:1] * len(extents) if is_square else values)

    while True:
        sizes = tuple(g.choice((1, 2, 3, 3, 3, 4, 5)) for _ in extents)
        dilations = draw(1, 2, 3) if may_dilate and g.chance(0.25) else (1,) * len(extents)
        mode = g.choice(["SAME", "SAME", "VALID", "EXPLICIT" if may_be_explicit else "VALID"])
        explicit = tuple((g.randint(0, 3), g.randint(0, 3)) for _ in extents)
        strides = draw(1, 1, 2, 2, 3)
        geometry = Geometry.of(
            extents, sizes, strides, dilations, mode, explicit if mode == "EXPLICIT" else ()
        )
        # TensorFlow's 3-D pooling shifts the windows if SAME's padding comes out negative.
        may_shift = len(extents) == 3 and mode == "SAME" and any(np.less(sizes, strides))
        if min(geometry.positions) > 0 and not may_shift:
            return geometry


def _image(g, x, rank=4):
    """`x` if it is a batch of images, and otherwise a new one."""
    if x.rank == rank and x.size:
        return x
    extents = [g.choice((1, 2, 3, 5, 8, 9, 13, 17)) for _ in range(rank - 2)]
    channels = g.choice((1, 2, 3, 4, 8, 15, 16, 17, 33) if rank == 4 else (1, 3, 4))
    return g.fresh((g.choice((1, 1, 2, 3)), *extents, channels), x.dtype, "feed")


def convolution(g, x, geometry, outputs, groups=1, kind=None):
    shape = (*geometry.sizes, x.shape[-1] // groups, outputs)
    depth = math.prod(shape[:-1])
    direct = summed(functools.partial(convolve, geometry), depth)
    may_use_winograd = geometry.sizes == (3, 3) and min(shape[-2:]) >= 16 and x.dtype == FLOAT32

    def rule(dtype, x, filters):
        result = direct(dtype, x, filters)
        if not may_use_winograd:
            return result
        largest = np.max(x.magnitude + x.radius) * np.linalg.norm(filters.centre) / outputs**0.5
        is_finite = np.isfinite(result.centre)
        return result._replace(
            radius=result.radius + np.where(is_finite, _WINOGRAD_ERROR * largest, 0)
        )

    filters = g.weights(shape, x.dtype, depth, kind)
    return g.op(f"Conv{x.rank - 2}D", rule, x, filters, **geometry.attrs)


def _is_small(x, outputs):
    return x.size // x.shape[-1] * outputs <= MOST_ELEMENTS and x.shape[-1] * outputs <= 5000


@step(WIDE_FLOATS, 3)
def conv(g, x):
    x = _image(g, x, 5 if g.chance(0.12) else 4)
    is_planar = x.rank == 4
    groups = g.choice([n for n in (1, 1, 1, 1, 2, 4) if x.shape[-1] % n == 0]) if is_planar else 1
    outputs = groups * g.extent(may_be_empty=False)
    if is_planar and g.chance(0.15):  # Depthwise, which as a Conv2D may be dilated.
        groups = outputs = x.shape[-1]
    geometry = _geometry(g, x.shape[1:-1], may_dilate=is_planar, may_be_explicit=is_planar)
    return convolution(g, x, geometry, outputs, groups) if _is_small(x, outputs) else None


@step((FLOAT32,), 0.5)
def large_conv(g, x):
    """Large enough for the CPU to use Winograd's transforms, or to compute runs of pixels."""
    is_wide = g.chance(0.5)
    if is_wide:
        channels, outputs = g.choice((16, 17, 24, 32)), g.choice((16, 20, 33))
        extents, sizes, strides = (g.randint(9, 18), g.randint(9, 18)), (3, 3), (1, 1)
    else:
        channels, outputs = g.choice((8, 11)), g.choice((1, 2, 3, 4, 6))
        extents, sizes = (g.randint(30, 40), g.randint(30, 45)), (5, g.randint(3, 7))
        strides = 1, g.choice((1, 1, 2))
    x = g.fresh((g.randint(1, 2), *extents, channels), FLOAT32, "feed")
    geometry = Geometry.of(extents, sizes, strides, (1, 1), g.choice(["SAME", "VALID"]))
    return convolution(g, x, geometry, outputs, kind="constant")


def _as_grouped(filters):
    return filters.reshape(*filters.shape[:2], 1, -1)


@step(WIDE_FLOATS, 1.5)
def depthwise_conv(g, x):
    x, multiplier = _image(g, x), g.choice((1, 1, 1, 2, 3))
    geometry = _geometry(g, x.shape[1:-1], may_dilate=False, is_square=True)
    taps = math.prod(geometry.sizes)
    filters = g.weights((*geometry.sizes, x.shape[-1], multiplier), x.dtype, taps)
    rule = summed(lambda a, b: convolve(geometry, a, _as_grouped(b)), taps)
    return g.op("DepthwiseConv2dNative", rule, x, filters, **geometry.attrs)


@step(WIDE_FLOATS, 1.5)
def conv_transpose(g, y):
    y, is_depthwise = _image(g, y), g.chance(0.25)
    # On the CPU, TensorFlow has no kernel for either gradient of a dilated convolution.
    geometry = _geometry(g, (20, 20), may_dilate=False, is_square=is_depthwise)

    def extent(positions, size, stride, dilation):
        first = 1 if geometry.mode == "SAME" else (size - 1) * dilation + 1
        return first + (positions - 1) * stride + g.randrange(stride)

    extents = tuple(map(extent, y.shape[1:-1], *geometry[1:4]))
    geometry = Geometry.of(extents, *geometry[1:5])
    channels = y.shape[-1] if is_depthwise else g.choice((1, 2, 3, 8, 16, 17))
    shape = (y.shape[0], *extents, channels)
    if math.prod(shape) > MOST_ELEMENTS or y.shape[-1] > 200:
        return None
    outputs = 1 if is_depthwise else y.shape[-1]
    depth = math.prod(geometry.sizes) * outputs
    filters = g.weights((*geometry.sizes, channels, outputs), y.dtype, depth)
    if is_depthwise:
        name = "DepthwiseConv2dNativeBackpropInput"
        rule = summed(lambda f, a: input_gradient(geometry, channels, _as_grouped(f), a), depth)
    else:
        name = "Conv2DBackpropInput"
        rule = summed(functools.partial(input_gradient, geometry, 1), depth)
    return g.op(name, rule, shape, filters, y, **geometry.attrs)


@step(WIDE_FLOATS, 0.7)
def conv_filter_gradient(g, x):
    x, outputs = _image(g, x), g.choice((1, 3, 16, 19))
    if not _is_small(x, outputs):
        return None
    geometry = _geometry(g, x.shape[1:-1], may_dilate=False)
    depth = x.shape[0] * math.prod(geometry.positions)
    y = g.weights((x.shape[0], *geometry.positions, outputs), x.dtype, depth, "feed")
    rule = summed(functools.partial(filter_gradient, geometry, 1), depth)
    shape = (*geometry.sizes, x.shape[-1], outputs)
    return g.op("Conv2DBackpropFilter", rule, x, shape, y, **geometry.attrs)


@step((FLOAT32,), 2.5)
def pool(g, x):
    x = _image(g, x, 5 if g.chance(0.15) else 4)
    geometry = _geometry(g, x.shape[1:-1], may_dilate=False)

    def combined(ufunc, array, initial):
        padded = geometry.padded(array, initial)
        return functools.reduce(ufunc, [padded[part] for _, part in geometry.taps()], initial)

    if x.rank == 4 and g.chance(0.5):
        least = float(np.finfo(FLOAT32).min)  # TensorFlow starts from it, and skips NaN.
        name = "MaxPool"
        rule = chosen(lambda a: combined(np.fmax, a, least), lambda r: combined(np.fmax, r, 0))
    else:
        name, counts = "AvgPool", combined(np.add, np.ones(x.shape), 0)
        rule = summed(lambda a: combined(np.add, a, 0) / counts, math.prod(geometry.sizes) + 2)
    name += "3D" if x.rank == 5 else ""
    return g.op(name, rule, x, ksize=[1, *geometry.sizes, 1], **geometry.attrs)
