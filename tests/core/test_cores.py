import threading

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxtp
from jaxtp._core import devices
from jaxtp._core.cores import map_on_cores
from tests.references import problem


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.mark.parametrize("x64", [False, True])
def test_pieces_run_at_once_in_the_callers_precision(x64):
    together = threading.Barrier(3, timeout=60)
    with jax.enable_x64(x64):
        results = map_on_cores(
            lambda i: (together.wait(), jax.numpy.full(1, i))[1], [0.0, 1.0, 2.0]
        )
    assert np.concatenate(results).tolist() == [0, 1, 2]
    assert {result.itemsize for result in results} == {8 if x64 else 4}


def test_blas_gets_its_threads_back_even_after_an_error():
    with threadpool_limits(2, "blas"):
        before = blas_threads()
        assert all(found <= {1} for found in map_on_cores(lambda _: blas_threads(), [0, 1]))
        with pytest.raises(ZeroDivisionError):
            map_on_cores(lambda i: 1 / i, [1, 0])
        assert blas_threads() == before


def test_draws_do_not_depend_on_the_number_of_cores(key, monkeypatch):
    def draws(cores):
        monkeypatch.setattr(devices, "count_cores", lambda: cores)
        return jaxtp.sample_posterior(key, *problem("sine"), width=64, num_samples=1000).f

    np.testing.assert_array_equal(draws(1), draws(3))
