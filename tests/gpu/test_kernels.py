"""Each way of dealing a loop nest out to threads gives NumPy's answer, at awkward sizes."""

import ml_dtypes
import numpy as np
import pytest

from gpusess import primitives as p
from gpusess.primitives import Window, linalg
from gpusess.primitives.fourier import fourier
from gpusess_gpu.codegen import render, rewrites
from tests.gpu.harness import assert_close, convolved, function_of, normal, run, taps

pytestmark = pytest.mark.gpu

CONVOLUTIONS = {  # The input, the filters, and the window.
    "small": ((2, 5, 6, 3), (3, 2, 3, 4), Window((3, 2), (1, 1), (1, 1), ((1, 1), (0, 1)))),
    "tiled": ((3, 19, 17, 9), (3, 3, 9, 21), Window((3, 3), (2, 1), (1, 2), ((0, 1), (2, 2)))),
    "grouped": ((2, 15, 15, 18), (3, 3, 9, 20), Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))),
    "depthwise": ((2, 9, 9, 5), (3, 3, 1, 10), Window((3, 3), (2, 2), (1, 1), ((1, 1), (0, 1)))),
    "1d": ((2, 40, 6), (5, 6, 7), Window((5,), (3,), (2,), ((4, 3),))),
    "3d": ((1, 4, 5, 6, 2), (2, 2, 3, 2, 5), Window((2, 2, 3), (1, 2, 1), (1,) * 3, ((1, 0),) * 3)),
}


@pytest.fixture(
    autouse=True, params=["forward", pytest.param("reverse", marks=pytest.mark.standin)]
)
def thread_order(request, monkeypatch):
    """A missing barrier shows in at least one of the stand-in's two orders."""
    if request.param == "reverse":
        monkeypatch.setattr(request.getfixturevalue("standin").settings, "reverse_threads", True)


@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((700, 3), [1]),
        ((37, 130), [1]),
        ((3, 5000), [1]),
        ((300, 70), [0]),
        ((5, 33, 4, 7), [1, 3]),
        ((100_003,), [0]),
        ((40_001, 3), [0]),
    ],
)
def test_reductions(gpu, shape, axes):
    x = normal(*shape)
    total, largest = run(gpu, lambda x: (p.reduce("sum", x * x, axes), p.reduce("max", x, axes)), x)
    assert_close(total, np.square(x, dtype=np.float64).sum(tuple(axes)))
    np.testing.assert_array_equal(largest, x.max(tuple(axes)))


def test_reductions_of_other_dtypes(gpu):
    x = normal(3, 300)
    x[1, 77] = np.nan
    flags, small = x > 2.5, np.full((3, 300), 7, np.int8)
    z = normal(3, 300, dtype=np.complex128) * (1 + 2j)
    combiners = ["min", "max", "sum", "sum"]

    def body(*arrays):
        return [p.reduce(how, x, [1]) for how, x in zip(combiners, arrays, strict=True)]

    least, some, wrapped, total = run(gpu, body, x, flags, small, z)
    np.testing.assert_array_equal(least, x.min(1))
    np.testing.assert_array_equal(some, flags.any(1))
    np.testing.assert_array_equal(wrapped, small.sum(1, np.int8))
    assert_close(total, z.sum(1), 1e-12)


@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 10), 1), ((1001, 5), 1), ((7, 3, 700), 2), ((40, 300), 0)]
)
def test_softmax(gpu, shape, axis):
    def softmax(x):
        powers = p.exp(x - p.reduce("max", x, [axis], keepdims=True))
        return powers / p.reduce("sum", powers, [axis], keepdims=True)

    x = normal(*shape)
    assert_close(run(gpu, softmax, x), np.exp(x) / np.exp(x).sum(axis, keepdims=True))


