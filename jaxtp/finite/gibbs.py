"""The paper's Algorithm 1: NUTS on all the weights given σ², and exact draws of σ² given them."""

import functools
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp

from jaxtp._runtime.precision import Array
from jaxtp._runtime.random import streams
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import Record, record_weights
from jaxtp.model.model import Model
from jaxtp.model.weights import (
    Layer,
    Weights,
    count_weights,
    forward,
    log_likelihood,
    log_weight_prior,
    sample_weights,
)


def update_sigma2(
    key: Array, model: Model, layers: tuple[Layer, ...], x: Array, y: Array
) -> Weights:
    """Two exact draws of σ², interleaved: each is good where the other is slow.

    The first holds the whitened weights fixed, and mixes as fast at every width. The second
    holds σ × readout, and so f, fixed, which helps at low noise.
    """
    whitened_key, centred_key = streams(key, 2)
    prior, g = model.prior, forward(model.net, layers, x)
    first = prior.sample_log_given_readout(whitened_key, y, g)

    sigma, readout = jnp.exp(first / 2), jnp.vstack(layers[-1])
    quadratic = jnp.sum((sigma * readout) ** 2) + jnp.sum((y - sigma * g) ** 2) / prior.noise_ratio
    second = prior.updated(readout.size + y.size, quadratic).sample_log(centred_key)
    w, b = (part * jnp.exp((first - second) / 2) for part in layers[-1])
    return Weights((*layers[:-1], (w, b)), second)


def _potential(problem: Problem, log_sigma2: Array, layers: tuple[Layer, ...]) -> Array:
    weights = Weights(layers, log_sigma2)
    return -log_weight_prior(layers) - log_likelihood(problem.model, weights, problem.x, problem.y)


class Chain(NamedTuple):
    """NumPyro's state, without its keys, and ln σ²."""

    nuts: Any
    log_sigma2: Array


def _keyed(nuts: Any, key: Array) -> Any:
    """NumPyro's state with these keys. Its tuning uses its own only to split it."""
    return nuts._replace(rng_key=key, adapt_state=nuts.adapt_state._replace(rng_key=key))


class Gibbs(eqx.Module):
    """The `Transition`."""

    widths: tuple[int, ...] = eqx.field(static=True)
    num_warmup: int = eqx.field(static=True, default=500)
    name = "gibbs"

    def _size(self, problem: Problem) -> int:
        return count_weights(problem.x.shape[1], self.widths, problem.y.shape[1])

    def gradient_work(self, problem: Problem) -> float:
        train = len(problem.x)
        return self._size(problem) * (30 + 0.2 * train) + 15 * train * sum(self.widths) + 1e4

    def chain_bytes(self, problem: Problem) -> float:
        # NUTS holds two vectors for each level of its tree, and several states.
        points = len(problem.x) + len(problem.x_test)
        numbers = 50 * self._size(problem) + points * (3 * sum(self.widths) + 8 * problem.anchors)
        return numbers * problem.x.itemsize

    def _start(self, key: Array, problem: Problem, weights: Weights) -> tuple[Any, Any]:
        """NumPyro's state at these weights, and its kernel for their σ²."""
        from numpyro.infer.hmc import hmc

        init, sample = hmc(functools.partial(_potential, problem, weights.log_sigma2), algo="NUTS")
        return init(weights.layers, self.num_warmup, step_size=0.1, rng_key=key), sample

    def init(self, key: Array, problem: Problem) -> Chain:
        weights_key, nuts_key = streams(key, 2)
        sizes = {"in_size": problem.x.shape[1], "out_size": problem.y.shape[1]}
        weights = sample_weights(weights_key, problem.model, width=self.widths, **sizes)
        return Chain(_keyed(self._start(nuts_key, problem, weights)[0], None), weights.log_sigma2)

    def step(
        self, key: Array, common_key: Array, problem: Problem, chain: Chain, iteration: Array
    ) -> tuple[Chain, Array, Array]:
        sigma2_key, nuts_key = streams(key, 2)
        weights = update_sigma2(sigma2_key, problem.model, chain.nuts.z, problem.x, problem.y)
        # σ² has changed, so the potential and its gradient are new; the tuning carries on.
        fresh, sample = self._start(nuts_key, problem, weights)
        nuts = fresh._replace(i=chain.nuts.i, adapt_state=chain.nuts.adapt_state)
        nuts = sample(_keyed(nuts, fresh.rng_key))
        return Chain(_keyed(nuts, None), weights.log_sigma2), nuts.num_steps, nuts.diverging

    def record(self, key: Array, problem: Problem, chain: Chain) -> Record:
        weights = Weights(chain.nuts.z, chain.log_sigma2)
        return record_weights(key, problem, weights.layers[:-1], weights)
