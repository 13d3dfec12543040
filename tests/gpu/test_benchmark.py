"""The benchmark's verdicts follow from its measurements."""

import numpy as np

from benchmarks.gpu import report

ANSWER = np.array([1.0, -2.0])


def timed(seconds, answer=ANSWER):
    return {"answer": answer, "host": seconds, "device": seconds}


def test_speedups_are_over_the_best_peer_that_ran():
    measured = {
        ("a", 1): {"gpusess": timed(1), "torch": timed(9), "jax": timed(2)},
        ("b", 1): {"gpusess": timed(1), "torch": timed(8), "jax": {"error": "died"}},
        ("b", 32): {"gpusess": timed(4), "torch": timed(3), "jax": timed(5)},
    }
    rows = report.rows_of(measured, "float32")
    assert list(report.summary(rows).values()) == [4.0, 8.49, 0.75] * 2
    assert not any(map(report.is_failure, rows))


def test_a_different_answer_or_a_failure_of_gpusess_fails_the_benchmark():
    for results in (
        {"gpusess": timed(1), "jax": timed(1, ANSWER + 0.01)},
        {"gpusess": timed(1, ANSWER * np.nan), "jax": timed(1)},
        {"gpusess": {"error": "died"}, "jax": timed(1)},
    ):
        assert any(map(report.is_failure, report.rows_of({("a", 1): results}, "float32")))
