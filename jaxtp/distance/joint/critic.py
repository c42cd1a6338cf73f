"""A lower bound on the joint W₁, from a trained 1-Lipschitz function g.

W₁ ≥ E_n g − E_∞ g = ∫ ∇g · m. The critic's weights are orthonormal and its activation sorts pairs
of units (Anil, Lucas and Grosse, 2019), so its gradient has norm at most one. It is trained on
the flux of half of the draws, and scored on that of the other half, at other points.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxtp._core.cores import share_out
from jaxtp._core.precision import dot
from jaxtp._core.types import Array, Scalar
from jaxtp._numerics.estimate import Estimate, Halves
from jaxtp.distance.joint.flux import Flux

Vectors = Float[Array, "cloud coordinates"]
_LEAST_UNITS = 32
_PROBE = 0.1  # The step of the finite difference, beside the points' typical length.


class Training(NamedTuple):
    """A critic's depth, and how it is trained."""

    layers: int
    steps: int
    batch: int
    learning_rate: float


QUICK = Training(layers=3, steps=700, batch=128, learning_rate=0.03)
THOROUGH = Training(layers=6, steps=3000, batch=256, learning_rate=0.015)


class Critic(NamedTuple):
    """Each layer's matrix, with orthonormal rows or columns, and its bias."""

    matrices: list[Array]
    biases: list[Array]

    def __call__(self, points: Vectors) -> Float[Array, " cloud"]:
        for matrix, bias in zip(self.matrices, self.biases, strict=True):
            left, right = jnp.split(dot(points, matrix) + bias, 2, axis=1)
            points = jnp.hstack([jnp.maximum(left, right), jnp.minimum(left, right)])
        # Any unit vector would do as the readout, since the matrices can turn to it.
        larger, smaller = jnp.split(points, 2, axis=1)
        return jnp.sum(larger - smaller, axis=1) / math.sqrt(points.shape[1])


def _orthonormal(matrix: Array) -> np.ndarray:
    left, _, right = np.linalg.svd(np.asarray(matrix, np.float64), full_matrices=False)
    return (left @ right).astype(np.float32)


def _untrained(random: np.random.Generator, coordinates: int, layers: int) -> Critic:
    units = int(np.clip(2 * coordinates, _LEAST_UNITS, 4 * _LEAST_UNITS))
    shapes = [(coordinates, units)] + [(units, units)] * (layers - 1)
    matrices: list[Array] = [_orthonormal(random.standard_normal(shape)) for shape in shapes]
    return Critic(matrices, [np.zeros(units, np.float32) for _ in shapes])


def _turning(matrix: Array, gradient: Array) -> Array:
    """The part of a gradient that keeps a matrix orthonormal."""
    return gradient - dot(matrix, dot(gradient.T, matrix))


def _straightened(matrix: Array) -> Array:
    """Two Newton–Schulz steps back towards orthonormal."""
    for _ in range(2):
        matrix = 1.5 * matrix - 0.5 * dot(matrix, dot(matrix.T, matrix))
    return matrix


def _train(
    critic: Critic, points: Vectors, vectors: Vectors, batches: Array, rate: float
) -> Critic:
    import optax

    optimiser = optax.adam(optax.cosine_decay_schedule(rate, len(batches)))

    # g is piecewise linear, so ∇g · m would tell its kinks nothing. A difference along m does.
    def loss(critic: Critic, rows: Array) -> Scalar:
        lengths = jnp.linalg.norm(vectors[rows], axis=1)
        probes = _PROBE * vectors[rows] / jnp.maximum(lengths, 1e-30)[:, None]
        ahead, behind = jnp.split(
            critic(jnp.vstack([points[rows] + probes, points[rows] - probes])), 2
        )
        return dot(lengths, behind - ahead) / (_PROBE * len(rows))

    def step(
        now: tuple[Critic, optax.OptState], rows: Array
    ) -> tuple[tuple[Critic, optax.OptState], None]:
        critic, state = now
        gradient = jax.grad(loss)(critic, rows)
        turning = jax.tree.map(_turning, critic.matrices, gradient.matrices)
        updates, state = optimiser.update(gradient._replace(matrices=turning), state)
        critic = jax.tree.map(jnp.add, critic, updates)
        return (critic._replace(matrices=jax.tree.map(_straightened, critic.matrices)), state), None

    (critic, _), _ = jax.lax.scan(step, (critic, optimiser.init(critic)), batches)
    return critic


@jax.jit
def _trained_slopes(
    critic: Critic, points: Vectors, vectors: Vectors, batches: Array, rate: float, at: Vectors
) -> Vectors:
    """The gradient `at` other points of a critic that is trained on these."""
    critic = _train(critic, points, vectors, batches, rate)
    # Its last steps are tiny, so this makes the matrices orthonormal to rounding.
    critic = critic._replace(matrices=jax.tree.map(_straightened, critic.matrices))
    return jax.grad(lambda at: critic(at).sum())(at)


def _score(random: np.random.Generator, plan: Training, training: Flux, scoring: Flux) -> Estimate:
    unit = np.median(np.linalg.norm(training.cloud, axis=1))

    def inputs(flux: Flux) -> Vectors:
        return (flux.cloud / unit).astype(np.float32)

    vectors = training.vectors.whole
    vectors = vectors / (np.linalg.norm(vectors, axis=1).mean() or 1)
    batches = random.integers(len(vectors), size=(plan.steps, plan.batch), dtype=np.int32)
    critic = _untrained(random, vectors.shape[1], plan.layers)
    data = inputs(training), vectors.astype(np.float32), batches
    slopes = _trained_slopes(critic, *data, plan.learning_rate, inputs(scoring))
    return scoring.gain(np.asarray(slopes, np.float64))


def critic_bound(random: np.random.Generator, flux: Flux, plan: Training) -> Halves:
    """Each half's score of a critic that was trained on the other half of the draws."""
    first, second = flux.halves()
    jobs = list(zip(random.spawn(2), (plan, plan), (second, first), (first, second), strict=True))
    return Halves(*share_out(lambda job: _score(*job), jobs))
