"""The laws between the prior and the posterior, and runs of `hmc`'s step that follow them."""

import dataclasses
from typing import NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.devices import map_batch
from jaxtp._core.precision import namespace
from jaxtp._core.trees import take_rows
from jaxtp._core.types import Array, Count, Key, Scalar
from jaxtp._numerics.bridge_sampling import PerRun
from jaxtp._numerics.statistics import normalised, resample
from jaxtp.finite.records import not_finite
from jaxtp.finite.samplers.trajectory import MOST_STEPS, QUARTER, Dynamics, Point, Transition, Turn
from jaxtp.finite.target import Target
from jaxtp.model.priors.conjugate import Fixed

Values = TypeVar("Values", bound=Array)
RUNS = 16
POSTERIOR = 2.0  # Its place. The prior's is zero.
_FEWEST_STEPS = 3
_NO_BEND = 1e-12
_SPARE_COUNT = 40  # It keeps the bend slight on few rows, where none is needed.


class Tempering(eqx.Module):
    """A law on the way, as a function of the log evidence L that stands in for it.

    With σ² integrated out, L is about −count / 2 times the logarithm of the misfit. A power of
    that evidence hardly moves the prior until it nears one, and then crosses every scale of the
    misfit at once. So up to `place` one, the power is that of a *bent* L, which is linear in the
    misfit, and touches L at its typical value `centre`. From there to two the bend is undone.
    """

    centre: Scalar | float
    bend: Scalar | float
    place: Scalar | float = 0.0

    @classmethod
    def of(cls, target: Target, centre: float) -> "Tempering":
        """The prior, on the way to a posterior whose log evidence is about `centre`."""
        observations = target.problem.observations()
        if isinstance(observations.integrated, Fixed):
            return cls(centre, _NO_BEND)
        return cls(centre, 2 / (observations.count + _SPARE_COUNT))

    def at(self, place: float) -> "Tempering":
        """Another law of the same way."""
        return dataclasses.replace(self, place=float(place))

    def __call__(self, log_evidence: Values) -> Values:
        """The log weight, less `centre` at the posterior."""
        xp = namespace(self, log_evidence)
        straight = log_evidence - self.centre
        bent = -xp.expm1(-self.bend * straight) / self.bend
        undone = xp.maximum(self.place - 1, 0)
        return (self.place - 2 * undone) * bent + undone * straight


class _Stage(NamedTuple):
    key: Key
    number: Count
    dynamics: Dynamics
    size: float


class _Run(NamedTuple):
    number: Count
    point: Point


def _start(stage: _Stage, number: Count) -> Point:
    latent = stage.dynamics.target.sample_latent(jax.random.fold_in(stage.key, number))
    return stage.dynamics.at(latent)


def _any_turn(key: Key, largest: float) -> Turn:
    """From a few steps to a quarter turn. The stiff directions are many, and need only a few.

    The size varies too, so that a run which is stiffer than the others is not left behind.
    """
    length, shrinking = jax.random.uniform(key, (2,))
    size = largest * 0.25 ** (shrinking**3)
    most = jnp.ceil(QUARTER / size).clip(max=MOST_STEPS)
    fewest = jnp.minimum(most, _FEWEST_STEPS)
    steps = jnp.round(fewest * (most / fewest) ** length)
    return Turn(jnp.minimum(size, QUARTER / steps), steps.astype(int))


def mean_steps(sizes: np.ndarray) -> np.ndarray:
    """Roughly those of a move whose steps are at most this large."""
    most = np.clip(1.4 * QUARTER / sizes, _FEWEST_STEPS + 1, MOST_STEPS)
    return (most - _FEWEST_STEPS) / np.log(most / _FEWEST_STEPS)


def _move(stage: _Stage, run: _Run) -> Transition:
    turn_key, move_key = jax.random.split(jax.random.fold_in(stage.key, RUNS + stage.number))
    turn = _any_turn(turn_key, stage.size)
    return stage.dynamics.transition(jax.random.fold_in(move_key, run.number), run.point, turn)


class Runs:
    """Runs that start at independent draws from the prior."""

    def __init__(self, key: Key, dynamics: Dynamics) -> None:
        self._stage = _Stage(key, 0, dynamics, QUARTER)
        self._points = map_batch(_start, self._stage, np.arange(RUNS))
        if not np.isfinite(self.log_evidences).all():
            raise not_finite(dynamics.target.problem)

    @property
    def log_evidences(self) -> PerRun:
        """Each run's, where it is now."""
        return np.asarray(self._points.log_evidence, np.float64)

    def move(self, law: Tempering, size: float) -> float:
        """Move each run once under this law, and return the mean acceptance."""
        dynamics = dataclasses.replace(self._stage.dynamics, log_weight=law)
        self._stage = _Stage(self._stage.key, self._stage.number + 1, dynamics, float(size))
        moved = map_batch(_move, self._stage, _Run(np.arange(RUNS), self._points))
        self._points = moved.point
        return float(np.mean(moved.acceptance))

    def resample(self, log_weights: PerRun) -> None:
        """Replace the runs that lag by copies of the others. They are then not independent."""
        chosen = resample(normalised(log_weights), RUNS, offset=0.5)
        self._points = take_rows(jax.device_get(self._points), chosen)
