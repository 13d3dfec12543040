"""What the op table cannot record about random ops: behaviour without seeds, and under threads."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gpusess
from tests.op_cases.table import Case, array, build, const, op

# One op that is compiled, and one that runs on the host.
OP_TYPES = ["RandomUniform", "TruncatedNormal"]


def draws(random_op, config, runs, threads=1):
    """The output of each run of a new session."""
    built = build(Case(random_op))
    with gpusess.Session(graph=gpusess.Graph(), config=config) as session:
        gpusess.import_graph_def(built.graph_def, name="")
        with ThreadPoolExecutor(threads) as pool:
            results = pool.map(lambda _: session.run(built.fetches[0], built.feeds), range(runs))
            return [tuple(result) for result in results]


@pytest.mark.parametrize("op_type", OP_TYPES)
def test_without_seeds_no_run_or_session_repeats_another(op_type, backend):
    unseeded = op(op_type, const([8]), dtype="float32")
    assert len({*draws(unseeded, backend, 2), *draws(unseeded, backend, 2)}) == 4


@pytest.mark.parametrize("op_type", OP_TYPES)
def test_concurrent_runs_share_out_one_stream(op_type, backend):
    seeded = op(op_type, const([8]), dtype="float32", seed=1, seed2=2)
    assert sorted(draws(seeded, backend, 24, threads=4)) == sorted(draws(seeded, backend, 24))


@pytest.mark.parametrize("rate", [np.nan, 1e30])
def test_a_poisson_rate_that_can_give_no_sample_is_an_error(rate, backend):
    with pytest.raises(gpusess.errors.InvalidArgumentError, match="fit in int32"):
        draws(op("RandomPoissonV2", const([1]), array(rate), dtype="int32"), backend, 1)
