"""Large products go to cuBLAS and large convolutions to cuDNN, with a way back from each."""

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess.primitives.fourier import fourier
from gpusess_gpu import native
from gpusess_gpu.codegen.libraries import Convolution, Gemm, Matrix
from tests.gpu.harness import assert_close, convolved, function_of, normal, run
from tests.gpu.test_kernels import CONVOLUTIONS

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("libraries_for_everything")]

DENSE = [name for name in CONVOLUTIONS if name != "depthwise"]
FACTORS = {  # Ways to cut [2, 12, 12] into factors, for primitives and for NumPy.
    "plain": (lambda x: p.index(x, 0), lambda x: x[0]),
    "stack": (lambda x: x, lambda x: x),
    "transposed": (lambda x: p.transpose(x, (0, 2, 1)), lambda x: x.mT),
    "reversed": (lambda x: p.flip(x, [1]), lambda x: x[:, ::-1]),
}


def without(monkeypatch, *names):
    start = native.start
    monkeypatch.setattr(native, "start", lambda x, use: None if x in names else start(x, use))


@pytest.mark.parametrize("on_host", [True, False])
@pytest.mark.parametrize("right", FACTORS)
@pytest.mark.parametrize("left", FACTORS)
def test_factors_of_any_layout(gpu, left, right, on_host):
    (left, left_array), (right, right_array) = FACTORS[left], FACTORS[right]
    a, b = normal(2, 12, 12), normal(2, 12, 12, seed=1)

    def body(a, b):
        columns = p.index_axis(right(b), -1, slice(3, 10))
        return p.matmul(p.index_axis(left(a), -2, slice(1, 6)), columns)

    want = left_array(a)[..., 1:6, :] @ right_array(b)[..., 3:10]
    assert_close(run(gpu, body, a, b, on_host=on_host), want)


@pytest.mark.parametrize(
    ("dtype", "tolerance"),
    [(np.float16, 1e-3), (np.float64, 1e-13), (np.complex64, 1e-5), (np.int32, 0)],
)
def test_products_of_other_dtypes(gpu, dtype, tolerance):
    a, b = ((4 * normal(*shape)).astype(dtype) for shape in [(9, 200), (200, 5)])
    want = a.astype(np.complex128) @ b.astype(np.complex128)
    assert_close(run(gpu, p.matmul, a, b), want, tolerance)


def test_both_libraries_start_and_take_work(make_gpu):
    """Every other test would pass on the fallbacks."""
    gpu = make_gpu("tf32")
    float32, square = np.dtype(np.float32), Matrix(False, 64, 0)
    window, images = p.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1))), (32, 56, 56, 64)
    with gpu.activated():
        assert gpu.libraries.gemm(Gemm(float32, 1, 64, 64, 64, square, square))
        problem = Convolution("y", float32, images, (64, 3, 3, 64), images, window)
        assert gpu.libraries.convolution(problem)


def errors_of_a_product_and_a_convolution(device):
    window = p.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
    a, x, filters = normal(256, 256), normal(8, 16, 16, 64), normal(3, 3, 64, 64)
    got = run(device, lambda a, x, w: (p.matmul(a, a), p.conv(x, w, window)), a, x, filters)
    wanted = a.astype(np.float64) @ a, convolved(x, filters, window)
    return [np.abs(x - y).max() / np.abs(y).max() for x, y in zip(got, wanted, strict=True)]


def test_float32_is_exact_by_default(gpu):
    assert max(errors_of_a_product_and_a_convolution(gpu)) < 5e-5


@pytest.mark.standin  # A real library is free to stay exact.
def test_tf32_uses_tensor_cores(make_gpu):
    assert all(5e-5 < x < 2e-3 for x in errors_of_a_product_and_a_convolution(make_gpu("tf32")))


