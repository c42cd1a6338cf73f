"""The paper's Algorithm 1: all the weights given σ², and then σ² given the weights.

NumPyro's NUTS moves the hidden weights with the readout integrated out, and the readout is drawn
exactly given them. Moving both at once would need steps as small as the noise. The steps of σ² are
for plain Gaussian noise. Under any other likelihood, NUTS moves the shared latents too.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Float

from jaxtp._core.options.sampling import WARMUP, SamplerOptions
from jaxtp._core.types import Array, Count, Key, Scalar, Targets
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.records import ReadoutDraw, Record
from jaxtp.finite.samplers.base import AnySampler, Forecast
from jaxtp.finite.samplers.centred import centred_step, has_centred_step
from jaxtp.finite.samplers.chains import Chains, Clock, Move
from jaxtp.finite.samplers.step_size import StepSize
from jaxtp.finite.samplers.trajectory import (
    DIVERGENCE,
    EXTRA_EVALUATIONS,
    Point,
    rotate,
    typical_steps,
)
from jaxtp.finite.target import Cost, Latent, Target
from jaxtp.model.conditioning.closed_form import ClosedForm
from jaxtp.model.priors.conjugate import known_at

Flat = Float[Array, " weights"]
_MOST_DEPTH = 9
_LARGEST_STEP = math.pi / 4
# A tree's draw lies about half its length away. Trees end once they pass this length, since by
# the U-turn the weights have only changed sign, which leaves the kernel as it was.
_TREE_LENGTH = 2.0
_SIGMA2_ROUNDS = 3


def update_sigma2(
    key: Key, observations: ClosedForm, readout: ReadoutDraw, g: Targets
) -> ReadoutDraw:
    """Two exact steps of σ², interleaved: each is good where the other is slow.

    The first holds the whitened weights, and so their readout `g`, fixed. It mixes as fast at
    every width. The second holds σ × readout, and so f, fixed, which helps at low noise.
    """
    prior, y, noise = observations.prior, observations.y, observations.noise
    whitened_key, centred_key = jax.random.split(key)
    first = prior.move_log_given_readout(whitened_key, readout.log_sigma2, y, g, noise)

    sigma = jnp.exp(first / 2)
    centred = sigma * jnp.vstack(readout.weights)
    quadratic = jnp.sum(centred**2) + jnp.sum((y - sigma * g) ** 2) / noise
    second = prior.updated(centred.size + y.size, quadratic).sample_log(centred_key)
    change = jnp.exp((first - second) / 2)
    return ReadoutDraw(tuple(part * change for part in readout.weights), second)


def _move_readout(key: Key, target: Target, latent: Latent, readout: ReadoutDraw) -> ReadoutDraw:
    """A few rounds of the readout given σ², and σ² given it. They are cheap beside a tree."""
    observations, layer = (
        ClosedForm(target.problem.model.prior, target.problem.y),
        target.stack.readout,
    )
    features = target.stack.features(latent.hidden, target.training_inputs())

    def one_round(number: Count, readout: ReadoutDraw) -> ReadoutDraw:
        weights_key, sigma2_key = jax.random.split(jax.random.fold_in(key, number))
        scaled = observations.y * jnp.exp(-readout.log_sigma2 / 2)
        weights = layer.weights_given(weights_key, features, scaled, observations.noise)
        g = layer.apply(weights, features)
        return update_sigma2(sigma2_key, observations, readout._replace(weights=weights), g)

    return jax.lax.fori_loop(0, _SIGMA2_ROUNDS, one_round, readout)


class _Phase(NamedTuple):
    """What NumPyro's trees are built of. `gradient` is that of the log likelihood alone."""

    position: Flat
    momentum: Flat
    potential: Scalar
    gradient: Flat


class _Tree(NamedTuple):
    latent: Latent
    acceptance: Scalar
    steps: Count
    diverged: Array


