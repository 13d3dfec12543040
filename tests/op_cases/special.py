from math import inf, nan

from tests.op_cases.table import array, floats, op

# On both sides of each point where a function changes its method.
SIGNED = array([-7.5, -3.0, -0.3, 0.0, 0.4, 1.0, 1.6, 2.5, 6.4, 6.6, nan], "float64")
WIDE = array([-1.0, 0.0, 0.1, 1.9, 2.1, 24.0, 26.0, 60.0, nan], "float64")
SHAPES = array([[-1.0], [0.5], [1.0], [3.0], [40.0]], "float64")
POINTS = array([-1.0, 0.0, 0.2, 3.0, 38.0, 50.0], "float64")
PROBABILITIES = array([-1.0, -0.5, 0.0, 1e-6, 0.3, 0.5, 0.999, 1.0, 1.5], "float64")

CASES = [
    *(op(name, array([-inf, -4.0, -0.7, 0.0, 0.1, 2.0, inf, nan])) for name in ("Erf", "Erfc")),
    *(op(name, SIGNED) for name in ("Erf", "Erfc", "Lgamma", "Digamma")),
    op("Erf", floats(4, dtype="float16")),
    op("Lgamma", array([1.0, 2.0, 1e4, inf])),
    *(op(name, PROBABILITIES) for name in ("Erfinv", "Ndtri")),
    *(op(name, SIGNED) for name in ("Dawsn", "FresnelCos", "FresnelSin", "Spence", "Expint")),
    op("Expint", array([39.0, 41.0], "float64")),
    *(op(f"Bessel{name}", WIDE) for name in ("I0e", "I1e", "K0e", "K1e", "J0", "J1", "Y0", "Y1")),
    *(op(f"Bessel{name}", floats(4, low=0.1, high=4)) for name in ("I0", "I1", "K0", "K1")),
    *(op(name, SHAPES, POINTS) for name in ("Igamma", "Igammac", "IgammaGradA")),
    op("RandomGammaGrad", SHAPES[1:4], POINTS),
    op("Igamma", floats(2), floats(3)),
    op("Zeta", array([[0.5], [1.0], [2.0], [2.5], [3.0]], "float64"), SIGNED),
    op("Polygamma", array([[0.0], [1.0], [1.5], [2.0]], "float64"), SIGNED),
    op("Betainc", floats(8, low=0.1, high=9), array(2.5), floats(8, low=0, high=1, seed=1)),
    op("Betainc", array([0.0, 1.0, 0.0, -1.0]), array([1.0, 0.0, 0.0, 1.0]), array(0.5)),
    op("Betainc", floats(2), floats(1), floats(2)),
]