@pytest.mark.parametrize("missing", [(), ("cudnn",), ("cudnn", "cublas")], ids=str)
@pytest.mark.parametrize("name", DENSE)
def test_convolutions_and_their_gradients(gpu, monkeypatch, name, missing):
    without(monkeypatch, *missing)
    shape, filter_shape, window = CONVOLUTIONS[name]
    x, filters = normal(*shape), normal(*filter_shape)
    want = convolved(x, filters, window)
    gradient = normal(*want.shape, seed=1)

    def body(x, filters, gradient):
        by_x = p.conv_transpose(gradient, filters, window, shape)
        by_filters = p.conv_filter_gradient(x, gradient, window, filter_shape)
        return p.conv(x, filters, window), by_x, by_filters

    y, by_x, by_filters = run(gpu, body, x, filters, gradient, on_host=False)
    assert_close(y, want)
    # Each gradient is the adjoint of the convolution, which is linear in that argument.
    other_x, other_filters = normal(*shape, seed=2), normal(*filter_shape, seed=2)
    for got, moved in [
        (by_x * other_x, convolved(other_x, filters, window)),
        (by_filters * other_filters, convolved(x, other_filters, window)),
    ]:
        assert abs(got.sum() - (moved * gradient).sum()) < 1e-6 * np.abs(moved * gradient).sum()


def run_residual_block(device, ceiling=None, dtype=np.float32):
    shape, filter_shape, window = CONVOLUTIONS["tiled"]
    x, filters = normal(*shape, dtype=dtype), normal(*filter_shape, dtype=dtype)
    bias, scale, offset = (normal(filter_shape[-1], seed=n, dtype=dtype) for n in range(3))
    scale = scale if dtype == np.float32 else dtype(1)  # Short floats round before they scale.
    want = convolved(x, filters, window)
    residual = normal(*want.shape, dtype=dtype)

    def body(x, residual):
        y = p.maximum(
            residual + ((p.conv(x, p.constant(filters), window) + bias) * scale + offset), 0
        )
        return y if ceiling is None else p.minimum(y, ceiling)

    want = np.clip(residual + (want + bias) * scale + offset, 0, ceiling)
    assert_close(run(device, body, x, residual), want, 2e-5 if dtype == np.float32 else 3e-3)


@pytest.mark.parametrize(
    ("ceiling", "dtype"), [(None, "float32"), (6, "float32"), (None, "float16")]
)
def test_a_convolution_with_an_epilogue(gpu, ceiling, dtype):
    run_residual_block(gpu, ceiling, np.dtype(dtype).type)


@pytest.mark.standin
@pytest.mark.parametrize(
    ("most_operations", "convolutions", "gemms", "kernels"),
    [(4, 1, 0, 2), (1, 1, 0, 2), (0, 0, 1, 3)],
    ids=["fused", "plain", "im2col"],
)
def test_a_plan_that_fails_to_build_falls_back(
    gpu, standin, monkeypatch, most_operations, convolutions, gemms, kernels
):
    monkeypatch.setattr(standin.settings, "most_cudnn_operations", most_operations)
    with standin.counters.measure() as used:
        run_residual_block(gpu)
    per_run = used.convolutions / 2, used.gemms / 2, used.graph_kernels / 2
    assert per_run == (convolutions, gemms, kernels)


@pytest.mark.standin
def test_float16_reaches_the_libraries_unwidened(gpu, standin):
    a = normal(16, 16, dtype=np.float16)
    with standin.counters.measure() as used:
        run(gpu, p.matmul, a, a)
        run_residual_block(gpu, dtype=np.float16)
    assert (used.gemms, used.convolutions, used.graph_kernels) == (2, 2, 8)  # Feeds and fetches.


def test_a_fourier_transform_of_a_large_prime_length_needs_no_cufft(gpu, monkeypatch):
    monkeypatch.setattr("gpusess_gpu.device._has_cufft", lambda: False)
    x = normal(521)
    (got,) = gpu.compile(function_of(lambda x: fourier("rfft", x + x, x.shape), [x])).run(x)
    assert_close(got, np.fft.rfft(x + x))
