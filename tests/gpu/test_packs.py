"""Kernels take neighbouring elements together only where the layouts allow it, in every tile."""

import random

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess.primitives import Window
from gpusess_gpu.codegen import threads, tiles
from tests.gpu.harness import assert_close, convolved, normal, run, taps

pytestmark = pytest.mark.gpu


@pytest.fixture(autouse=True)
def small_device(monkeypatch):
    """Has small nests dealt out as large ones are."""
    monkeypatch.setattr(threads, "FULL_DEVICE", 2)
    monkeypatch.setattr(threads, "_FEWEST_PACKED_BLOCKS", 1)


def random_view(chance, shape, dtype):
    """An array, and functions that cut `shape` out of it, for primitives and for NumPy."""
    order = chance.choice([(0, 1, 2), (0, 1, 2), (1, 0, 2), (0, 2, 1)])
    starts = [chance.choice([0, 0, 0, 1, 4]) for _ in shape]
    steps = [chance.choice([1, 1, 1, 1, 2]) for _ in shape]
    cuts = [slice(a, a + n * s, s) for a, n, s in zip(starts, shape, steps, strict=True)]
    whole = [cuts[axis].stop + chance.choice([0, 0, 0, 3]) for axis in order]
    array = (3 * normal(*whole)).astype(dtype)
    return array, lambda x: p.index(p.transpose(x, order), *cuts), array.transpose(order)[*cuts]


@pytest.mark.parametrize("seed", range(24))
def test_a_normalisation_of_random_views(gpu, seed):
    chance = random.Random(seed)
    shape = chance.choice([3, 8]), chance.choice([5, 12]), chance.choice([36, 64, 130, 256])
    dtype = chance.choice([np.float32, np.float32, np.float16, np.int16, np.int8, np.float64])
    (x, cut_x, left), (y, cut_y, right) = (random_view(chance, shape, dtype) for _ in range(2))
    axis = chance.choice([0, 1, 2, 2])

    def body(x, y):
        total = cut_x(x) + cut_y(y)
        centered = total - p.reduce("max", total, [axis], keepdims=True)
        return centered * p.reduce("min", centered, [axis], keepdims=True), cut_x(x) < cut_y(y)

    got, flags = run(gpu, body, x, y, on_host=seed % 2 == 0)
    centered = left + right - (left + right).max(axis, keepdims=True)
    np.testing.assert_array_equal(got, centered * centered.min(axis, keepdims=True))
    np.testing.assert_array_equal(flags, left < right)


def test_windows_over_packed_channels(gpu):
    window = Window((3, 3), (1, 2), (1, 1), ((1, 1), (0, 1)))
    x, filters = normal(2, 13, 14, 24), normal(3, 3, 1, 24)
    got, largest = run(
        gpu, lambda x, w: (p.conv(x, w, window), p.pool("max", x, window)), x, filters
    )
    assert_close(got, convolved(x, filters, window))
    assert_close(largest, np.max([met for _, met in taps(x, window, -np.inf)], axis=0))


@pytest.mark.parametrize("is_packed", [True, False])
@pytest.mark.parametrize("tile", tiles.TILES, ids=lambda tile: "-".join(map(str, tile)))
def test_every_tile(gpu, monkeypatch, tile, is_packed):
    monkeypatch.setattr(tiles, "_best", lambda *extents: (0, tile))
    monkeypatch.setattr(tiles, "_FEWEST_TILED_PRODUCTS", 0)
    rows, columns, terms = (n + (4 if is_packed else 3) for n in (*tile[:2], 2 * tile.depth))
    a, b, other = normal(2, rows, terms), normal(2, terms, columns), normal(rows, columns)

    def body(a, b, a_t, b_t, other):
        again = p.matmul(p.transpose(a_t, (0, 2, 1)), p.transpose(b_t, (0, 2, 1)))
        return p.matmul(a, b) + other, again

    got, again = run(gpu, body, a, b, a.mT.copy(), b.mT.copy(), other)
    assert_close(got, a.astype(np.float64) @ b + other)
    assert_close(again, a.astype(np.float64) @ b)


def test_a_convolution_whose_terms_are_cut_into_parts(gpu, monkeypatch):
    monkeypatch.setattr(tiles, "parts_of", lambda nest: 3)
    window = Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    x, filters = normal(1, 7, 7, 48), normal(3, 3, 48, 40)
    got = run(gpu, lambda x, w: p.maximum(p.conv(x, w, window), 0), x, filters)
    assert_close(got, np.maximum(convolved(x, filters, window), 0))


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("is_fetched", [False, True])
def test_gates_cut_from_one_product(gpu, rows, is_fetched):
    x, weights = normal(rows, 50), normal(50, 3 * 37)

    def body(x, matmul=p.matmul, cut=p.index):
        gates = matmul(x, weights) + normal(3 * 37)
        a, b, c = (cut(gates, slice(None), slice(n * 37, n * 37 + 37)) for n in range(3))
        return a * c, a * c - b, gates if is_fetched else x

    wanted = body(x, np.matmul, lambda x, *cuts: x[cuts])
    for got, want in zip(
        run(gpu, lambda x: body(x, lambda x, w: p.matmul(x, p.constant(w))), x), wanted, strict=True
    ):
        assert_close(got, want)


def test_a_product_is_stored_where_a_transposition_puts_it(gpu):
    a, b = normal(2, 3, 20, 9), normal(2, 3, 9, 8)

    def body(a, b):
        return p.transpose(p.matmul(a, b), (0, 2, 1, 3))

    assert_close(run(gpu, body, a, b), (a @ b).transpose(0, 2, 1, 3))
