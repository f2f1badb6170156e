"""The BLAS thread count, which belongs to the whole process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import threadpoolctl

from gradwire_kernels.cpu.matrices.blas_threads import blas_threads
from gradwire_service import LocalClient


def counts():
    return {x["num_threads"] for x in threadpoolctl.threadpool_info() if x["user_api"] == "blas"}


def test_any_thread_can_set_it_and_any_can_put_it_back():
    LocalClient("cpu").inverse(np.eye(100))  # Loads SciPy's library.
    with threadpoolctl.threadpool_limits(2, "blas"), ThreadPoolExecutor(1) as other:
        setting = blas_threads(1)
        other.submit(setting.__enter__).result()
        assert counts() == {1}
        setting.__exit__(None, None, None)
        assert counts() == {2}
