"""A change in one layer's moments, carried up, against the closed forms' own derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtp.expansion.differences import Activated
from jaxtp.expansion.steps import Fluctuation, carry_up
from jaxtp.nn.activations import as_activation

WEIGHT_VAR = 1.7
FEATURES = np.random.default_rng(0).normal(size=(4, 6))
# With no bias, the last three rows are the first repeated, opposite and parallel; and one is zero.
SPECIAL = np.vstack([FEATURES[:2], 0 * FEATURES[0], np.outer([1, -1, 3], FEATURES[0])])


def changes(features, count=5):
    """Changes in the features' moments, of the kind that neurons make."""
    mixing = np.random.default_rng(1).normal(size=(count, 6, 6)) / 6
    return features @ (mixing + mixing.swapaxes(1, 2)) @ features.T


def fluctuation_of(first, mean):
    diagonals = np.diagonal(first, axis1=1, axis2=2)
    return Fluctuation(
        mean=mean,
        squares=np.mean(first**2, axis=0),
        with_diagonal=np.mean(first * diagonals[:, :, None], axis=0),
        diagonals=diagonals.T @ diagonals / len(first),
    )


@pytest.mark.parametrize(("features", "bias_var"), [(FEATURES, 0.3), (SPECIAL, 0.0)])
@pytest.mark.parametrize("name", ["erf", "relu", "gelu"])
def test_a_step_has_the_first_two_derivatives(name, features, bias_var):
    activation, moments = as_activation(name), features @ features.T

    @jax.jit
    def above(moments):
        sigma = WEIGHT_VAR * moments + bias_var
        return activation.kernel(jnp.diag(sigma)[:, None], jnp.diag(sigma), sigma)

    # Along a change that neurons can make, even ReLU's moments are smooth.
    below, h = changes(features), 1e-4
    up, down = (np.array([above(moments + step * each) for each in below]) for step in (h, -h))
    first, second = (up - down) / (2 * h), (up + down - 2 * above(moments)) / h**2
    expected = fluctuation_of(first, first[0] + second.mean(axis=0) / 2)

    step = Activated(activation, WEIGHT_VAR * moments + bias_var).step(WEIGHT_VAR, np.dtype(float))
    found = carry_up(step, fluctuation_of(below, below[0]))
    for part, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(part, other, rtol=1e-4, atol=1e-4)
    assert np.abs(second).max() > 0.01  # So a dropped curvature would show.

    twice, gradient = step.linear.after(step.linear), below[1]
    np.testing.assert_allclose(twice.of(below[0]), step.linear.of(step.linear.of(below[0])))
    pulled = np.sum(twice.pull_back(gradient) * below[0])
    assert pulled == pytest.approx(np.sum(gradient * twice.of(below[0])))
