"""The CPU's matrix products and convolutions against their definitions."""

import itertools

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess_cpu import convolutions
from gpusess_cpu.target import host_target
from gpusess_cpu.winograd import TransformKey
from tests.compiler.guard_pages import guarding
from tests.compiler.programs import compiled, normal, run, trace
from tests.compiler.random_graphs.window_steps import Geometry, convolve, input_gradient


def whole_numbers(*shape, dtype):
    """Their products and sums are exact in any order."""
    return np.round(2 * normal(*shape, dtype=dtype, seed=sum(shape)))


@pytest.mark.parametrize(("dtype", "side"), [("float32", "after"), ("float64", "before")])
def test_matmul_over_ragged_sizes(dtype, side, each_cpu):
    sizes = itertools.product((1, 2, 3, 7, 9, 37), (1, 9, 35), (1, 2, 5, 17, 48, 67))
    for rows, depth, columns in sizes:
        a, b = whole_numbers(rows, depth, dtype=dtype), whole_numbers(depth, columns, dtype=dtype)
        with guarding(side):
            packed_once = run(lambda a, b=b: p.matmul(a, p.constant(b)), a)
            both_fed = run(p.matmul, a, b)
        np.testing.assert_array_equal(packed_once, a @ b, strict=True)
        np.testing.assert_array_equal(both_fed, a @ b, strict=True)


def window_of(geometry):
    return p.Window(geometry.sizes, geometry.strides, geometry.dilations, geometry.padding)


def assert_matches_with_and_without_specials(compute, definition, x):
    """A NaN, an infinity or an outlier must reach just the outputs whose windows hold it."""
    with guarding("after"):
        program = compiled(compute, x)
        for special in (0, np.nan, np.inf, -3e37, 1e7):
            x[0, x.shape[1] // 2, x.shape[2] // 3, 0] = special
            with np.errstate(invalid="ignore"):
                expected = definition(x.astype(np.float64))
            np.testing.assert_allclose(program.run(x)[0], expected, rtol=1e-5, atol=3e-5)


@pytest.mark.parametrize(
    ("shape", "filters", "strides", "mode", "is_winograd"),
    [
        ((2, 21, 18, 32), (3, 3, 32, 33), (1, 1), "SAME", True),
        ((1, 12, 8, 67), (3, 3, 67, 64), (1, 1), "VALID", True),
        ((2, 30, 61, 8), (5, 5, 8, 1), (1, 1), "SAME", False),
        ((1, 45, 83, 8), (3, 7, 8, 2), (1, 2), "VALID", False),
    ],
)
def test_fast_convolutions(shape, filters, strides, mode, is_winograd, each_cpu, launches):
    geometry = Geometry.of(shape[1:-1], filters[:2], strides, (1, 1), mode)
    x, filters = normal(*shape), normal(*filters) / np.float32(np.prod(filters[:-1]) ** 0.5)

    def compute(x):
        return p.conv(x, p.constant(filters), window_of(geometry))

    assert any(convolutions.fast_form(y, host_target()) for y in trace(compute, x).computed())
    assert_matches_with_and_without_specials(compute, lambda x: convolve(geometry, x, filters), x)
    assert any(isinstance(launch.key, TransformKey) for launch in launches) == is_winograd


@pytest.mark.parametrize(
    ("sizes", "strides", "dilations", "channels", "groups"),
    [
        ((3, 3), (2, 2), (1, 1), 16, 1),
        ((5, 1), (3, 2), (1, 1), 18, 2),
        ((4, 2), (2, 2), (1, 1), 3, 1),
        ((3, 2), (2, 3), (2, 3), 3, 1),
        ((3, 3), (1, 2), (2, 1), 17, 1),
        ((3, 3), (2, 2), (1, 1), 3, 1),
    ],
)
@pytest.mark.parametrize("mode", ["SAME", "VALID"])
def test_transposed_convolutions(sizes, strides, dilations, channels, groups, mode):
    geometry = Geometry.of((11, 12), sizes, strides, dilations, mode)
    filters = normal(*sizes, channels // groups, 4)

    def compute(y):
        return p.conv_transpose(y, p.constant(filters), window_of(geometry), (2, 11, 12, channels))

    assert_matches_with_and_without_specials(
        compute,
        lambda y: input_gradient(geometry, groups, filters, y),
        normal(2, *geometry.positions, 4),
    )


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_float32_sum_stays_accurate(axis):
    x = np.moveaxis(np.full((1_000_000, 4), 0.1, np.float32), 0, axis)
    np.testing.assert_allclose(run(lambda x: p.reduce("sum", x, [axis]), x), 1e5, rtol=1e-5)


@pytest.mark.parametrize(("rows", "depth", "columns"), [(1030, 301, 131), (5, 700, 259)])
def test_matmul_in_several_blocks_with_prefetched_weights(rows, depth, columns, each_cpu):
    a = whole_numbers(rows, depth, dtype="float32")
    b = whole_numbers(depth, columns, dtype="float32")
    with guarding("after"):
        result = run(
            lambda a: p.maximum(p.matmul(a, p.constant(b)), p.constant(b[0])), a, threads=3
        )
    np.testing.assert_array_equal(result, np.maximum(a @ b, b[0]), strict=True)
