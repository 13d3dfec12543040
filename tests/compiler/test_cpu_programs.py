"""Threads, other processors, and what programs for different batch sizes share."""

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess_cpu import device, entry, jit, loops, pool, program
from gpusess_cpu.ir import Builder
from gpusess_cpu.target import Target
from tests.compiler.programs import compiled, normal, run

AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", "+neon", 16, 32)
ELF_AARCH64 = 183

SAME = p.Window((3, 3), (1, 1), (1, 1), ((1, 1), (1, 1)))
FILTERS, DEPTHWISE, DENSE, TABLE = (
    p.constant(normal(*shape) / 8)
    for shape in [(3, 3, 32, 32), (3, 3, 1, 32), (8 * 8 * 32, 50), (20, 50)]
)


def network(images):
    """Has a kernel of each kind."""
    x = p.maximum(p.conv(images, FILTERS, SAME), 0)
    x = p.tanh(p.conv(x, DEPTHWISE, SAME))
    x = p.pool("max", x, p.Window((2, 2), (2, 2), (1, 1), ((0, 0), (0, 0))))
    x = p.matmul(p.reshape(x, (images.shape[0], -1)), DENSE)
    largest = p.reduce("max", x, [1])
    rows = p.cast(p.floor(largest), np.int32)
    x = p.scatter("sum", x + p.take(TABLE, rows), rows & 1, p.exp(-x * x))
    return p.log1p(p.exp(x - p.expand_dims(largest, 1)))


def images(batch):
    return normal(batch, 16, 16, 32)


@pytest.mark.parametrize("threads", [2, 3, 7])
def test_any_number_of_threads_gives_the_same_bits(threads, launches):
    x = images(13)
    alone, shared = run(network, x), compiled(network, x, threads=threads)
    assert sum(map(program._is_shared, launches)) > len(launches) / 4
    for _ in range(20):
        assert shared.run(x)[0].tobytes() == alone.tobytes()


def test_a_new_batch_size_compiles_no_kernel_and_packs_no_weights():
    first = compiled(network, images(6))
    kernels = len(jit._libraries)
    packed = {value for value in program._constants if value.size > 1000}
    others = {batch: compiled(network, images(batch)) for batch in (2, 3, 7, 16, 33, 200)}
    assert len(jit._libraries) == kernels
    assert packed and {value for value in program._constants if value.size > 1000} <= packed
    # The first two rows gather from the whole batch.
    larger, smaller = others[7].run(images(7))[0], first.run(images(6))[0]
    np.testing.assert_allclose(larger[2:6], smaller[2:], atol=1e-4)


def assert_compiles_for_aarch64(text):
    code = jit.compile_object(text, AARCH64)
    assert code[:4] == b"\x7fELF" and int.from_bytes(code[18:20], "little") == ELF_AARCH64


def test_every_kind_of_kernel_compiles_for_aarch64(monkeypatch, launches):
    monkeypatch.setattr(device, "host_target", lambda: AARCH64)
    monkeypatch.setattr(program._Linker, "_code", lambda linker, key: 0)
    monkeypatch.setattr(entry, "built_in", lambda description, target: None)
    compiled(network, images(3))
    compiled(lambda x: p.reduce("sum", p.transpose(x, (1, 0)) / 7, [0]), np.ones((9, 9), np.int8))
    compiled(lambda x: p.matmul(x, x), np.ones((9, 9)))
    keys = {launch.key for launch in launches}
    planners = [loops.launch, *program.CALLS.values()]
    assert {type(key).__module__ for key in keys} == {plan.__module__ for plan in planners}
    for key in keys:
        assert_compiles_for_aarch64(program.kernel_text(key, AARCH64))


def test_the_entry_and_the_pool_compile_for_aarch64():
    builder = Builder()
    pool.emit_pool(builder, AARCH64)
    assert_compiles_for_aarch64(builder.text())
    assert_compiles_for_aarch64(entry.emit_entry(AARCH64))
