"""Hamiltonian Monte Carlo on the hidden layers, with the readout and σ² integrated out.

Each layer is a standard normal matrix: its whitened weights, or its Gram-space noise where
that is cheaper. The integrator moves this prior exactly, as a rotation, between half kicks of
the evidence's gradient. So the wider the network, the fewer steps it needs.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp

from jaxtp._runtime.precision import Array, dot
from jaxtp._runtime.random import streams
from jaxtp.finite.gram_space import cholesky_root, covariance, gram_of, jitter
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import CHUNK_POINTS, Record, record_kernel, record_weights, weights_given
from jaxtp.model.network import Affine, affines
from jaxtp.model.weights import count_weights, design, pre_activations, split_bias
from jaxtp.process.gram import condition_on_gram, whiten
from jaxtp.process.roots import symmetric_root

_MAX_STEP, _MAX_STEPS, _ACCEPTANCE = math.pi / 4, 512, 0.8


def _in_gram_space(fan_in: int, train: int) -> bool:
    # Until the weights are twice as many, they cost less than Gram space's eigendecomposition.
    return 2 * train <= fan_in


def _neurons(affine: Affine, features: Array, matrix: Array) -> Array:
    """One layer's pre-activations at the training points."""
    train = len(features)
    if not _in_gram_space(features.shape[1], train):
        return pre_activations(affine, split_bias(matrix), features)
    sigma = covariance(affine, gram_of(features, train))
    return dot(symmetric_root(sigma.matrix + jnp.diag(jitter(sigma.diagonal, train))), matrix)


def _log_density(problem: Problem, position: list[Array]) -> Array:
    net = problem.model.net
    features, priors = problem.x * net.input_scale, affines(net)
    for activation, affine, matrix in zip(net.activation, priors, position, strict=False):
        features = activation(_neurons(affine, features, matrix))
    kernel = priors[-1].covariance(gram_of(features, len(features)).matrix)
    log_evidence = condition_on_gram(problem.model.prior, kernel, problem.y).log_evidence
    return log_evidence - 0.5 * sum(jnp.sum(matrix**2) for matrix in position)


def _rotation_integrator(log_density: Callable[..., Array], kinetic_energy: Any) -> Any:
    """A BlackJAX integrator for unit mass and a standard normal prior."""

    def step(state: Any, size: Array) -> Any:
        def kick(momentum: Any, position: Any, gradient: Any) -> Any:
            # gradient + position is the gradient of the evidence alone.
            return jax.tree.map(
                lambda p, q, g: p + size / 2 * (g + q), momentum, position, gradient
            )

        cos, sin = jnp.cos(size), jnp.sin(size)
        momentum = kick(state.momentum, state.position, state.logdensity_grad)
        position = jax.tree.map(lambda q, p: cos * q + sin * p, state.position, momentum)
        momentum = jax.tree.map(lambda q, p: cos * p - sin * q, state.position, momentum)
        value, gradient = jax.value_and_grad(log_density)(position)
        return type(state)(position, kick(momentum, position, gradient), value, gradient)

    return step


def _dual_averaging() -> Any:
    from blackjax.adaptation.step_size import dual_averaging_adaptation

    return dual_averaging_adaptation(_ACCEPTANCE)


class Chain(NamedTuple):
    """BlackJAX's state, and that of the step size's tuning."""

    state: Any
    tuning: Any


