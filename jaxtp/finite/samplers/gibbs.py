"""The paper's Algorithm 1: NUTS on all the weights given σ², and exact draws of σ² given them."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from jaxtp._options.sampling import SamplerOptions
from jaxtp._runtime.types import Key, Scalar, Targets
from jaxtp.finite.records import Readout, Record, record_weights
from jaxtp.finite.samplers.chains import Chains, Clock, Move
from jaxtp.finite.target import Cost, Target
from jaxtp.layers.layer import Size
from jaxtp.model.scale_prior import ScalePrior
from jaxtp.model.stacked import StackedWeights, log_likelihood, log_standard_normal

if TYPE_CHECKING:
    from numpyro.infer.hmc import HMCState


def update_sigma2(key: Key, prior: ScalePrior, readout: Readout, g: Targets, y: Targets) -> Readout:
    """Two exact steps of σ², interleaved: each is good where the other is slow.

    The first holds the whitened weights, and so their readout `g`, fixed. It mixes as fast at
    every width. The second holds σ × readout, and so f, fixed, which helps at low noise.
    """
    whitened_key, centred_key = jax.random.split(key)
    first = prior.move_log_given_readout(whitened_key, readout.log_sigma2, y, g)

    sigma = jnp.exp(first / 2)
    centred = sigma * jnp.vstack(readout.weights)
    quadratic = jnp.sum(centred**2) + jnp.sum((y - sigma * g) ** 2) / prior.noise_ratio
    second = prior.updated(centred.size + y.size, quadratic).sample_log(centred_key)
    change = jnp.exp((first - second) / 2)
    return Readout(tuple(part * change for part in readout.weights), second)


def _start_nuts(
    key: Key, target: Target, weights: StackedWeights, log_sigma2: Scalar, num_warmup: int
) -> tuple["HMCState", Callable[["HMCState"], "HMCState"]]:
    """NumPyro's state at these weights, and its kernel for this σ²."""
    from numpyro.infer.hmc import hmc

    problem = target.problem

    def potential(weights: StackedWeights) -> Scalar:
        g = problem.network(target.widths).forward(weights, problem.x)
        likelihood = log_likelihood(problem.model, g, log_sigma2, problem.y)
        return -log_standard_normal(weights) - likelihood

    init, sample = hmc(potential, algo="NUTS")
    return init(weights, num_warmup, step_size=0.1, rng_key=key), sample


def _keyed(nuts: "HMCState", key: Key | None) -> "HMCState":
    """NumPyro's state with these keys. Its tuning uses its own only to split it."""
    return nuts._replace(rng_key=key, adapt_state=nuts.adapt_state._replace(rng_key=key))


class Chain(NamedTuple):
    """NumPyro's state, without its keys, and ln σ²."""

    nuts: "HMCState"
    log_sigma2: Scalar


class Gibbs(Chains[Chain]):
    """It moves all the weights, and so has no use for the target's latent."""

    name = "gibbs"
    default_warmup = 500

    @classmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        problem, points = target.problem, target.problem.points
        readout = target.stack.readout.work(Size(target.widths[-1], problem.y.shape[1]), points)
        work = target.hidden_work().weight_gradient + readout.weight_gradient + 1e4
        # NUTS holds two vectors for each level of its tree, and several states.
        numbers = 50 * problem.network(target.widths).count_weights()
        numbers += points.total * (3 * sum(target.widths) + 8 * points.anchors)
        return Cost(work, options.num_chains * numbers * problem.x.itemsize)

    @staticmethod
    def start(key: Key, target: Target, num_warmup: int) -> Chain:
        weights_key, sigma2_key, nuts_key = jax.random.split(key, 3)
        problem = target.problem
        weights = problem.network(target.widths).sample(weights_key, problem.x.dtype)
        log_sigma2 = problem.model.prior.sample_log(sigma2_key)
        nuts, _ = _start_nuts(nuts_key, target, weights, log_sigma2, num_warmup)
        return Chain(_keyed(nuts, None), log_sigma2)

    @staticmethod
    def move(key: Key, target: Target, chain: Chain, clock: Clock) -> Move[Chain]:
        sigma2_key, nuts_key = jax.random.split(key)
        problem = target.problem
        weights: StackedWeights = chain.nuts.z
        g = problem.network(target.widths).forward(weights, problem.x)
        readout = Readout(weights.readout, chain.log_sigma2)
        readout = update_sigma2(sigma2_key, problem.model.prior, readout, g, problem.y)
        weights = weights._replace(readout=readout.weights)

        # σ² has changed, so the potential and its gradient are new; the tuning carries on.
        fresh, sample = _start_nuts(nuts_key, target, weights, readout.log_sigma2, clock.num_warmup)
        nuts = fresh._replace(i=chain.nuts.i, adapt_state=chain.nuts.adapt_state)
        nuts = sample(_keyed(nuts, fresh.rng_key))
        return Move(Chain(_keyed(nuts, None), readout.log_sigma2), nuts.num_steps, nuts.diverging)

    @staticmethod
    def record(key: Key, target: Target, chain: Chain) -> Record:
        weights: StackedWeights = chain.nuts.z
        readout = Readout(weights.readout, chain.log_sigma2)
        return record_weights(key, target.problem, target.widths, weights.hidden, readout)
