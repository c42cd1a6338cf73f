"""One step of Hamiltonian Monte Carlo on the prior times the evidence.

A step moves the standard normal prior exactly, as a rotation, and halfway through it takes a kick
of the evidence's gradient. So the wider the network, the fewer steps it needs.

A kick keeps volume and can be undone, whatever function of the position it follows. So the kicks
may follow a gradient in float32, which takes half the time, and one whose kinks are smoothed,
which allows far longer steps. The test that accepts a trajectory takes the true evidence in full
precision, so the draws stay exact.
"""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from jaxtp._core.precision import cast
from jaxtp._core.trees import Tree
from jaxtp._core.types import Array, Count, Key, Scalar
from jaxtp.finite.cost.job import Survey
from jaxtp.finite.target import Latent, Target

QUARTER = math.pi / 2
MOST_STEPS = 512
DIVERGENCE = 1000.0  # The error in the energy beyond which a trajectory has blown up.
EXTRA_EVALUATIONS = 4  # Drawing the momentum and testing the end cost about this many gradients.
ROUGH_SHARE = 0.55  # The work of a gradient in float32, as a share of that in float64.
_MOST_TAPERED = 4
_ROUGH_WORK = 3e5  # A cheaper gradient gains too little from float32.


class Turn(NamedTuple):
    """A trajectory: `steps` steps, each a turn by `size` but for a few at both ends."""

    size: Scalar
    steps: Count

    def size_of(self, number: Count) -> Scalar:
        """That of one step, and zero before the first. They are the same read backwards.

        A stiff direction's energy errs only where the size of the steps changes faster than that
        direction swings, as at an abrupt start or stop. So the steps of a long trajectory taper.
        """
        tapered = jnp.minimum(self.steps // 8, _MOST_TAPERED)
        from_end = jnp.minimum(number + 1, self.steps - number)
        return self.size * jnp.sin(QUARTER * jnp.minimum(from_end / (tapered + 1), 1))


def quarter_turn(key: Key, largest: Scalar | float, most_steps: Count) -> Turn:
    """About a quarter turn, which decorrelates the prior. It varies, to avoid resonances."""
    angle = QUARTER * jax.random.uniform(key, minval=0.65, maxval=1.2)
    steps = jnp.ceil(angle / largest).clip(1, jnp.minimum(most_steps, MOST_STEPS))
    return Turn(jnp.minimum(largest, angle / steps), steps.astype(int))


def typical_steps(survey: Survey) -> float:
    """Those of a quarter turn, as found on erf and ReLU networks with 8 to 900 rows."""
    return min(3 + 3 * survey.variance**0.42, MOST_STEPS)


class Point(NamedTuple):
    """A latent and its log evidence."""

    latent: Latent
    log_evidence: Scalar


class Transition(NamedTuple):
    """The next point, the probability with which a move was accepted, and whether it blew up."""

    point: Point
    acceptance: Scalar
    diverged: Bool[Array, ""]


def squared_norm(latent: Latent) -> Scalar:
    """The sum of the squares of all its entries."""
    return jnp.stack([jnp.sum(leaf**2) for leaf in jax.tree.leaves(latent)]).sum()


def rotate(position: Tree, momentum: Tree, angle: Scalar) -> tuple[Tree, Tree]:
    """The exact motion under the standard normal prior."""
    cos, sin = jnp.cos(angle), jnp.sin(angle)
    return (
        jax.tree.map(lambda q, p: cos * q + sin * p, position, momentum),
        jax.tree.map(lambda q, p: cos * p - sin * q, position, momentum),
    )


class Dynamics(eqx.Module):
    """The motion on a target. If `rough`, the kicks follow a gradient in float32.

    A `log_weight` is a function of the log evidence, which takes its place.
    """

    target: Target
    rough: bool = eqx.field(static=True)
    log_weight: Callable[[Scalar], Scalar] | None = None

    @property
    def _dtype(self) -> np.dtype:
        return self.target.problem.x.dtype

    def at(self, latent: Latent) -> Point:
        """The point of a latent."""
        return Point(latent, self.target.log_evidence(latent))

    def _weighed(self, log_evidence: Scalar) -> Scalar:
        return log_evidence if self.log_weight is None else self.log_weight(log_evidence)

    def gradient(self, latent: Latent) -> Latent:
        """What the kicks follow."""
        target = self.target
        if self.rough:
            target, latent = cast((target, latent), np.dtype(np.float32))
        gradient = jax.grad(lambda at: self._weighed(target.log_evidence(at)))(latent)
        return cast(gradient, self._dtype)

    def integrate(self, position: Latent, momentum: Latent, turn: Turn) -> tuple[Latent, Latent]:
        """The end of a trajectory. From there, the opposite momentum leads back."""
        steering = dataclasses.replace(self, target=self.target.for_steps_of(turn.size))

        def size_of(number: Count) -> Scalar:
            return jnp.asarray(turn.size_of(number), self._dtype)

        def turn_and_kick(number: Count, phase: tuple[Latent, Latent]) -> tuple[Latent, Latent]:
            position, momentum = rotate(*phase, (size_of(number - 1) + size_of(number)) / 2)
            push, gradient = size_of(number), steering.gradient(position)
            return position, jax.tree.map(lambda p, g: p + push * g, momentum, gradient)

        position, momentum = jax.lax.fori_loop(0, turn.steps, turn_and_kick, (position, momentum))
        return rotate(position, momentum, size_of(0) / 2)

    def _energy(self, point: Point, momentum: Latent) -> Scalar:
        squares = squared_norm(point.latent) + squared_norm(momentum)
        return squares / 2 - self._weighed(point.log_evidence)

    def transition(self, key: Key, point: Point, turn: Turn) -> Transition:
        """A trajectory, and Metropolis's test of it."""
        momentum_key, accept_key = jax.random.split(key)
        momentum = self.target.sample_latent(momentum_key)
        latent, last_momentum = self.integrate(point.latent, momentum, turn)
        end = self.at(latent)
        error = self._energy(end, last_momentum) - self._energy(point, momentum)
        error = jnp.where(jnp.isnan(error), jnp.inf, error)
        acceptance = jnp.minimum(jnp.exp(-error), 1)
        accepted = jax.random.uniform(accept_key, dtype=self._dtype) < acceptance
        chosen = jax.tree.map(lambda new, old: jnp.where(accepted, new, old), end, point)
        return Transition(chosen, acceptance, error > DIVERGENCE)


@jax.jit
def _is_rough_gradient_close(key: Key, target: Target) -> Bool[Array, ""]:
    latent = target.sample_latent(key)
    rough, exact = (Dynamics(target, each).gradient(latent) for each in (True, False))
    error = jnp.sqrt(squared_norm(jax.tree.map(jnp.subtract, rough, exact)))
    # The error in the energy is about this length. In the posterior, both are much shorter.
    return error < 0.2 + 3e-4 * jnp.sqrt(squared_norm(exact))


def may_be_rough(target: Target) -> bool:
    """Whether gradients in float32 would save time."""
    if not target.widths:  # The limit's gradient is a product with a vector, and gains nothing.
        return False
    return target.problem.x.dtype == np.float64 and target.gradient_cost().work >= _ROUGH_WORK


def rough_gradients_serve(key: Key, target: Target) -> bool:
    """Whether they would also be good enough to steer by."""
    training = target.with_problem(target.problem.training())
    return may_be_rough(training) and bool(_is_rough_gradient_close(key, training))