@pytest.mark.parametrize("rearrange", ["transpose", "flip", "take"])
def test_a_nest_that_reads_other_rows_waits_for_all_of_them(gpu, rearrange):
    x, picks = normal(300, 300), np.arange(300, dtype=np.int32)[::-1].copy()

    def body(x, picks):
        centered = x - p.reduce("max", x, [1], keepdims=True)
        other = {
            "transpose": p.transpose(centered, (1, 0)),
            "flip": p.flip(centered, [0]),
            "take": p.take(centered, picks),
        }
        return centered, centered * other[rearrange]

    centered = x - x.max(1, keepdims=True)
    other = centered.T if rearrange == "transpose" else centered[::-1]
    np.testing.assert_array_equal(run(gpu, body, x, picks)[1], centered * other)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((1, 300), (300, 77)),
        ((5, 3), (3, 1000)),
        ((67, 130), (130, 45)),
        ((3, 230, 37), (3, 37, 170)),
        ((750, 20), (20, 710)),
        ((9, 20_001), (20_001, 10)),
    ],
)
def test_matrix_products_with_an_epilogue(gpu, left, right):
    a, b, bias = normal(*left), normal(*right), normal(right[-1])
    got = run(gpu, lambda a, b: p.maximum(p.matmul(a, b) + bias, 0), a, b)
    assert_close(got, np.maximum(a.astype(np.float64) @ b + bias, 0))


def test_a_tiled_product_of_transposed_factors(gpu):
    a, b = normal(130, 67), normal(45, 130)
    got = run(gpu, lambda a, b: p.matmul(p.transpose(a, (1, 0)), p.transpose(b, (1, 0))), a, b)
    assert_close(got, a.T @ b.T)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(gpu, name):
    shape, filter_shape, window = CONVOLUTIONS[name]
    x, filters = normal(*shape), normal(*filter_shape)
    got = run(gpu, lambda x, filters: p.conv(x, filters, window), x, filters)
    assert_close(got, convolved(x, filters, window))


@pytest.mark.parametrize("size", [(8, 12), (7, 9)])
@pytest.mark.parametrize("outlier", [1, 1e9, np.inf])
def test_winograd_convolutions_keep_an_outlier_to_its_windows(gpu, monkeypatch, size, outlier):
    for name in ("PRODUCTS", "PIXELS", "CHANNELS"):
        monkeypatch.setattr(rewrites, f"_LEAST_WINOGRAD_{name}", 0)
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    x, filters, other = normal(3, *size, 20), normal(3, 3, 20, 24), normal(3, *size, 24)
    x[1, 1, 1, 1] = outlier

    def body(x, other):
        return p.maximum(p.conv(x, p.constant(filters), window) + other, 0)

    program = gpu.compile(function_of(body, [x, other]))
    assert any("tile_transform" in time.kernel for time in program.profile(x, other))
    want = np.maximum(convolved(x, filters, window) + other, 0)
    np.testing.assert_allclose(program.run(x, other)[0], want, rtol=1e-5, atol=2e-4)


def test_padding_before_a_convolution(gpu):
    shape, filter_shape, window = CONVOLUTIONS["small"]
    x, filters, widths = normal(*shape), normal(*filter_shape), [(0, 0), (2, 0), (1, 3), (0, 0)]
    zeros, ones = run(
        gpu, lambda x: [p.conv(p.pad(x, widths, n), p.constant(filters), window) for n in (0, 1)], x
    )
    assert_close(zeros, convolved(np.pad(x, widths), filters, window))
    assert_close(ones, convolved(np.pad(x, widths, constant_values=1), filters, window))


def test_pooling_leaves_out_padding_and_nan(gpu):
    x, window = normal(2, 7, 8, 3) - 5, Window((3, 3), (2, 2), (1, 1), ((1, 1), (0, 1)))
    x[0, 2, 2, 1] = np.nan
    largest, total = run(gpu, lambda x: [p.pool(how, x, window) for how in ("max", "sum")], x)
    assert_close(largest, np.nanmax([met for _, met in taps(x, window, -np.inf)], axis=0))
    assert_close(total, sum(met for _, met in taps(x, window)))


@pytest.mark.parametrize(("shape", "axis"), [((3, 11), 1), ((1000, 3), 0), ((2, 4099), 1)])
def test_scans(gpu, shape, axis):
    x = (100 * normal(*shape)).astype(np.int32)
    np.testing.assert_array_equal(run(gpu, lambda x: p.scan("sum", x, axis), x), x.cumsum(axis))


@pytest.mark.parametrize("shape", [(2,), (3, 37), (2, 3001)])
def test_sorting_is_stable_with_nan_last(gpu, shape):
    x = np.round(3 * normal(*shape))
    x[x == 2] = np.nan
    np.testing.assert_array_equal(run(gpu, p.argsort, x), np.argsort(x, kind="stable"))


