import numpy as np

from tests.op_cases.table import Case, array, const, floats, ints, op

SEEDS = {"seed": 87654321, "seed2": -7}
SEED = array([3, -4])
PHILOX, THREEFRY = const(1), const(2)
# The low half of this counter overflows within the first draws.
KEY, COUNTER = array([2**63 + 5], "uint64"), array([2**64 - 2, 9], "uint64")
KEYED = (KEY, COUNTER, PHILOX)

GENERATOR = op("VarHandleOp", dtype="int64", shape=[3], shared_name="generator")
START_GENERATOR = op("AssignVariableOp", GENERATOR, array([-300, 1, 2], "int64"))
LOGITS = array([[0.5, -np.inf, 1, 0, -1], [np.nan, 9, 8, np.inf, 9]])
ALPHAS = array([0.1, 1, 1.05, 40], "float64")
RATES = array([0, 0.5, 9, 10, 3000])
TRUE_CLASSES = array([[1, 7], [3, 3], [0, 11]], "int64")


def twice(op_type, *inputs, **attrs):
    """The second run shows that the stream moves on as far as TensorFlow's."""
    return Case(op(op_type, *inputs, **attrs, **SEEDS), runs=2)


def candidates(op_type, count, **attrs):
    return twice(op_type, TRUE_CLASSES, num_true=2, num_sampled=count, range_max=12, **attrs)


CASES = [
    twice("RandomUniform", const([2, 3]), dtype="float32"),
    twice("RandomUniform", array([3], "int64"), dtype="float64"),
    twice("RandomUniform", const([5]), dtype="float16"),
    twice("RandomUniform", const([5]), dtype="bfloat16"),
    twice("RandomUniform", const([], "int32"), dtype="float32"),
    twice("RandomUniform", const([2, 0]), dtype="float32"),
    twice("RandomUniform", array([-1]), dtype="float32"),
    twice("RandomUniformInt", const([7]), array(-(2**31)), array(2**31 - 5)),
    twice("RandomUniformInt", const([3]), array(-5, "int64"), array(2**40, "int64")),
    twice("RandomUniformInt", const([3]), array(2), array(2)),
    twice("RandomUniformInt", const([0]), array(2), array(2)),
    twice("RandomStandardNormal", const([7]), dtype="float32"),
    twice("RandomStandardNormal", const([3]), dtype="float64"),
    twice("TruncatedNormal", const([3, 23]), dtype="float32"),
    twice("TruncatedNormal", const([41]), dtype="float64"),
    twice("Multinomial", LOGITS, const(7)),
    twice("Multinomial", floats(2, 0), const(1)),
    twice("RandomShuffle", ints(6, 2)),
    twice("RandomShuffle", array(["a", "b", "c", "d"])),
    twice("RandomShuffle", array(1.5)),
    twice("RandomGamma", const([12]), ALPHAS),
    twice("RandomPoissonV2", const([8]), RATES, dtype="int64"),
    twice("RandomPoissonV2", const([2]), array([np.inf, -1]), dtype="float32"),
    twice("RandomPoissonV2", const([0]), RATES, dtype="float32"),
    op("StatelessRandomUniform", const([5]), SEED),
    op("StatelessRandomUniform", const([5]), ints(3)),
    op("StatelessRandomNormal", const([5]), SEED, dtype="float16"),
    op("StatelessTruncatedNormal", const([9]), SEED),
    op("StatelessRandomUniformInt", const([5]), SEED, array(-3), array(90)),
    op("StatelessRandomUniformFullInt", const([3]), SEED, dtype="int64"),
    op("StatelessMultinomial", LOGITS, const(4), SEED, output_dtype="int32"),
    op("StatelessRandomGammaV2", const([2, 4]), SEED, ALPHAS),
    op("StatelessRandomGammaV2", const([4, 2]), SEED, ALPHAS),
    op("StatelessRandomPoisson", const([2, 5]), SEED, RATES, dtype="int32"),
    op("StatelessRandomGetAlg"),
    op("StatelessRandomGetKeyCounter", SEED),
    op("StatelessRandomGetKeyCounterAlg", array([2**40, -1], "int64")),
    op("StatelessRandomUniformV2", const([17]), *KEYED),
    op("StatelessRandomUniformV2", const([1]), KEY, COUNTER, THREEFRY),
    op("StatelessRandomUniformV2", const([1]), KEY, KEY, PHILOX),
    op("StatelessRandomNormalV2", const([5]), *KEYED),
    op("StatelessTruncatedNormalV2", const([9]), *KEYED, dtype="bfloat16"),
    op("StatelessRandomUniformIntV2", const([5]), *KEYED, array(0), array(10)),
    op("StatelessRandomUniformFullIntV2", const([5]), *KEYED, dtype="uint32"),
    op("StatelessRandomGammaV3", const([4]), *KEYED, ALPHAS),
    op("StatelessShuffle", ints(7), *KEYED),
    Case(
        op("RngReadAndSkip", GENERATOR, PHILOX, array(1, "uint64")), setup=START_GENERATOR, runs=3
    ),
    Case(
        op(
            "ReadVariableOp",
            GENERATOR,
            dtype="int64",
            after=[op("RngSkip", GENERATOR, const(1, "int64"), array(3, "int64"))],
        ),
        setup=START_GENERATOR,
    ),
    candidates("UniformCandidateSampler", 5, unique=False),
    candidates("LogUniformCandidateSampler", 10, unique=True),
    candidates("LogUniformCandidateSampler", 13, unique=True),
    op("ComputeAccidentalHits", TRUE_CLASSES, array([3, 11, 3, 1], "int64"), num_true=2),
    op("ComputeAccidentalHits", TRUE_CLASSES, array([], "int64"), num_true=2),
]
