"""NumPyro's NUTS and BlackJAX's adjusted microcanonical sampler on `log_density`.

They start from an exact draw, and their gradients are in float32, as jaxtp's are. So is their
log density, whose rounding costs them up to two points of acceptance. Their mass is
what a long warm-up tends to: the posterior's variances, which for the weights are near one. Their
steps are found by bisection on short trajectories, and follow the acceptance from then on. Dual
averaging, in the time that there is, settles on far shorter ones.

They may get too few draws for the usual effective size. So their autocorrelations are taken from
how far they move, against the variances of jaxtp's draws.
"""

import json
import math
import pickle
import sys
import time
from pathlib import Path
from typing import NamedTuple

import blackjax
import jax
import numpy as np
from jax.flatten_util import ravel_pytree
from numpyro.infer import NUTS

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import cast
from jaxtp.finite.problem import build_problem
from jaxtp.finite.target import Latent, Target

ROUNDS, TRIALS = 7, 5  # Of the bisection. A trial takes at most 64 gradients.
MOST_GRADIENTS = 1024
LENGTHS = {"long": 1.3, "short": 0.3}  # In the prior's standard deviations.


class Watched(NamedTuple):
    """f at the test points, ln σ², and the log evidence of the hidden layers."""

    f: np.ndarray
    log_sigma2: np.ndarray
    log_evidence: np.ndarray


class Start(NamedTuple):
    problem: tuple
    width: int
    weights: jaxtp.Weights
    variances: Watched


class Result(NamedTuple):
    draws: int
    gradients: float
    acceptance: float
    rate: float


def correlation_time(values, variance):
    """In draws. Past half of the chain, the correlations are taken to fall geometrically."""
    total, correlation, lag = 1.0, 1.0, 0
    for lag in range(1, len(values) // 2 + 1):
        correlation = 1 - np.mean((values[lag:] - values[:-lag]) ** 2 / (2 * variance))
        if correlation < 0.1:
            return total
        total += 2 * correlation
    fall = correlation ** (1 / max(lag, 1))
    return total + 2 * correlation * fall / (1 - fall) if fall < 1 else math.inf


class Posterior:
    """The posterior of a vector that has variances near one."""

    def __init__(self, start):
        self._start = start
        self._model, x, y, self._x_test = start.problem
        self._data = cast((x, y), np.dtype(np.float32))
        self.position, self._unravel = ravel_pytree((start.weights.layers, 0.0))
        self._is_gaussian = isinstance(self._model.likelihood, jaxtp.likelihoods.Gaussian)
        self._target = None
        if self._is_gaussian:
            problem = build_problem(*start.problem, start.width, np.dtype(float), SamplerOptions())
            self._target = Target(problem.training(), problem.width_tuple)

    def _weights(self, position):
        layers, offset = self._unravel(position)
        spread = math.sqrt(self._start.variances.log_sigma2)
        return jaxtp.Weights(layers, self._start.weights.log_sigma2 + spread * offset)

    def log_density(self, position):
        weights = cast(self._weights(position), np.dtype(np.float32))
        value = jaxtp.log_density(self._model, weights, *self._data).astype(float)
        # Under a fixed σ², the last entry is an idle standard normal.
        return value if self._start.variances.log_sigma2 else value - position[-1] ** 2 / 2

    def _watch(self, position):
        weights = self._weights(position)
        f = jaxtp.apply(self._model.net, weights, self._x_test)
        if self._target is None:
            return Watched(f, None, None)
        hidden = self._target.problem.network(self._target.widths).stack(weights.layers).hidden
        return Watched(f, weights.log_sigma2, self._target.log_evidence(Latent(hidden, ())))

    def measure(self, step, state, size, wanted, seconds):
        """The arguments are as in `tuned`."""
        watch, spent, facts = jax.jit(self._watch), 0.0, []
        state, position, *_ = step(state, size, True)
        seen = [watch(position)]
        while spent < seconds:
            began = time.perf_counter()
            state, position, gradients, acceptance = jax.block_until_ready(step(state, size, False))
            spent += time.perf_counter() - began
            facts.append((gradients, acceptance))
            size *= math.exp((float(acceptance) - wanted) / 2 / math.sqrt(len(facts)))
            seen.append(jax.block_until_ready(watch(position)))
        series = jax.tree.map(lambda *values: np.array(values), *seen)
        pairs = zip(series, self._start.variances, strict=True)
        slowest = max(
            correlation_time(*pair) for pair in pairs if pair[0] is not None and np.any(pair[1])
        )
        return Result(len(facts), *np.mean(facts, axis=0).tolist(), len(facts) / slowest / spent)


def tuned(step, state, wanted):
    """A state, and the size of step that has the acceptance `wanted`.

    `step(state, size, is_short)` gives the next state, its position, gradients and acceptance.
    """
    low, high = 1e-4, 0.5
    for _ in range(ROUNDS):
        size, acceptances = math.sqrt(low * high), []
        for _ in range(TRIALS):
            state, _, _, acceptance = step(state, size, True)
            acceptances.append(acceptance)
        low, high = (size, high) if np.mean(acceptances) > wanted else (low, size)
    return state, low


def nuts(posterior, seconds):
    kernel = NUTS(
        potential_fn=lambda position: -posterior.log_density(position),
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=(6, round(math.log2(MOST_GRADIENTS))),
    )

    @jax.jit
    def step(state, size, is_short):
        # Iteration 0 is the warm-up, which has the shallow trees.
        state = state._replace(
            i=1 - is_short, adapt_state=state.adapt_state._replace(step_size=size)
        )
        after = kernel.sample(state, (), {})
        return (
            after._replace(adapt_state=state.adapt_state),
            after.z,
            after.num_steps,
            after.accept_prob,
        )

    start = tuned(step, kernel.init(jax.random.key(0), 1, posterior.position), 0.8)
    return {"NUTS": posterior.measure(step, *start, 0.8, seconds)}


def microcanonical(posterior, seconds):
    kernel, unit = blackjax.adjusted_mclmc.build_kernel(), math.sqrt(len(posterior.position))
    random = np.random.default_rng(0)

    @jax.jit
    def move(seed, state, size, steps):
        state, info = kernel(jax.random.key(seed), state, posterior.log_density, size, (steps,))
        return state, state.position, 2 * steps, jax.numpy.nan_to_num(info.acceptance_rate)

    def stepper(length):
        def step(state, size, is_short):
            steps = min(length / size, MOST_GRADIENTS / 2) * random.uniform(0.5, 1.5)
            return move(
                random.integers(2**31), state, size * unit, 32 if is_short else math.ceil(steps)
            )

        return step

    state = blackjax.adjusted_mclmc.init(posterior.position, posterior.log_density)
    start = tuned(stepper(1.0), state, 0.9)
    each = seconds / len(LENGTHS)
    return {
        f"Microcanonical, {name}": posterior.measure(stepper(length), *start, 0.9, each)
        for name, length in LENGTHS.items()
    }


PEERS = {"nuts": nuts, "microcanonical": microcanonical}

if __name__ == "__main__":
    jax.config.update("jax_enable_x64", True)
    peer, path, seconds = sys.argv[1:]
    posterior = Posterior(pickle.loads(Path(path).read_bytes()))
    print(json.dumps(PEERS[peer](posterior, float(seconds))))
