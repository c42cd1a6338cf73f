"""The limit as a target: a network with no hidden layers to draw, and one kernel."""

import dataclasses
import functools

import jax
import numpy as np

from jaxtp._core.types import Key, Scalar
from jaxtp._numerics.random import split
from jaxtp.finite.outline import Outline
from jaxtp.finite.problem import Problem
from jaxtp.finite.records import ReadoutDraw, Record, record_draw
from jaxtp.finite.target import Latent, Target
from jaxtp.limit.kernels.kernel import kernel, kernel_diag
from jaxtp.limit.process import require_room
from jaxtp.model.conditioning.observations import Factorised, Observations
from jaxtp.nn.layers.base import Parameters, Work
from jaxtp.nn.moments import Gram
from jaxtp.nn.network import limit_stack
from jaxtp.nn.stack import PerLayer, Stack


def limit_kernel(problem: Problem) -> Gram:
    """The limit's kernel on a problem's training and then its test points."""
    net, points = problem.model.net, np.concatenate([problem.x, problem.x_test])
    if problem.joint:
        matrix = np.asarray(kernel(net, points)) if len(points) else np.zeros((0, 0), points.dtype)
        return Gram(matrix, matrix.diagonal())
    matrix = np.zeros((len(points), 0), points.dtype)
    if len(problem.x):
        matrix = np.asarray(kernel(net, points, problem.x))
    return Gram(matrix, np.asarray(kernel_diag(net, points)))


@functools.partial(jax.jit, static_argnames="joint")
def _settled(observations: Observations, kernel: Gram, joint: bool) -> Factorised:
    return observations.on_kernel(kernel, joint).settled()


class LimitTarget(Target):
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

    @property
    def has_exact_proposals(self) -> bool:
        return self.problem.stand_in is None or super().has_exact_proposals

    def sample_hidden_weights(self, key: Key) -> PerLayer[Parameters]:
        return []

    def count_weights(self) -> int:
        return 0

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