def _nuts(key: Key, target: Target, latent: Latent, size: Scalar, depth: Count) -> _Tree:
    """One iteration on the hidden weights. Between kicks the prior moves exactly, as in `hmc`."""
    # The whole package first, for threads. After ArviZ's lazy load, `hmc_util` may be no attribute.
    import numpyro  # noqa: F401
    from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy

    start, unravel = ravel_pytree(latent)

    def phase_at(position: Flat, momentum: Flat) -> _Phase:
        value, gradient = jax.value_and_grad(lambda z: target.log_evidence(unravel(z)))(position)
        return _Phase(position, momentum, jnp.sum(position**2) / 2 - value, gradient)

    def step(size: Scalar, _: Flat, state: tuple[Flat, Flat, Scalar, Flat]) -> _Phase:
        old = _Phase(*state)
        new = phase_at(*rotate(old.position, old.momentum + size / 2 * old.gradient, size))
        return new._replace(momentum=new.momentum + size / 2 * new.gradient)

    momentum_key, tree_key = jax.random.split(key)
    first = phase_at(start, jax.random.normal(momentum_key, start.shape, start.dtype))
    unit_mass = jnp.ones_like(start)
    depths = depth, _MOST_DEPTH
    tree = build_tree(
        step, euclidean_kinetic_energy, first, unit_mass, size, tree_key, DIVERGENCE, depths
    )
    acceptance = tree.sum_accept_probs / tree.num_proposals
    return _Tree(unravel(tree.z_proposal), acceptance, tree.num_proposals, tree.diverging)


class GibbsChain(NamedTuple):
    """The latent in weight space, any readout with ln σ², and the size of the steps."""

    latent: Latent
    readout: ReadoutDraw | None
    step_size: StepSize


class Gibbs(Chains[GibbsChain]):
    """It moves the weights themselves, and never works in Gram space."""

    name = "gibbs"
    default_warmup = WARMUP

    @classmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        work = target.hidden_work().weight_gradient + target.conditioning_work()
        # NUTS holds two vectors for each level of its tree, and several states.
        numbers = 50 * target.count_weights()
        one_chain = numbers * target.problem.x.itemsize + target.gradient_cost().bytes
        return Cost(work, options.chain_count * one_chain)

    @classmethod
    def iteration_work(cls, job: Job, survey: Survey) -> float:
        return 3 * typical_steps(survey) * cls.cost(job.target, job.options).work

    @classmethod
    def prepare(cls, key: Key, job: Job, forecast: Forecast) -> AnySampler:
        observations = job.target.problem.observations()
        is_plain = type(observations) is ClosedForm and observations.is_plain
        return (cls if is_plain else TreesAlone)(key, job.target, cls._with_chains_counted(job))

    @staticmethod
    def start(key: Key, target: Target, num_warmup: int) -> GibbsChain:
        weights_key, sigma2_key = jax.random.split(key)
        problem = target.problem
        weights = problem.network(target.widths).sample(weights_key, problem.x.dtype)
        readout = ReadoutDraw(weights.readout, problem.model.prior.sample_log(sigma2_key))
        return GibbsChain(Latent(weights.hidden, ()), readout, StepSize.first())

    @staticmethod
    def move(key: Key, target: Target, chain: GibbsChain, clock: Clock) -> Move[GibbsChain]:
        assert chain.readout is not None
        nuts_key, readout_key = jax.random.split(key)
        known = known_at(target.problem.model.prior, jnp.exp(chain.readout.log_sigma2))
        given = target.with_problem(target.problem.with_prior(known))
        moved = TreesAlone.move(nuts_key, given, chain, clock)
        readout = _move_readout(readout_key, target, moved.chain.latent, chain.readout)
        return moved._replace(chain=moved.chain._replace(readout=readout))

    @staticmethod
    def record(key: Key, target: Target, chain: GibbsChain) -> Record:
        return target.record(key, chain.latent, chain.readout)


class TreesAlone(Gibbs):
    """The same where σ² has no exact step. It is integrated out, or is a shared latent."""

    @staticmethod
    def start(key: Key, target: Target, num_warmup: int) -> GibbsChain:
        latent = target.sample_latent(key)._replace(hidden=target.sample_hidden_weights(key))
        return GibbsChain(latent, None, StepSize.first())

    @staticmethod
    def move(key: Key, target: Target, chain: GibbsChain, clock: Clock) -> Move[GibbsChain]:
        size = jnp.minimum(chain.step_size.at(clock), _LARGEST_STEP)
        # Early trees, far from the posterior and with tiny steps, are cut short.
        most = jnp.where(clock.is_warming, 3 + clock.iteration // 5, _MOST_DEPTH)
        depth = jnp.ceil(jnp.log2(_TREE_LENGTH / size + 1)).clip(1, most.clip(max=_MOST_DEPTH))
        tree = _nuts(key, target.for_steps_of(size), chain.latent, size, depth.astype(int))
        latent = tree.latent
        if has_centred_step(target):
            latent = centred_step(key, target, Point(latent, target.log_evidence(latent))).latent
        after = GibbsChain(
            latent, chain.readout, chain.step_size.tuned(clock, tree.acceptance, target)
        )
        return Move(after, tree.steps + EXTRA_EVALUATIONS, tree.diverged)
