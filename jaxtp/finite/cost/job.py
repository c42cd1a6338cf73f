"""What is to be drawn, and what is known of it before a sampler is chosen."""

from typing import NamedTuple

from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.finite.limit_target import LimitTarget, MovingLimit
from jaxtp.finite.problem import Problem
from jaxtp.finite.target import Target


def target_of(problem: Problem) -> Target:
    """That of a problem, at its own widths or in the limit."""
    if len(problem.widths):
        return Target(problem, problem.width_tuple)
    return LimitTarget.of(problem) if problem.whitening is None else MovingLimit.of(problem)


class Job(NamedTuple):
    """What is to be drawn. Draws `for_distance` may have weights and a control variate."""

    target: Target
    options: SamplerOptions
    for_distance: bool

    @classmethod
    def of(cls, problem: Problem, options: SamplerOptions, for_distance: bool) -> "Job":
        """That of a problem, at its own widths."""
        return cls(target_of(problem), options, for_distance)

    @property
    def is_controlled(self) -> bool:
        """Whether posterior draws would carry the control variate."""
        return self.for_distance and self.target.control_pays

    @property
    def control_work(self) -> float:
        """What that adds to each draw."""
        return self.target.gradient_cost().work + self.target.hidden_work().control


class Survey(NamedTuple):
    """The effective share of proposals, zero if it is too small to tell, and Var ln Z over them."""

    efficiency: float
    variance: float


EVEN = Survey(efficiency=1.0, variance=0.0)
