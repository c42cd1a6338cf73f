"""The trajectories of `hmc`: they can be undone, and they keep the energy with long steps."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.finite.problem import build_problem
from jaxtp.finite.samplers import trajectory
from jaxtp.finite.samplers.trajectory import Dynamics, Turn, squared_norm
from jaxtp.finite.target import Target
from jaxtp.nn.activations import as_activation, is_kinked


class Stiff(Target):
    """The posterior is fifteen times as narrow as the prior, in every direction."""

    def log_evidence(self, latent):
        return -(15**2 - 1) * squared_norm(latent) / 2


def target_of(activation, kind=Target):
    x = np.random.default_rng(0).normal(size=(40, 30))
    model = jaxtp.Model(jaxtp.MLP(1, activation, 2.0, 0.1), jaxtp.Fixed(1.0, 0.5))
    problem = build_problem(model, x, np.sign(x[:, 0]), x[:1], 64, float, SamplerOptions())
    return kind(problem.training(), (64,))


def energy_error(key, target, turn, scale=1.0):
    """Its root mean square over trajectories, whose lengths vary a little."""

    def energy(position, momentum):
        return (squared_norm(position) + squared_norm(momentum)) / 2 - target.log_evidence(position)

    def error(key):
        position, momentum = (target.sample_latent(each) for each in jax.random.split(key))
        start = jax.tree.map(lambda leaf: scale * leaf, position), momentum
        own = turn._replace(steps=turn.steps + jax.random.randint(key, (), 0, 8))
        return energy(*Dynamics(target, rough=False).integrate(*start, own)) - energy(*start)

    errors = jax.jit(lambda keys: jax.lax.map(error, keys))(jax.random.split(key, 64))
    return np.sqrt(np.mean(errors**2))


def test_a_tapered_trajectory_over_kinks_leads_back(key):
    target = target_of("relu")

    @jax.jit
    def there_and_back(key):
        integrate, turn = Dynamics(target, rough=False).integrate, Turn(0.05, 33)
        start, momentum = (target.sample_latent(each) for each in jax.random.split(key))
        end, momentum = integrate(start, momentum, turn)
        back, _ = integrate(end, jax.tree.map(jnp.negative, momentum), turn)
        return [squared_norm(jax.tree.map(jnp.subtract, each, start)) for each in (end, back)]

    moved, missed = there_and_back(key)
    assert moved > 1000 and missed < 1e-15


def test_smoothing_the_kinks_keeps_the_energy_better(key, monkeypatch):
    target, turn = target_of("relu"), Turn(0.05, 32)
    smoothed = energy_error(key, target, turn)
    monkeypatch.setattr(Target, "for_steps_of", lambda self, size: self)
    assert smoothed < energy_error(key, target, turn) / 3


def test_tapering_keeps_the_energy_better(key, monkeypatch):
    target, turn = target_of("erf", Stiff), Turn(0.07, 34)
    tapered = energy_error(key, target, turn, scale=1 / 15)
    monkeypatch.setattr(trajectory, "_MOST_TAPERED", 0)
    assert tapered < energy_error(key, target, turn, scale=1 / 15) / 3


@pytest.mark.parametrize(
    ("activation", "expected"),
    [("abs", True), ("elu", False), (jax.nn.relu6, True), (jax.nn.mish, False), (jnp.sign, False)],
)
def test_which_activations_are_kinked(activation, expected):
    assert is_kinked(as_activation(activation)) == expected
