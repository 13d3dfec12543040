"""The CPU's own float32 functions against float64 ones.

`python -m tests.compiler.test_transcendental` tries every float32 instead of a sample.
"""

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess_cpu.transcendental import FUNCTIONS
from tests.compiler.programs import compiled, run

MOST_ULPS = {"exp": 2, "expm1": 2, "log": 2, "log1p": 2, "tanh": 7}
TINY, LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def worst_error(name, bit_patterns):
    """In units in the last place. Denormal operands, and results below 2^-125, count as 0."""
    x = bit_patterns.astype(np.uint32).view(np.float32)
    with np.errstate(all="ignore"):
        got = compiled(getattr(p, name), x).run(x)[0].astype(np.float64)
        exact = getattr(np, name)(np.where(np.abs(x) < TINY, 0, x.astype(np.float64)))
        rounded = exact.astype(np.float32)
        is_same = (got == rounded) | (np.isnan(got) & np.isnan(exact))
        is_flushed = (got == 0) & (np.abs(exact) < 2 * TINY)
        unit = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - 24, -149))
        errors = np.where(np.isfinite(rounded), np.abs(got - exact) / unit, np.inf)
    return np.max(np.where(is_same | is_flushed, 0, errors))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_accuracy_over_the_whole_range(name, each_cpu):
    assert worst_error(name, np.arange(0, 2**32, 4099)) <= MOST_ULPS[name]


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, each_cpu):
    x = np.float32([np.nan, np.inf, -np.inf, 0, LARGEST, -LARGEST, 88.73, -104, -1, 1])
    with np.errstate(all="ignore"):
        expected = getattr(np, name)(x.astype(np.float64)).astype(np.float32)
    np.testing.assert_allclose(run(getattr(p, name), x), expected, rtol=1e-6)


if __name__ == "__main__":
    for name in FUNCTIONS:
        chunks = (np.arange(start, start + 2**20) for start in range(0, 2**32, 2**20))
        print(name, np.max([worst_error(name, chunk) for chunk in chunks]))
