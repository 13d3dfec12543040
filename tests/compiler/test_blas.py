"""NumPy's BLAS stays within a session's thread count, whichever thread uses it."""

from concurrent.futures import ThreadPoolExecutor

import threadpoolctl

from gpusess_cpu import blas


def thread_counts():
    return [x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"]


def test_the_limit_holds_in_every_thread_and_is_lifted_afterward():
    def limited():
        with blas.limited_to(1):
            return thread_counts()

    before = thread_counts()
    with ThreadPoolExecutor(1) as other:
        seen = [limited(), other.submit(limited).result(), limited()]
    assert [counts[0] for counts in seen] == [1, 1, 1]
    assert thread_counts() == before
