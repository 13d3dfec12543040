"""Runs functions of primitives on a device, and computes what they should give with NumPy."""

import itertools
import sys

import numpy as np

from gpusess.compiler.function import Function
from gpusess.primitives.value import parameter

IS_EMULATED = "cuda_standin" in sys.modules and sys.modules["cuda_standin"].is_installed()


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def function_of(body, arrays, on_host=True):
    inputs = tuple(parameter(x.shape, x.dtype) for x in arrays)
    result = body(*inputs)
    outputs = tuple(result) if isinstance(result, tuple | list) else (result,)
    return Function(inputs, outputs, (on_host,) * len(inputs), (on_host,) * len(outputs))


def run(device, body, *arrays, on_host=True):
    """The outputs of a replay, which must equal those of the first run. All must be generated."""
    generated = []
    generate = device.generate
    device.generate = lambda function: generated.append(function) or generate(function)
    program = device.compile(function_of(body, arrays, on_host))
    del device.generate
    assert [function.outputs_on_host[0] for function in generated] == [on_host], "it was split"
    results = []
    for _ in range(2):
        given = arrays if on_host else [device.upload(x) for x in arrays]
        results.append([device.download(x) for x in program.run(*given)])
    assert [x.tobytes() for x in results[0]] == [x.tobytes() for x in results[1]]
    return results[1] if len(results[1]) > 1 else results[1][0]


def assert_close(got, want, tolerance=1e-5):
    want = np.asarray(want)
    assert got.shape == want.shape
    scale = np.max(np.abs(want), where=np.isfinite(want), initial=0)
    np.testing.assert_allclose(got.astype(want.dtype), want, rtol=0, atol=tolerance * scale)


def taps(x, window, fill=0):
    """For each place in the window: the place, and what it meets at each position."""
    padded = np.pad(x, [(0, 0), *window.padding, (0, 0)], constant_values=fill)
    for tap in itertools.product(*map(range, window.sizes)):
        rules = zip(tap, window.dilations, window.spans, window.strides, strict=True)
        cuts = [slice(t * d, (t * d - span + 1) or None, step) for t, d, span, step in rules]
        yield tap, padded[:, *cuts]


def convolved(x, filters, window):
    groups, total = x.shape[-1] // filters.shape[-2], 0
    for tap, met in taps(x.astype(np.float64), window):
        weights = filters[tap].reshape(filters.shape[-2], groups, -1)
        total += np.einsum("...gc,cgk->...gk", met.reshape(*met.shape[:-1], groups, -1), weights)
    return total.reshape(*total.shape[:-2], -1)
