"""The posterior control variate, with importance weights standing in for the posterior."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._numerics.statistics import normalised
from jaxtp.finite.at_test_points import extend_latent
from jaxtp.finite.problem import build_problem
from jaxtp.finite.target import Target
from jaxtp.nn.activations import as_activation, is_continuous
from jaxtp.nn.layers.base import Site
from tests.references import EXPANSIONS, problem

# With three rows, a layer is in Gram space if it has six inputs or more.
ACTIVATIONS, WIDTHS = ["erf", "relu", "relu", "erf"], (8, 5, 6, 7)
NET = jaxtp.MLP(4, ACTIVATIONS, 2.0, 0.3)
DATA = np.array([[-1.0], [0.2], [1.5]]), np.array([1.5, -1.0, 2.0]), np.array([[0.7], [-2.0]])


@pytest.mark.slow
def test_each_layers_control_has_mean_zero_and_half_of_its_shift_does_not(key):
    model = jaxtp.Model(NET, jaxtp.Fixed(1.0, 0.5))
    target = Target(build_problem(model, *DATA, WIDTHS, np.dtype(float), SamplerOptions()), WIDTHS)
    assert [len(shapes) for shapes in target.latent_shapes()[::2]] == [2, 1, 2, 1]

    def draw(key):
        latent_key, *keys = jax.random.split(key, 5)
        latent = target.sample_latent(latent_key)
        log_evidence, gradient = jax.value_and_grad(target.log_evidence)(latent)
        sites = [Site(*pair) for pair in zip(latent.hidden, gradient.hidden, strict=True)]
        _, layers = extend_latent(jnp.stack(keys), target.problem, target.stack, sites)
        fluctuations, shifts = [], []
        for name, run in zip(ACTIVATIONS, layers[1::2], strict=True):
            one = jax.tree.map(lambda leaf: leaf[0], run)
            expected = one.before.through(as_activation(name).kernel)
            fluctuations.append(one.after.matrix - expected.matrix)
            shifts.append(one.shift.matrix)
        return log_evidence, jnp.stack(fluctuations), jnp.stack(shifts)

    draw_all = jax.jit(lambda keys: jax.lax.map(draw, keys, batch_size=100))
    log_evidences, fluctuations, shifts = draw_all(jax.random.split(key, 400_000))
    weights = normalised(np.asarray(log_evidences))

    def misses(control):
        terms = np.asarray(control).T * weights
        return np.abs(terms.sum(axis=-1) / np.linalg.norm(terms, axis=-1)).max(axis=(0, 1))

    assert np.all(misses(fluctuations - shifts) < 4)
    assert np.all(misses(fluctuations - shifts / 2) > 8)  # As if Dᵀ were dropped.


def test_jumps_and_false_slopes_get_no_control():
    def straight_through(z):
        return z + jax.lax.stop_gradient(jnp.tanh(z) - z)

    assert is_continuous(as_activation(jax.nn.hard_tanh))
    for fn in (jnp.sign, straight_through, lambda z: z + (z > 1), lambda z: z > 0):
        assert not is_continuous(as_activation(fn))


@pytest.mark.slow
def test_auto_samples_an_activation_without_a_derivative(key):
    model = jaxtp.Model(jaxtp.MLP(1, lambda z: z > 0), jaxtp.Fixed(1.0, 0.5))
    draws = jaxtp.sample_posterior(key, model, *DATA, width=64, num_samples=400)
    assert draws.diagnostics.ok and draws.diagnostics.method == "importance"


@pytest.mark.slow
def test_chains_measure_a_wide_network_with_few_draws(key):
    gap = jaxtp.distance_to_limit(key, *problem("sine"), width=1024, method="hmc", num_samples=800)
    expected = EXPANSIONS["sine"]["marginal"] / 1024
    assert abs(gap.marginal.value - expected) < 4 * gap.marginal.se
    # Without the control variate, noise alone would be twice the distance.
    assert gap.marginal.se < 0.1 * expected
    assert not gap.unresolved.keys() & {"marginal", "joint_lower", "joint_upper"}


@pytest.mark.slow
def test_it_follows_runs_of_layers_of_unequal_widths(key):
    model, *data = problem("sine")
    deep = jaxtp.Model(jaxtp.MLP(4, "erf", 2.0, 0.5), model.prior)
    options = {"width": [96, 96, 64, 64], "marginals_only": True, "num_samples": 2000}
    found, expected = (
        jaxtp.distance_to_limit(key, deep, *data, method=method, **options).marginal
        for method in ("hmc", "importance")
    )
    assert abs(found.value - expected.value) < 4 * np.hypot(found.se, expected.se) < found.value / 2
