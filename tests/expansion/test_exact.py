"""The 1/n term against networks whose finite posterior is known exactly."""

import numpy as np
import pytest
from scipy import integrate, stats

import jaxtp
from tests.linear import GRID, exact_joint, exact_posterior, linear_problem
from tests.sampled import GAUSSIAN, STUDENT, agreement, predicted_shifts

WIDTHS = (30_000, 10_000, 20_000)  # The next term is far below the errors there.


@pytest.mark.parametrize("prior", [STUDENT, pytest.param(GAUSSIAN, marks=pytest.mark.slow)])
def test_a_linear_network(key, prior):
    random = np.random.default_rng(0)
    x, y, x_test = random.normal(size=(4, 7)), 2 * random.normal(size=4), random.normal(size=(3, 7))
    model = jaxtp.Model(jaxtp.MLP(3, "identity", 1.0, 0.0, readout_bias_var=0.0), prior)
    found = predicted_shifts(jaxtp.expand(key, model, x, y, x_test, rtol=0.004).at(WIDTHS))

    finite, limit = (exact_posterior(prior, widths, x, y, x_test) for widths in (WIDTHS, None))
    evidence, _, mean, std, cdf = (a - b for a, b in zip(finite, limit, strict=True))
    marginal = integrate.trapezoid(np.abs(cdf), GRID, axis=0).mean()
    exact = {"log_evidence_shift": evidence, "mean_shift": mean, "std_shift": std}
    for name, value in (exact | {"marginal": marginal}).items():
        miss, signal = agreement(found[name], (value, 0))
        assert miss < 4 and signal > 10, name


def test_the_kurtosis_of_a_relu_prior(key):
    net = jaxtp.MLP(3, "relu", 2.0, 0.0, readout_bias_var=0.0)
    x_test = np.array([0.0, 1.0, -2.0])  # The first has no variance at any width.
    expansion = jaxtp.expand(key, jaxtp.Model(net, GAUSSIAN), None, None, x_test, rtol=0.01)
    shifts = expansion.at(WIDTHS)

    # A kurtosis of 3 (1 + v) changes the normal cdf by v (3z − z³) φ(z) / 8.
    excess = np.sum(5 / np.array(WIDTHS))
    size = integrate.trapezoid(np.abs(GRID**3 - 3 * GRID) * stats.norm.pdf(GRID), GRID) / 8
    marginal, se = shifts.marginal
    assert abs(marginal - excess * size * np.abs(x_test).mean()) < 4 * se < 0.05 * marginal
    assert np.all(np.abs(shifts.std_shift) <= 4 * shifts.std_shift_se + 1e-12)
    assert not shifts.mean_shift.any() and shifts.log_evidence_shift == (0, 0)
    assert shifts.kernel_shift.shape == (3, 0, 0)


@pytest.mark.slow
@pytest.mark.parametrize("prior", ["student", "gaussian"])
def test_the_joint_bounds_of_a_linear_prior(key, prior):
    shifts = jaxtp.expand(key, *linear_problem(prior, 4, depth=2), rtol=0.01).at(4096)
    exact = exact_joint(prior, 4, 4096, depth=2)
    assert shifts.unresolved == {}
    assert shifts.max_marginal.value < shifts.joint_lower.value < exact
    # The flux is exact for a spherical law.
    assert abs(shifts.joint_upper.value - exact) < 4 * shifts.joint_upper.se < 0.15 * exact
