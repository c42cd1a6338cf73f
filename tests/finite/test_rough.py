"""What taking an activation in float32 does to a wide network's kernel, and to its gap."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxtp
from jaxtp._core import precision
from jaxtp.distance.marginal.cdfs import LawSide
from jaxtp.finite.random_kernel import random_kernel
from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.law import Components
from jaxtp.model.laws.standard import StandardNormal
from jaxtp.nn.layers.base import Points
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")


@pytest.mark.parametrize(
    "activation",
    [
        "erf",
        pytest.param("tanh", marks=pytest.mark.slow),
        pytest.param("sigmoid", marks=pytest.mark.slow),
    ],
)
def test_the_kernel_moves_by_under_three_parts_in_ten_million(key, activation):
    net, keys = jaxtp.MLP(2, activation, 5.0, 5.0), jax.random.split(key)

    @jax.jit(static_argnums=0)
    def kernel(rough):
        drawn, _ = random_kernel(keys, keys, net, (4096, 4096), X[:, None], Points(8, 8, 8), rough)
        return drawn.matrix

    exact = np.asarray(kernel(False))
    assert 0 < np.abs(kernel(True) - exact).max() < 3e-7 * exact.max()


@pytest.mark.slow
def test_a_gap_as_small_as_that_is_still_right(key):
    width, options = 10**6, {"num_samples": 128, "marginals_only": True}
    gap = jaxtp.distance_to_limit(key, MODEL, X, Y, X_TEST, width=width, **options)
    term = jaxtp.expand(key, MODEL, X, Y, X_TEST).at(width)
    misses = (gap.mean_shift - term.mean_shift) / np.hypot(gap.mean_shift_se, term.mean_shift_se)
    assert np.abs(misses).max() < 4 and gap.mean_shift_se.max() < 4e-7


def test_the_marginals_are_summed_in_float64_where_the_default_is_float32(monkeypatch):
    monkeypatch.setattr(precision, "dtype_name", lambda dtype, _: dtype or "float32")
    table, grid = CdfTable(StandardNormal()), np.linspace(-2, 2, 9)
    ones = np.ones((16, 1))
    side = LawSide(table, Components(np.full(16, 1 / 16), 1e-9 * ones, ones))
    moved = table.cdf(grid) - side.cdf(0, grid, groups=8).whole
    np.testing.assert_allclose(moved, 1e-9 * stats.norm.pdf(grid), rtol=1e-3)
