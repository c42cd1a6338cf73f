"""The matrix functions that whiten f, and the tallies that the paired distances are made from."""

import jax
import numpy as np
import pytest
from scipy import linalg, special, stats

from jaxtp._numerics.roots import axes_of
from jaxtp._numerics.spectrum import Spectrum
from jaxtp.distance.paired.change import Change
from jaxtp.distance.paired.tallies import Cloud, Ruler, means_of, stacked, sums_of
from jaxtp.likelihoods import Bernoulli, Poisson


@pytest.mark.parametrize(("name", "power"), [("root", 0.5), ("inverse_root", -0.5)])
def test_a_functions_derivative_holds_at_repeated_eigenvalues(name, power):
    random = np.random.default_rng(0)
    low, change, columns = random.normal(size=(3, 5, 5))
    matrix, change = low[:, :2] @ low[:, :2].T, change + change.T

    def applied(moved):
        axes = axes_of(matrix)
        function = getattr(Spectrum.of(moved, axes).affine(2.0, 1.0), name)
        return axes.vectors @ function(axes.vectors.T @ columns)

    def exact(step):
        return linalg.fractional_matrix_power(2 * (matrix + step * change) + np.eye(5), power)

    value, slope = jax.jvp(applied, (matrix,), (change,))
    np.testing.assert_allclose(value, exact(0) @ columns, atol=1e-12)
    np.testing.assert_allclose(slope, (exact(1e-6) - exact(-1e-6)) / 2e-6 @ columns, atol=1e-7)


def change_between(likelihood, f, weights, tilted):
    limit, finite = (Cloud(each[:, None], f[:, None, None, None]) for each in (weights, tilted))
    ruler = Ruler.of(limit, joint=False)
    own, other = (means_of(stacked([sums_of(ruler, likelihood, c)])) for c in (finite, limit))
    groups = stacked(8 * [jax.tree.map(np.subtract, own, other)])
    return Change(likelihood, ruler, other, groups, rounding=0.0)


@pytest.mark.parametrize(
    "law", [stats.norm(), stats.skewnorm(3), stats.t(5)], ids=str.split("normal skewed heavy")
)
@pytest.mark.parametrize("order", [1, 2, 3, 4])
def test_the_filter_lowers_the_distance_by_little(law, order):
    """The 1/n term is a sum of such tilts, up to the fourth order."""
    f = np.linspace(-30, 30, 60_001)
    weights = law.pdf(f) / law.pdf(f).sum()
    z = (f - law.mean()) / law.std()
    tilt = special.eval_hermitenorm(order, z) * stats.norm.pdf(z)
    tilted = weights + 1e-8 * (tilt - weights * tilt.sum())
    exact = np.abs(np.cumsum(tilted - weights)).sum() * (f[1] - f[0])
    found = change_between(Bernoulli(), f, weights, tilted).marginal.mean.value
    assert found == pytest.approx(exact, rel=0.01)


@pytest.mark.parametrize(("centre", "scale"), [(0.0, 1.0), (7.0, 0.01), (6.0, 0.5)])
def test_the_total_variation_of_counts_is_a_sum_over_them(centre, scale):
    z = np.linspace(-7, 7, 2001)
    f, weights = centre + scale * z, special.softmax(-(z**2) / 2)
    tilted = special.softmax(-(z**2) / 2 + 1e-3 * (z + z**2))
    counts = np.arange(20_000)[:, None]
    exact = np.abs(stats.poisson.pmf(counts, np.exp(f)) @ (tilted - weights)).sum() / 2
    found = change_between(Poisson(), f, weights, tilted).total_variation.estimate.value
    assert found == pytest.approx(exact, rel=0.01)
