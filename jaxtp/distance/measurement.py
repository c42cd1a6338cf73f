"""What a finished run of a distance offers, whichever way its limit is known."""

import abc

import numpy as np
from jaxtyping import Float

from jaxtp._core.reasons import Cause, Reason
from jaxtp._numerics.estimate import Estimate, weighted_mean
from jaxtp._numerics.statistics import normalised
from jaxtp.distance.gap import Gap
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.run.driver import AnyRun

MARGINALS_ONLY = Reason(Cause.NOT_APPLICABLE, "marginals_only leaves out the joint distances.")


def posterior_mean(run: AnyRun, name: str, groups: int) -> Estimate:
    """The mean of an observable over a run's draws, and over its entries if it has several."""
    values = np.asarray(run.column(lambda record: record.observed[name]), np.float64)
    per_draw = values.reshape(len(values), -1).mean(axis=1)
    return weighted_mean(per_draw, normalised(run.log_weights), groups)


class Measurement(abc.ABC):
    """A finished run with its marginal distance, and what the other figures need."""

    run: AnyRun

    @property
    @abc.abstractmethod
    def diagnostics(self) -> Diagnostics:
        """The sampler's."""

    @property
    @abc.abstractmethod
    def limit_std(self) -> Float[np.ndarray, "points outputs"]:
        """The limit's standard deviation, or its scale if it has none."""

    @abc.abstractmethod
    def gap(self) -> Gap:
        """All the figures. This only reads the run."""

    @property
    def groups(self) -> int:
        """Those of its jackknife."""
        return self.run.sampler.count_groups(self.diagnostics.ess, self.run.tally.drawn)

    def posterior_mean(self, name: str) -> Estimate:
        """That of an observable."""
        return posterior_mean(self.run, name, self.groups)

    def observed(self) -> dict[str, Estimate]:
        """Those of the caller's observables."""
        names = [each.name for each in self.run.problem.observables if each.is_figure]
        return {name: self.posterior_mean(name) for name in names}
