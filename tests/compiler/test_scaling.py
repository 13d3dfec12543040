"""A normalisation's scale moves into the weights, unless that would change or repeat work."""

import numpy as np
import pytest

from gpusess import primitives as p
from gpusess.compiler.scaling import fold_scales_into_weights
from tests.compiler.programs import normal, run, trace
from tests.compiler.test_subsampling import defined_conv, traced_conv

BIAS, SCALE, OFFSET = (normal(6, seed=n) for n in range(3))
LAYERS = {  # For primitives, and for NumPy.
    "dense": (lambda x: p.matmul(x, p.constant(normal(4, 6))), lambda x: x @ normal(4, 6)),
    "conv": tuple(
        lambda x, conv=conv: conv(x, normal(3, 3, 4, 6), (1, 2))
        for conv in (traced_conv, defined_conv)
    ),
}
ENDINGS = {  # What follows the layer, and whether the scale can move.
    "plain": (lambda y: [y * SCALE + OFFSET], True),
    "after a bias": (lambda y: [OFFSET + SCALE * (y + BIAS)], True),
    "a zero": (lambda y: [y * (SCALE * (SCALE > 0)) + OFFSET], True),
    "a second reader": (lambda y: [y * SCALE + OFFSET, y], False),
    "by pixel": (lambda y: [y * normal(5, 1, 6) + OFFSET], False),
    "huge": (lambda y: [y * (SCALE * 1e30) + OFFSET], False),
    "tiny": (lambda y: [y * (SCALE * 1e-30) + OFFSET], False),
}


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_normalized_layer(layer, ending):
    (traced, defined), (finish, moves), x = LAYERS[layer], ENDINGS[ending], normal(2, 5, 7, 4)

    def compute(x):
        return [*finish(traced(x)), x]

    for got, want in zip(run(compute, x), finish(defined(x.astype(np.float64))), strict=False):
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-6 * np.abs(want).max())
    computed = fold_scales_into_weights(trace(compute, x)).computed()
    assert any(value.primitive.name == "multiply" for value in computed) != moves