def test_scatter_applies_updates_in_order_and_drops_bad_rows(gpu):
    x, updates = normal(9, 4), normal(70, 4)
    rows = np.random.default_rng(0).integers(-2, 11, 70)
    combiners = {"sum": np.add, "max": np.maximum, "replace": lambda old, new: new}
    results = run(gpu, lambda *args: [p.scatter(how, *args) for how in combiners], x, rows, updates)
    for got, combine in zip(results, combiners.values(), strict=True):
        want = x.copy()
        for row, update in zip(rows, updates, strict=True):
            if 0 <= row < len(x):
                want[row] = combine(want[row], update)
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_short_floats_round_after_each_step(gpu, dtype):
    x, y = normal(500, dtype=dtype), normal(500, dtype=dtype, seed=1)
    got = run(gpu, lambda x, y: (x * y + 0.3) / y, x, y)
    np.testing.assert_array_equal(got, (x * y + dtype(0.3)) / y)


def test_a_long_float16_product_is_summed_in_float32(gpu):
    a = np.repeat(np.float16([100, -100]), 20_000)[None]  # Either half alone would overflow.
    assert run(gpu, p.matmul, a, np.ones((40_000, 1), np.float16)) == 0


def test_complex_arithmetic(gpu):
    z, w = (normal(99, seed=n) + 1j * normal(99, seed=n + 1) for n in (0, 2))
    got = run(gpu, lambda z, w: p.exp(z * w) / w - p.cast(p.absolute(z), z.dtype), z, w)
    assert_close(got, np.exp(z * w) / w - np.abs(z))


def test_a_multiplication_is_not_fused_into_an_addition(gpu):
    x, y = normal(500), normal(500, seed=1)
    np.testing.assert_array_equal(run(gpu, lambda x, y: x * y + 0.3, x, y), x * y + np.float32(0.3))


def test_a_large_map_and_many_pieces(gpu):
    x = normal(600_001)
    pieces = [slice(start, start + 3) for start in range(0, 300, 10)]
    doubled, joined = run(gpu, lambda x: (x + x, p.concat([p.index(x, i) for i in pieces], 0)), x)
    np.testing.assert_array_equal(doubled, x + x)
    np.testing.assert_array_equal(joined, np.concatenate([x[i] for i in pieces]))


def test_the_64_bit_indices_of_huge_arrays(gpu, monkeypatch):
    monkeypatch.setattr(render, "_INT32_REACH", 0)
    a, b = normal(67, 130), normal(130, 45)
    order, sums = run(gpu, lambda a, b: (p.argsort(b), p.reduce("sum", p.matmul(a, b), [1])), a, b)
    np.testing.assert_array_equal(order, np.argsort(b))
    assert_close(sums, (a @ b).sum(1))


@pytest.mark.parametrize(
    ("transform", "shape", "lengths"),
    [
        ("fft", (2, 340), (340,)),
        ("ifft", (5, 7), (6, 4)),
        ("rfft", (3, 50), (64,)),
        ("irfft", (2, 4, 6), (4, 9)),
        ("irfft", (7,), (8,)),
    ],
)
def test_fourier_transforms(gpu, transform, shape, lengths):
    x = normal(*shape) if transform == "rfft" else normal(*shape) + 1j * normal(*shape, seed=1)
    want = getattr(np.fft, f"{transform}n")(x, lengths, range(-len(lengths), 0))
    assert_close(run(gpu, lambda x: fourier(transform, x, lengths), x), want)


def test_small_linear_systems(gpu):
    matrices, rhs = normal(40, 4, 4, dtype=np.float64), normal(40, 4, 2, dtype=np.float64)
    matrices[0] = np.eye(4)[::-1]  # Needs pivoting.
    matrices[1, 2] = 0
    solution, sign, logarithm = run(
        gpu, lambda a, b: (linalg.solve(a, b), *linalg.log_determinant(a)), matrices, rhs
    )
    regular = np.arange(40) != 1
    assert_close(matrices[regular] @ solution[regular], rhs[regular], 1e-10)
    assert np.isnan(solution[1]).all()
    assert_close(sign * np.exp(logarithm), np.linalg.det(matrices), 1e-12)


def test_cholesky_reads_the_lower_triangle_and_marks_failures(gpu):
    factors = np.tril(normal(3, 5, 5) ** 2) + np.eye(5, dtype=np.float32)
    matrices = np.tril(factors @ factors.mT)
    matrices[2, 4, 4] = -1
    factors[2] = np.tril(np.full((5, 5), np.nan))
    assert_close(run(gpu, linalg.cholesky, matrices), factors, 1e-4)
