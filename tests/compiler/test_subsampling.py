"""Pixels that a strided 1 x 1 convolution skips are computed only if something else reads them."""

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess.compiler.subsampling import skip_unread_pixels
from gpusess.primitives.convolution import CONV
from tests.compiler.programs import normal, run, trace
from tests.compiler.random_graphs.window_steps import Geometry, convolve


def traced_conv(x, filters, strides):
    geometry = Geometry.of(x.shape[1:-1], filters.shape[:2], strides, (1, 1), "SAME")
    return p.conv(
        x,
        p.constant(filters),
        p.Window(geometry.sizes, strides, (1, 1), tuple(map(tuple, geometry.padding))),
    )


def defined_conv(x, filters, strides):
    return convolve(
        Geometry.of(x.shape[1:-1], filters.shape[:2], strides, (1, 1), "SAME"), x, filters
    )


@pytest.mark.parametrize("size", [(7, 8), (1, 5)])
@pytest.mark.parametrize("other_reader", [None, "same stride", "other stride", "fetch"])
def test_a_residual_block_before_a_strided_convolution(size, other_reader):
    x = normal(2, *size, 4)

    def block(x, conv, maximum):
        inner = maximum(conv(x, normal(3, 3, 4, 5), (1, 1)) + normal(size[1], 5), 0)
        joined = conv(inner, normal(1, 1, 5, 4), (1, 1)) + x
        results = [conv(joined, normal(1, 1, 4, 3), (2, 3))]
        if other_reader in ("same stride", "other stride"):
            strides = (2, 3) if other_reader == "same stride" else (1, 2)
            results.append(conv(joined, normal(1, 1, 4, 2), strides))
        return [*results, joined if other_reader == "fetch" else x]

    def compute(x):
        return block(x, traced_conv, p.maximum)

    expected = block(x.astype(np.float64), defined_conv, np.maximum)
    for got, want in zip(run(compute, x), expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-4)
    computed = skip_unread_pixels(trace(compute, x)).computed()
    is_whole = any(value.primitive is CONV and value.shape[1:3] == size for value in computed)
    assert is_whole == (other_reader in ("other stride", "fetch"))
