"""Hamiltonian Monte Carlo on the target's latent.

The integrator moves the standard normal prior exactly, as a rotation, between half kicks of the
evidence's gradient. So the wider the network, the fewer steps it needs.
"""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from jaxtp._runtime.types import Key, Scalar
from jaxtp.finite.records import Record
from jaxtp.finite.samplers.chains import Chains, Clock, Move
from jaxtp.finite.target import Latent, Target
from jaxtp.layers.stack import count_entries

if TYPE_CHECKING:
    from blackjax.adaptation.step_size import DualAveragingAdaptationState
    from blackjax.mcmc.hmc import HMCState
    from blackjax.mcmc.integrators import IntegratorState

_FIRST_STEP = 0.05
_MAX_STEP = math.pi / 4
_MAX_STEPS = 512
_ACCEPTANCE = 0.8


def _log_prior(latent: Latent) -> Scalar:
    return -0.5 * jnp.stack([jnp.sum(leaf**2) for leaf in jax.tree.leaves(latent)]).sum()


def _log_density(target: Target, latent: Latent) -> Scalar:
    return target.log_evidence(latent) + _log_prior(latent)


def _rotation_integrator(
    target: Target, log_density: object, kinetic_energy: object
) -> Callable[["IntegratorState", Scalar], "IntegratorState"]:
    """A BlackJAX integrator for unit mass. Its states hold the gradient of the evidence alone."""

    def step(state: "IntegratorState", size: Scalar) -> "IntegratorState":
        def kick(momentum: Latent, gradient: Latent) -> Latent:
            return jax.tree.map(lambda p, g: p + size / 2 * g, momentum, gradient)

        cos, sin = jnp.cos(size), jnp.sin(size)
        momentum = kick(state.momentum, state.logdensity_grad)
        position = jax.tree.map(lambda q, p: cos * q + sin * p, state.position, momentum)
        momentum = jax.tree.map(lambda q, p: cos * p - sin * q, state.position, momentum)
        log_evidence, gradient = target.log_evidence_and_gradient(position)
        value = log_evidence + _log_prior(position)
        return type(state)(position, kick(momentum, gradient), value, gradient)

    return step


class Chain(NamedTuple):
    """BlackJAX's state, and that of the step size's tuning."""

    state: "HMCState"
    tuning: "DualAveragingAdaptationState"


class Hmc(Chains[Chain]):
    """BlackJAX's HMC, with the rotation as its integrator."""

    name = "hmc"

    @staticmethod
    def start(key: Key, target: Target, num_warmup: int) -> Chain:
        from blackjax.adaptation.step_size import dual_averaging_adaptation
        from blackjax.mcmc.hmc import HMCState

        latent = target.sample_latent(key)
        log_evidence, gradient = target.log_evidence_and_gradient(latent)
        state = HMCState(latent, log_evidence + _log_prior(latent), gradient)
        start_tuning, _, _ = dual_averaging_adaptation(_ACCEPTANCE)
        tuning = start_tuning(_FIRST_STEP)
        return Chain(state, tuning._replace(log_step_size_avg=tuning.log_step_size))

    @staticmethod
    def move(key: Key, target: Target, chain: Chain, clock: Clock) -> Move[Chain]:
        from blackjax.adaptation.step_size import dual_averaging_adaptation
        from blackjax.mcmc.hmc import build_kernel

        warming = clock.iteration < clock.num_warmup
        log_size = jnp.where(warming, chain.tuning.log_step_size, chain.tuning.log_step_size_avg)
        size = jnp.minimum(jnp.exp(log_size), _MAX_STEP)
        # A quarter turn decorrelates the prior. Its length varies to avoid resonances, and is
        # common to the chains so that none waits. Early trajectories, far from the posterior and
        # with tiny steps, are cut short.
        turn = jax.random.uniform(clock.common_key, minval=0.6, maxval=1.4) * math.pi / 2
        most = jnp.where(warming, jnp.minimum(8 + 2 * clock.iteration, _MAX_STEPS), _MAX_STEPS)
        steps = jnp.minimum(jnp.ceil(turn / size), most)
        kernel = build_kernel(functools.partial(_rotation_integrator, target))
        state, info = kernel(
            key,
            chain.state,
            functools.partial(_log_density, target),
            step_size=jnp.minimum(size, turn / steps),
            inverse_mass_matrix=jnp.ones(count_entries(target.latent_shapes())),
            num_integration_steps=steps.astype(int),
        )
        _, tune, _ = dual_averaging_adaptation(_ACCEPTANCE)
        tuned = tune(chain.tuning, info.acceptance_rate)
        tuning = jax.tree.map(functools.partial(jnp.where, warming), tuned, chain.tuning)
        return Move(Chain(state, tuning), steps, info.is_divergent)

    @staticmethod
    def record(key: Key, target: Target, chain: Chain) -> Record:
        return target.record(key, chain.state.position)
