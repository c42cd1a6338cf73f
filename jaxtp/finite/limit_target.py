"""The limit as a target: a network with no hidden layers to draw, and one kernel."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.precision import is_traced
from jaxtp._core.types import Key, Scalar
from jaxtp._numerics.random import split
from jaxtp.finite.outline import Outline
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import ReadoutDraw, Record, count_recorded_points, record_draw
from jaxtp.finite.target import Cost, Latent, Target
from jaxtp.limit.kernels.kernel import kernel, kernel_diag
from jaxtp.limit.process import require_room
from jaxtp.model.conditioning.observations import Factorised, Observations
from jaxtp.nn.layers.base import Parameters, Work
from jaxtp.nn.moments import Gram
from jaxtp.nn.network import limit_stack
from jaxtp.nn.stack import PerLayer, Stack

_ENTRY_WORK = 40
_QUADRATURE_WORK = 1e4
_HELD_FOR_GRADIENT = 12


def limit_kernel(problem: Problem) -> Gram:
    """The limit's kernel on a problem's training and then its test points."""
    xp = jnp if is_traced(problem) else np
    net, points = problem.model.net, xp.concatenate([problem.x, problem.x_test])
    if problem.joint:
        matrix = xp.asarray(kernel(net, points)) if len(points) else np.zeros((0, 0), points.dtype)
        return Gram(matrix, matrix.diagonal())
    matrix = np.zeros((len(points), 0), points.dtype)
    if len(problem.x):
        matrix = xp.asarray(kernel(net, points, problem.x))
    return Gram(matrix, xp.asarray(kernel_diag(net, points)))


@functools.partial(jax.jit, static_argnames="joint")
def _settled(observations: Observations, kernel: Gram, joint: bool) -> Factorised:
    return observations.on_kernel(kernel, joint).settled()


class _NoHiddenLayers(Target):
    @property
    def stack(self) -> Stack:
        net = self.problem.model.net
        return Stack((), limit_stack(net, net.depth).readout)

    @property
    def outline(self) -> Outline:
        return Outline(self.stack, len(self.problem.x), [], Work(0, 0, 0, 0), neurons=0, moments=0)

    @property
    def can_stream(self) -> bool:
        return False

    @property
    def control_pays(self) -> bool:
        return False

    def sample_hidden_weights(self, key: Key) -> PerLayer[Parameters]:
        return []

    def count_weights(self) -> int:
        return 0


class LimitTarget(_NoHiddenLayers):
    """Its latent is the shared one alone, and its kernel is factorised once."""

    kernel: Gram
    factorised: Factorised

    @classmethod
    def of(cls, problem: Problem) -> "LimitTarget":
        """That of a problem, whatever its widths."""
        require_room(2 * problem.points.anchors, problem.x.dtype)
        own = limit_kernel(problem)
        return cls(problem, (), own, _settled(problem.observations(), own, problem.joint))

    def with_problem(self, problem: Problem) -> "LimitTarget":
        if problem.x_test is self.problem.x_test and problem.joint == self.problem.joint:
            return dataclasses.replace(self, problem=problem)
        return LimitTarget.of(problem)

    @property
    def has_exact_proposals(self) -> bool:
        return self.problem.stand_in is None or super().has_exact_proposals

    def conditioning_work(self) -> float:
        return len(self.problem.x) * self.problem.outputs * (2 * len(self.problem.x) + 60) + 5e3

    def log_evidence(self, latent: Latent) -> Scalar:
        return self.factorised.log_weight(latent.shared)

    def record(
        self,
        key: Key,
        latent: Latent,
        readout: ReadoutDraw | None = None,
        *,
        from_prior: bool = False,
    ) -> Record:
        problem = self.problem
        key, shared_key = split(key, 2)
        shared = self.with_companions(shared_key, latent.shared)
        return record_draw(key, problem, self.factorised, shared, self.kernel, [], self.stack)[0]


class MovingLimit(_NoHiddenLayers):
    """The limit of a model with priors on its fields. Each latent has a kernel of its own."""

    @classmethod
    def of(cls, problem: Problem) -> "MovingLimit":
        """That of a problem, whatever its widths."""
        require_room(2 * problem.points.anchors, problem.x.dtype)
        return cls(problem, ())

    def given(self, latent: Latent) -> LimitTarget:
        problem = self.problem.given(latent.unknowns)
        own = limit_kernel(problem)
        return LimitTarget(problem, (), own, problem.observations().on_kernel(own, problem.joint))

    def conditioning_work(self) -> float:
        return super().conditioning_work() + 3 * limit_kernel_work(self.problem.training())

    def record_work(self) -> float:
        return super().conditioning_work() + limit_kernel_work(self.problem) + self.particle_work()

    def gradient_cost(self) -> Cost:
        work, size = super().gradient_cost()
        entries = self.problem.model.net.depth * len(self.problem.x) ** 2
        return Cost(work, size + _HELD_FOR_GRADIENT * entries * self.problem.x.itemsize)


def limit_kernel_work(problem: Problem) -> float:
    """That of `limit_kernel`."""
    net, points = problem.model.net, problem.points
    each = sum(_QUADRATURE_WORK if own.kernel is None else _ENTRY_WORK for own in net.activation)
    positions = math.prod(problem.x.shape[1:-1])
    return count_recorded_points(problem) * points.anchors * positions * each + 2e4
