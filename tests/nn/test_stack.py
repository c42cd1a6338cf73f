"""The fold: long runs of like layers give what single layers do, in a program of one size."""

import jax
import numpy as np
import pytest
from scipy import special

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.distance.observables import Tangents
from jaxtp.finite.problem import build_problem
from jaxtp.finite.samplers import chains
from jaxtp.finite.samplers.gibbs import Gibbs
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.target import Target
from jaxtp.nn import stack
from tests.proposals import proposal_with_control
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")
ACTIVATIONS = ["erf"] * 5 + ["relu"] * 4
WEIGHT_VAR, BIAS_VAR = np.linspace(1.5, 3, 9), np.linspace(0.6, 0.1, 9)
DEEP = jaxtp.Model(jaxtp.MLP(9, ACTIVATIONS, WEIGHT_VAR, BIAS_VAR), MODEL.prior)
WIDTHS = (20, 20, 20, 20, 20, 6, 6, 6, 6)


def target_of(model, widths, keep_weights=False):
    checked = build_problem(model, X, Y, X_TEST, widths, float, SamplerOptions(), keep_weights)
    return Target(checked, checked.width_tuple)


def proposal(key, target):
    observed = target.problem.observing([Tangents()])
    return proposal_with_control(key, observed)


def chain_step(method):
    def step(key, target):
        chain = method.start(key, target, 10)
        moved = method.move(key, target, chain, chains.Clock(0, 10, key)).chain
        return method.record(key, target, moved)

    return step


def latent(key, target):
    drawn = target.sample_latent(key)
    return jax.value_and_grad(target.log_evidence)(drawn), target.record(key, drawn)


def monte_carlo(key, target):
    return jaxtp.kernel(target.problem.model.net, X, method="monte_carlo", key=key, num_samples=512)


def test_the_forward_pass_of_long_runs_by_hand(key):
    weights = jaxtp.sample_weights(key, DEEP, width=WIDTHS, in_size=1)
    assert [b.shape for _, b in weights.layers] == [(width,) for width in (*WIDTHS, 1)]
    h = X[:, None]
    for index, (w, b) in enumerate(weights.layers[:-1]):
        z = (WEIGHT_VAR[index] / len(w)) ** 0.5 * h @ np.asarray(w) + BIAS_VAR[index] ** 0.5 * b
        h = special.erf(z) if index < 5 else np.maximum(z, 0)
    np.testing.assert_allclose(jaxtp.apply(DEEP.net, weights, X, layer=9), z, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("fn", [proposal, latent, monte_carlo])
def test_a_scan_gives_what_layers_in_turn_do(key, fn, monkeypatch):
    scanned = jax.jit(fn)(key, target_of(DEEP, WIDTHS))
    monkeypatch.setattr(stack, "_UNROLLED", 100)
    jax.clear_caches()
    in_turn = jax.jit(fn)(key, target_of(DEEP, WIDTHS))
    for first, second in zip(*map(jax.tree.leaves, (scanned, in_turn)), strict=True):
        np.testing.assert_allclose(first, second, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    ("fn", "keep_weights"),
    [
        (proposal, False),
        (monte_carlo, False),
        (chain_step(Hmc), False),
        (latent, True),
        (chain_step(Gibbs), True),
    ],
    ids=["importance", "monte_carlo", "hmc", "kept_weights", "gibbs"],
)
def test_the_program_does_not_grow_with_the_depth(key, fn, keep_weights):
    def size(depth):
        target = target_of(jaxtp.Model(jaxtp.MLP(depth), MODEL.prior), 16, keep_weights)
        return jax.jit(fn).lower(key, target).as_text().count("\n")

    assert size(50) == size(200)


def test_a_random_kernel_can_be_differentiated_through_a_long_run(key):
    def total(weight_var):
        return jaxtp.sample_kernel(key, jaxtp.MLP(5, "erf", weight_var), X[:3], width=70).sum()

    both = jax.jit(jax.value_and_grad(total))
    assert both(2.0)[1] == pytest.approx(float(both(2.001)[0] - both(1.999)[0]) / 0.002, rel=1e-4)