class Hmc(eqx.Module):
    """The `Transition`."""

    widths: tuple[int, ...] = eqx.field(static=True)
    num_warmup: int = 200
    name = "hmc"

    def _shapes(self, problem: Problem) -> list[tuple[int, int]]:
        train, features = problem.x.shape
        fan_ins = features, *self.widths[:-1]
        rows = [train if _in_gram_space(n, train) else n + 1 for n in fan_ins]
        return list(zip(rows, self.widths, strict=True))

    def gradient_work(self, problem: Problem) -> float:
        train, shapes = len(problem.x), self._shapes(problem)
        layers = sum(train * width * (18 + 0.2 * rows) for rows, width in shapes)
        count = sum(_in_gram_space(n, train) for n in (problem.x.shape[1], *self.widths[:-1]))
        roots = count * train**2 * (90 + 0.6 * train)
        return layers + roots + train**2 * (0.2 * self.widths[-1] + 0.08 * train + 15) + 8e3

    def chain_bytes(self, problem: Problem) -> float:
        tests = len(problem.x_test) if problem.joint else min(len(problem.x_test), CHUNK_POINTS)
        numbers = (18 * len(problem.x) + 3 * tests) * sum(self.widths)
        numbers += 8 * (len(problem.x) + tests) * problem.anchors
        kept = count_weights(problem.x.shape[1], problem.kept_widths or (), 1)
        return (numbers + 3 * kept) * problem.x.itemsize

    def init(self, key: Array, problem: Problem) -> Chain:
        import blackjax

        shapes = self._shapes(problem)
        keys = streams(key, len(shapes))
        position = [jax.random.normal(k, shape) for k, shape in zip(keys, shapes, strict=True)]
        state = blackjax.hmc.init(position, functools.partial(_log_density, problem))
        tuning = _dual_averaging()[0](0.05)
        return Chain(state, tuning._replace(log_step_size_avg=tuning.log_step_size))

    def step(
        self, key: Array, common_key: Array, problem: Problem, chain: Chain, iteration: Array
    ) -> tuple[Chain, Array, Array]:
        import blackjax

        warming, tuning = iteration < self.num_warmup, chain.tuning
        size = jnp.exp(jnp.where(warming, tuning.log_step_size, tuning.log_step_size_avg))
        size = jnp.minimum(size, _MAX_STEP)
        # A quarter turn decorrelates the prior. Its length varies to avoid resonances, and is
        # common to the chains so that none waits. Early trajectories, far from the posterior and
        # with tiny steps, are cut short.
        turn = jax.random.uniform(common_key, minval=0.6, maxval=1.4) * math.pi / 2
        most = jnp.where(warming, jnp.minimum(8 + 2 * iteration, _MAX_STEPS), _MAX_STEPS)
        steps = jnp.minimum(jnp.ceil(turn / size), most)
        unit_mass = jnp.ones(sum(matrix.size for matrix in chain.state.position))
        state, info = blackjax.hmc.build_kernel(_rotation_integrator)(
            key,
            chain.state,
            functools.partial(_log_density, problem),
            jnp.minimum(size, turn / steps),
            unit_mass,
            steps.astype(int),
        )
        tuned = _dual_averaging()[1](tuning, info.acceptance_rate)
        tuning = jax.tree.map(functools.partial(jnp.where, warming), tuned, tuning)
        return Chain(state, tuning), steps, info.is_divergent

    def record(self, key: Array, problem: Problem, chain: Chain) -> Record:
        net, train = problem.model.net, len(problem.x)
        record_key, *keys = streams(key, net.depth + 1)
        features, priors, hidden = problem.points * net.input_scale, affines(net), []
        for index, matrix in enumerate(chain.state.position):
            affine = priors[index]
            if _in_gram_space(features.shape[1], train):
                known = _neurons(affine, features[:train], matrix)
                sigma = covariance(affine, gram_of(features, problem.anchors))
                if not problem.kept_widths:
                    root = cholesky_root(sigma, train)[0]
                    noise = jax.random.normal(
                        keys[index], (root.noise_rows - train, known.shape[1])
                    )
                    noise = jnp.vstack([whiten(root.shared[:train, :train], known), noise])
                    features = net.activation[index](root.neurons(noise))
                    continue
                added = jitter(sigma.diagonal[:train], train)
                matrix = weights_given(keys[index], design(affine, features[:train]), known, added)
            hidden.append(split_bias(matrix))
            features = net.activation[index](pre_activations(affine, hidden[-1], features))
        if problem.kept_widths:
            return record_weights(record_key, problem, hidden)
        kernel = covariance(priors[-1], gram_of(features, problem.anchors))
        return record_kernel(record_key, problem, kernel)
