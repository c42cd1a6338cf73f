"""Chains of Hamiltonian Monte Carlo on the target's latent."""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp

from jaxtp._core.options.sampling import WARMUP, SamplerOptions
from jaxtp._core.types import Key
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.records import Record
from jaxtp.finite.samplers.base import AnySampler, Forecast
from jaxtp.finite.samplers.centred import centred_step, has_centred_step
from jaxtp.finite.samplers.chains import Chains, Clock, Move
from jaxtp.finite.samplers.step_size import StepSize
from jaxtp.finite.samplers.trajectory import (
    EXTRA_EVALUATIONS,
    MOST_STEPS,
    ROUGH_SHARE,
    Dynamics,
    Point,
    may_be_rough,
    quarter_turn,
    rough_gradients_serve,
    typical_steps,
)
from jaxtp.finite.target import Cost, Target

_SMALL_WORK = 5e6  # Of a gradient.


class HmcChain(NamedTuple):
    """Where a chain is, and the size of its steps."""

    point: Point
    step_size: StepSize


class Hmc(Chains[HmcChain]):
    """Trajectories of about a quarter turn."""

    name = "hmc"
    default_warmup = WARMUP
    rough: ClassVar[bool] = False

    @classmethod
    def iteration_work(cls, job: Job, survey: Survey) -> float:
        share = ROUGH_SHARE if may_be_rough(job.target) else 1
        return (typical_steps(survey) + EXTRA_EVALUATIONS) * share * job.target.gradient_cost().work

    @classmethod
    def prepare(cls, key: Key, job: Job, forecast: Forecast) -> AnySampler:
        method = RoughHmc if cls is Hmc and rough_gradients_serve(key, job.target) else cls
        return method(key, job.target, cls._with_chains_counted(job))

    @classmethod
    def start(cls, key: Key, target: Target, num_warmup: int) -> HmcChain:
        latent = target.sample_latent(key)
        return HmcChain(Point(latent, target.log_evidence(latent)), StepSize.first())

    @classmethod
    def move(cls, key: Key, target: Target, chain: HmcChain, clock: Clock) -> Move[HmcChain]:
        # The turn is common to the chains, so that none waits. Early trajectories, far from the
        # posterior and with tiny steps, are cut short.
        most = jnp.where(clock.is_warming, 8 + 2 * clock.iteration, MOST_STEPS)
        turn = quarter_turn(clock.common_key, chain.step_size.at(clock), most)
        moved = Dynamics(target, cls.rough).transition(key, chain.point, turn)
        point = centred_step(key, target, moved.point) if has_centred_step(target) else moved.point
        after = HmcChain(point, chain.step_size.tuned(clock, moved.acceptance, target))
        return Move(after, turn.steps + EXTRA_EVALUATIONS, moved.diverged)

    @staticmethod
    def record(key: Key, target: Target, chain: HmcChain) -> Record:
        return target.record(key, chain.point.latent)


class RoughHmc(Hmc):
    """The same, steered by gradients in float32. Its draws are as exact."""

    rough = True

    @classmethod
    def cost(cls, target: Target, options: SamplerOptions) -> Cost:
        exact = super().cost(target, options)
        return exact._replace(work=ROUGH_SHARE * exact.work)

    @property
    def _has_small_products(self) -> bool:
        return self._evaluation_work < _SMALL_WORK
