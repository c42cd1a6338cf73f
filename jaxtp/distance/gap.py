"""The report on a distance."""

import dataclasses

from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.clouds import Clouds
from jaxtp.distance.marginal import MarginalDistance
from jaxtp.finite.diagnostics import Diagnostics

DISTANCES = ("marginal", "max_marginal", "coupling", "sinkhorn", "sinkhorn_floor")


@dataclasses.dataclass(frozen=True)
class Gap:
    """How far apart two posteriors are. Each distance has a `value` and its error, `se`.

    The joint distances are `None` with `marginals_only`, and `compare` has no `coupling`.

    Attributes:
        marginal: The one-dimensional W₁, averaged over test points and outputs.
        max_marginal: The largest of those, a lower bound on the joint W₁.
        coupling: An upper bound on the joint W₁, with no floor.
        sinkhorn: The joint W₁ between two clouds of draws. It cannot fall below its floor.
        sinkhorn_floor: The same between two independent samples of the reference.
        diagnostics: The sampler's.
        num_samples: The draws that were used.
        reasons: Why it is not resolved, if it is not.
        observed: The posterior mean of each of `observables`, by its name.
    """

    marginal: Estimate
    max_marginal: Estimate
    coupling: Estimate | None
    sinkhorn: Estimate | None
    sinkhorn_floor: Estimate | None
    diagnostics: Diagnostics
    num_samples: int
    reasons: tuple[str, ...]
    observed: dict[str, Estimate] = dataclasses.field(default_factory=dict, hash=False)

    @property
    def resolved(self) -> bool:
        """Whether `marginal` stands clear of its own noise, and the diagnostics pass."""
        return not self.reasons


def estimates_of(gap: Gap) -> dict[str, Estimate | None]:
    """Every figure of a gap, by the name of its column in a sweep."""
    return {name: vars(gap)[name] for name in DISTANCES} | gap.observed


def make_gap(
    marginal: MarginalDistance,
    coupling: Estimate | None,
    clouds: Clouds | None,
    diagnostics: Diagnostics,
    num_samples: int,
) -> Gap:
    """Put the figures together, and judge them."""
    if clouds is not None and not clouds.converged:
        diagnostics = diagnostics.noting("Sinkhorn did not converge. Lower num_transport_samples.")
    reasons = diagnostics.problems
    if not marginal.mean.value > max(2 * marginal.noise, 3 * marginal.mean.se):
        reasons += (
            f"The marginal distance ({marginal.mean}) is not clear of its noise "
            f"({marginal.noise:.2g}). Use more draws.",
        )
    return Gap(
        marginal=marginal.mean,
        max_marginal=marginal.largest,
        coupling=coupling,
        sinkhorn=None if clouds is None else clouds.sinkhorn,
        sinkhorn_floor=None if clouds is None else clouds.floor,
        diagnostics=diagnostics,
        num_samples=num_samples,
        reasons=reasons,
    )
