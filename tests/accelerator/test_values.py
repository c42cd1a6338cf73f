"""An accelerator's vectorised path gives the numbers of a CPU's loops."""

import sys

import jax
import numpy as np
import pytest

from jaxtp._core.devices import use_platform
from tests.accelerator.cases import CASES, results
from tests.commands import run

# Densities and Sinkhorn are in float32, and a chain magnifies rounding as it goes.
TOLERANCES = dict.fromkeys(CASES, 1e-5) | {"importance": 1e-8, "kernels": 1e-12}


def assert_as_on_a_cpu(case, key, figures):
    with use_platform("cpu"):
        looped = results(case, key)
    assert looped.keys() == figures.keys()
    for name, expected in looped.items():
        assert np.isfinite(expected).all() and np.any(expected)
        allowed = TOLERANCES[case] * np.abs(expected).max()
        np.testing.assert_allclose(figures[name], expected, rtol=0, atol=allowed, err_msg=name)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    run(folder, command=[sys.executable, "-m", "tests.accelerator.cases"])
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
def test_four_simulated_accelerators(simulated, case, key):
    assert_as_on_a_cpu(case, key, dict(np.load(simulated / f"{case}.npz")))


@pytest.mark.parametrize("case", CASES)
def test_a_real_accelerator(case, key):
    if jax.default_backend() == "cpu":
        pytest.skip("there is no accelerator")
    assert_as_on_a_cpu(case, key, results(case, key))
