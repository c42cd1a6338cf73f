"""The control variate and the 1/n term of networks with residual blocks and layer norm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._numerics.statistics import normalised
from jaxtp.finite.problem import build_problem
from jaxtp.finite.target import Target
from jaxtp.finite.tied_control import tied_change
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, LayerNorm, Residual
from jaxtp.nn.layers.base import Site
from jaxtp.nn.network import first_tied_layers
from tests.nn.networks import READOUT, SEQUENCES, VECTORS, Y, prior_draws, small
from tests.sampled import agreement

BOTH = jaxtp.Sequential(Dense(2, 0.2), Residual(LayerNorm(), "relu", Dense(2, 0.1)), "erf", READOUT)
PROBLEM = jaxtp.Model(BOTH, small("residual")[0].prior), VECTORS[:3], Y, VECTORS[3:]


def test_which_layers_are_added_together():
    dense = Dense(1, 0)
    nested = Residual("relu", dense, Residual("relu", dense), "relu", dense)
    net = jaxtp.Sequential(dense, nested, "relu", dense, Residual(dense), READOUT)
    assert first_tied_layers(net) == (0, 1, 1, 0, 4, 4)
    assert first_tied_layers(jaxtp.MLP(3)) == (0, 1, 2)


@pytest.mark.slow
def test_the_control_has_mean_zero_under_the_prior_and_with_its_shift_under_the_posterior(key):
    target = Target(build_problem(*PROBLEM, 6, np.dtype(float), SamplerOptions()), (6, 6))

    def draw(key):
        latent_key, key = jax.random.split(key)
        latent = target.sample_latent(latent_key)
        log_evidence, gradient = jax.value_and_grad(target.log_evidence)(latent)
        plain = [Site(own, None) for own in latent.hidden]
        pulled = [Site(*pair) for pair in zip(latent.hidden, gradient.hidden, strict=True)]
        changes = (tied_change(key, target.problem, target.stack, each) for each in (plain, pulled))
        return log_evidence, *(change.matrix for change in changes)

    draw_all = jax.jit(lambda keys: jax.lax.map(draw, keys, batch_size=100))
    log_evidences, plain, shifted = draw_all(jax.random.split(key, 100_000))
    weights = normalised(np.asarray(log_evidences))

    def miss(control, weights):
        terms = np.asarray(control).T * weights
        return np.abs(terms.sum(axis=-1) / np.linalg.norm(terms, axis=-1)).max()

    assert miss(plain, 1) < 4 and miss(shifted, weights) < 4
    assert miss((plain + shifted) / 2, weights) > 8


@pytest.mark.slow
def test_the_term_matches_a_wide_network_and_keeps_its_ties(key, tmp_path):
    jaxtp.save(tmp_path / "term", jaxtp.expand(key, *PROBLEM, rtol=0.04))
    expansion, width = jaxtp.load(tmp_path / "term"), 1024
    term, gap = expansion.at(width), jaxtp.distance_to_limit(key, *PROBLEM, width=width)
    assert gap.resolved and expansion.kernel_shift is None
    for figure in ("marginal", "joint_upper"):
        miss, signal = agreement(getattr(term, figure), getattr(gap, figure))
        assert miss < 4 and signal > 10, figure
    for figure in ("mean_shift", "std_shift"):
        both = ((getattr(each, figure), getattr(each, f"{figure}_se")) for each in (term, gap))
        assert agreement(*both).miss < 4, figure
    with pytest.raises(jaxtp.JaxtpError, match="adds hidden layer 2 to layer 1"):
        expansion.at([512, 1024])


@pytest.mark.slow
def test_the_term_of_a_convolutional_prior_matches_brute_force(key):
    """The change in the variance is that in the kernel's mean, which a square makes large."""
    square = jaxtp.Activation(
        jnp.square, kernel=lambda one, two, cov: one * two + 2 * cov**2, name="square"
    )
    block = Residual(LayerNorm(), "relu", Conv(2, 3, 0), "relu", Conv(2, 4, 0))
    net = jaxtp.Sequential(Conv(2, 1, 0.1), block, AvgPool(2), square, Flatten(), Dense(1, 0))
    x, width, random = SEQUENCES[:2], 32, np.random.default_rng(0)
    term = jaxtp.expand(key, jaxtp.Model(net, jaxtp.Fixed(1.0, 0.1)), None, None, x, rtol=0.04)
    squares = np.concatenate(
        [np.mean(prior_draws(net, x, width, 5000, random, 32) ** 2, axis=2) for _ in range(20)]
    )
    std = np.sqrt(squares.mean(axis=0))
    errors = squares.std(axis=0) / (2 * std * len(squares) ** 0.5)
    sampled = width * (std - np.sqrt(jaxtp.kernel_diag(net, x))), width * errors
    miss, signal = agreement((term.std_shift, term.std_shift_se), sampled)
    assert miss < 4 < signal
