import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, special, stats

import jaxtp
from jaxtp._numerics.half_normal import sample_modified_half_normal
from jaxtp.finite.records import ReadoutDraw
from jaxtp.finite.samplers.gibbs import update_sigma2
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.nn.layers.dense import Dense
from tests.references import problem

draw = jax.jit(jax.vmap(sample_modified_half_normal, (0, None, None, None)))


@pytest.mark.parametrize("power", [0.05, 13.0])
@pytest.mark.parametrize("c", [-3000.0, -5.0, 0.0, 5.0, 3000.0])
def test_modified_half_normal_against_quadrature(key, power, c):
    u = np.asarray(draw(jax.random.split(key, 40_000), power, 2.0, c))

    def cdf(power, b):
        grid = np.linspace(max(u.min() - 5 * u.std(), 1e-12), u.max() + 5 * u.std(), 200_001)
        log_density = power * np.log(grid) - b * grid**2 + c * grid
        total = integrate.cumulative_trapezoid(
            np.exp(log_density - log_density.max()), grid, initial=0
        )
        return lambda values: np.interp(values, grid, total / total[-1])

    assert stats.kstest(u, cdf(power, 2.0)).pvalue > 1e-3
    assert stats.kstest(u, cdf(power + 0.5, 2.001)).pvalue < 1e-3


def printed_equation_53(key, model, layers, x, y):
    """The readout's prior terms and the c′ term at once, as the paper prints it."""
    (readout, sigma), prior = layers, model.prior
    a = prior.a + (readout.size + y.size) / 2
    b = prior.b + (jnp.sum((sigma * readout) ** 2) + jnp.sum(y**2) / prior.noise_ratio) / 2
    c = jnp.sum(y * (x @ readout)) / prior.noise_ratio
    return -2 * jnp.log(sample_modified_half_normal(key, 2 * a - 1, b, c))


@pytest.mark.slow
@pytest.mark.parametrize("step", ["corrected", "printed"])
def test_equation_53_as_printed_fails_where_the_corrected_step_passes(key, step):
    # With the hidden layers fixed, the posterior of σ² is a known Inverse-Gamma law.
    model, x, y, _ = problem("sine")
    x, y = x[:, None], y[:, None]
    weights = jaxtp.sample_weights(key, model, width=8, in_size=1)
    features = special.erf(jaxtp.apply(model.net, weights, x, layer=2))
    inputs = np.hstack([features / 8**0.5, np.ones((8, 1))])
    quadratic = (y.T @ np.linalg.solve(inputs @ inputs.T + 0.1 * np.eye(8), y)).item()
    exact = stats.invgamma(3 + 4, scale=2 + quadratic / 2)

    def sweep(log_sigma2, key):
        first, second = jax.random.split(key)
        sigma = jnp.exp(log_sigma2 / 2)
        w, b = Dense(1.0, 1.0).weights_given(first, features, y / sigma, jnp.array(0.1))
        readout = jnp.vstack([w, b])
        if step == "printed":
            return printed_equation_53(second, model, (readout, sigma), inputs, y), None
        observations = ClosedForm(model.prior, y)
        moved = update_sigma2(
            second, observations, ReadoutDraw((w, b), log_sigma2), inputs @ readout
        )
        return moved.log_sigma2, None

    chains = jax.jit(jax.vmap(lambda keys: jax.lax.scan(sweep, 0.0, keys)[0]))
    sigma2 = np.exp(chains(jax.random.split(key, (20_000, 30))))
    p_value = stats.kstest(sigma2, exact.cdf).pvalue
    assert p_value > 1e-3 if step == "corrected" else p_value < 1e-9
