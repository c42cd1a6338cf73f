"""One step of Hamiltonian Monte Carlo on the prior times a power of the evidence.

A step moves the standard normal prior exactly, as a rotation, and halfway through it takes a kick
of the evidence's gradient. So the wider the network, the fewer steps it needs. The stiffest
direction limits their size, which is why splittings with several kicks a step gain nothing.

A kick keeps volume and can be undone, whatever function of the position it follows. So the kicks
may follow a gradient in float32, which takes half the time, while the test that accepts a
trajectory takes the evidence in full precision. The draws stay exact.
"""

import math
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
_ROUGH_WORK = 3e5  # A cheaper gradient gains too little from float32.


class Turn(NamedTuple):
    """A trajectory: `steps` steps, each a turn by `size`."""

    size: Scalar
    steps: Count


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
    """The motion on a target. If `rough`, the kicks follow a gradient in float32."""

    target: Target
    rough: bool = eqx.field(static=True)
    power: Scalar | float = 1.0

    @property
    def _dtype(self) -> np.dtype:
        return self.target.problem.x.dtype

    def at(self, latent: Latent) -> Point:
        """The point of a latent."""
        return Point(latent, self.target.log_evidence(latent))

    def gradient(self, latent: Latent) -> Latent:
        """What the kicks follow."""
        if not self.rough:
            return self.target.gradient(latent)
        target, rounded = cast((self.target, latent), np.dtype(np.float32))
        return cast(target.gradient(rounded), self._dtype)

    def _integrate(self, position: Latent, momentum: Latent, turn: Turn) -> tuple[Latent, Latent]:
        size = jnp.asarray(turn.size, self._dtype)

        def turn_and_kick(number: Count, phase: tuple[Latent, Latent]) -> tuple[Latent, Latent]:
            position, momentum = rotate(*phase, jnp.where(number, size, size / 2))
            push, gradient = self.power * size, self.gradient(position)
            return position, jax.tree.map(lambda p, g: p + push * g, momentum, gradient)

        position, momentum = jax.lax.fori_loop(0, turn.steps, turn_and_kick, (position, momentum))
        return rotate(position, momentum, size / 2)

    def _energy(self, point: Point, momentum: Latent) -> Scalar:
        squares = squared_norm(point.latent) + squared_norm(momentum)
        return squares / 2 - self.power * point.log_evidence

    def transition(self, key: Key, point: Point, turn: Turn) -> Transition:
        """A trajectory, and Metropolis's test of it."""
        momentum_key, accept_key = jax.random.split(key)
        momentum = self.target.sample_latent(momentum_key)
        latent, last_momentum = self._integrate(point.latent, momentum, turn)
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
