"""The report on a distance."""

import dataclasses
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxtp._core.errors import unknown
from jaxtp._core.reasons import Cause, Reason, Reasons, has_cause
from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.marginal.moments import MomentShifts
from jaxtp.finite.diagnostics import Diagnostics

FIRST_DISTANCES = ("marginal", "max_marginal", "coupling", "sinkhorn", "sinkhorn_floor")
_BOUNDS = ("joint_lower", "joint_upper")
JOINT_DISTANCES = (*_BOUNDS, "sinkhorn_signed")
DISTANCES = FIRST_DISTANCES + JOINT_DISTANCES
TOTAL_VARIATION = "total_variation"  # Only labels and counts have it.
USERS_DRAWS = "user"  # The method of those that `compare` scores.
NOT_CONVERGED = Reason(
    Cause.NOT_CONVERGED, "Sinkhorn did not converge. Lower num_transport_samples."
)


@dataclasses.dataclass(frozen=True, repr=False)
class Gap:
    """How far apart two posteriors are. Each distance has a `value` and its error, `se`.

    A distance that cannot be had is `None`, and `unresolved` says why.

    Attributes:
        marginal: The one-dimensional W₁, averaged over test points and outputs.
        max_marginal: The largest of those, a loose lower bound on the joint W₁. Some draws choose
            the point and others score it, so noise does not lift it.
        coupling: A loose upper bound on the joint W₁.
        sinkhorn: The W₁ between two clouds of draws, which cannot fall below its floor. It
            estimates the joint W₁ only where it is resolved.
        sinkhorn_floor: The same between two independent samples of the reference.
        diagnostics: The sampler's.
        num_samples: The draws that were used.
        reasons: Why it is not `resolved`, if it is not.
        joint_lower: A lower bound on the joint W₁, never below `max_marginal`.
        joint_upper: An upper bound on the joint W₁, from `joint_lower` to `coupling`.
        sinkhorn_signed: The lower bound that Sinkhorn's potential gives, never above `joint_lower`.
        marginal_by_point: The one-dimensional W₁ at each test point, shaped like a mean.
        marginal_by_point_se: Its errors.
        unresolved: The reasons against each distance that is absent or not resolved, by its name.
        observed: The posterior mean of each of `observables`, by its name.
        mean_error: The size of the difference in the mean, averaged like `marginal`.
        spread_error: The same for the standard deviation; `None` if the reference has no variance.
        mean_shift: The mean less the reference's, at each test point.
        mean_shift_se: Its errors.
        std_shift: The same for the standard deviation. Below zero, the spread is too small.
        std_shift_se: Its errors.
        total_variation: For labels and counts: that between the two laws of a new observation,
            averaged over the test points. For two classes it is the mean change in a probability.
        probability_shift: For labels: the probabilities less the reference's, at each test point.
        probability_shift_se: Its errors.
        limit_probabilities: The reference's.
    """

    marginal: Estimate | None
    max_marginal: Estimate | None
    coupling: Estimate | None
    sinkhorn: Estimate | None
    sinkhorn_floor: Estimate | None
    diagnostics: Diagnostics
    num_samples: int
    reasons: Reasons
    joint_lower: Estimate | None = None
    joint_upper: Estimate | None = None
    sinkhorn_signed: Estimate | None = None
    marginal_by_point: np.ndarray | None = dataclasses.field(default=None, compare=False)
    marginal_by_point_se: np.ndarray | None = dataclasses.field(default=None, compare=False)
    unresolved: dict[str, Reasons] = dataclasses.field(default_factory=dict, hash=False)
    observed: dict[str, Estimate] = dataclasses.field(default_factory=dict, hash=False)
    mean_error: Estimate | None = None
    spread_error: Estimate | None = None
    mean_shift: np.ndarray | None = dataclasses.field(default=None, compare=False)
    mean_shift_se: np.ndarray | None = dataclasses.field(default=None, compare=False)
    std_shift: np.ndarray | None = dataclasses.field(default=None, compare=False)
    std_shift_se: np.ndarray | None = dataclasses.field(default=None, compare=False)
    total_variation: Estimate | None = None
    probability_shift: np.ndarray | None = dataclasses.field(default=None, compare=False)
    probability_shift_se: np.ndarray | None = dataclasses.field(default=None, compare=False)
    limit_probabilities: np.ndarray | None = dataclasses.field(default=None, compare=False)

    def __repr__(self) -> str:
        method, ess = self.diagnostics.method, self.diagnostics.ess
        sides = (
            "your posterior to the reference"
            if method == USERS_DRAWS
            else "the network to its limit"
        )
        lines = [f"W₁ from {sides}, in the units of its outputs, ± one standard error:"]
        if self.joint_lower is not None:
            lines.append(f"  joint, at all the test points together: {self._joint_in_words()}")
        if self.marginal is None:
            lines = list(self.unresolved["marginal"])
        else:
            lines.append(f"  marginal, at one point on average: {self._in_words('marginal')}")
        if self.total_variation is not None:
            lines.append(
                "Total variation between the laws of a new observation, on average: "
                f"{self._in_words(TOTAL_VARIATION)}"
            )
        if method == USERS_DRAWS:
            spread = "" if self.spread_error is None else f", and the spread by {self.spread_error}"
            lines.append(f"The mean is off by {self.mean_error}{spread}.")
        by = "" if method == USERS_DRAWS else f" by {method}"
        if self.num_samples:
            lines.append(f"From {self.num_samples:,} draws{by}, worth {ess:,.0f} independent ones.")
        lines += [f"The mean of {name}: {estimate}" for name, estimate in self.observed.items()]
        shown = [name for name in (*_BOUNDS, TOTAL_VARIATION) if vars(self)[name] is not None]
        doubts = [self.unresolved.get(name, ()) for name in shown]
        return "\n".join(dict.fromkeys(itertools.chain(lines, self.reasons, *doubts)))

    def _joint_in_words(self) -> str:
        lower = self._in_words("joint_lower")
        if self.joint_upper is None:
            return f"at least {lower}, with no upper bound"
        is_exact = self.joint_lower == self.joint_upper
        return lower if is_exact else f"from {lower} to {self._in_words('joint_upper')}"

    def _in_words(self, distance: str) -> str:
        doubt = "" if self.is_resolved(distance) else " (not resolved)"
        return f"{vars(self)[distance]}{doubt}"

    @property
    def resolved(self) -> bool:
        """Whether `marginal` stands clear of its own noise, and the diagnostics pass."""
        return not self.reasons

    def is_resolved(self, distance: str) -> bool:
        """Whether this distance is present, clear of its own noise, and from sound draws."""
        if distance not in (*DISTANCES, TOTAL_VARIATION):
            raise unknown("distance", distance, (*DISTANCES, TOTAL_VARIATION))
        return vars(self)[distance] is not None and distance not in self.unresolved


def estimates_of(gap: Gap) -> dict[str, Estimate | None]:
    """Every figure of a gap, by the name of its column in a sweep."""
    names = DISTANCES if gap.total_variation is None else (*DISTANCES, TOTAL_VARIATION)
    return {name: vars(gap)[name] for name in names} | gap.observed


class Finding(NamedTuple):
    """One distance, with the reasons not to trust it that are its own and not the sampler's."""

    estimate: Estimate | None
    doubts: Reasons = ()

    @classmethod
    def absent(cls, reason: Reason) -> "Finding":
        """A distance that cannot be had."""
        return cls(None, (reason,))

    def doubting(self, *reasons: Reason) -> "Finding":
        """The same with more doubts."""
        return Finding(self.estimate, self.doubts + reasons)


def judged(subject: str, estimate: Estimate, noise: float = 0.0) -> Finding:
    """The finding of an estimate that noise alone would make as large as `noise`."""
    if estimate.value > max(2 * noise, 3 * estimate.se):
        return Finding(estimate)
    level = f" ({noise:.2g})" if 2 * noise > 3 * estimate.se else ""
    return Finding(
        estimate,
        (
            Reason(
                Cause.NOISE,
                f"{subject} ({estimate}) is not clear of its noise{level}. Use more draws.",
                remedies=("num_samples",),
            ),
        ),
    )


class ByPoint(NamedTuple):
    """The marginal distance at each test point, and its errors."""

    values: np.ndarray
    errors: np.ndarray


class Discrete(NamedTuple):
    """The figures of labels and counts, as in `Gap`."""

    total_variation: Finding
    probability_shift: np.ndarray | None = None
    probability_shift_se: np.ndarray | None = None
    limit_probabilities: np.ndarray | None = None


def make_gap(
    findings: Mapping[str, Finding],
    by_point: ByPoint,
    shifts: MomentShifts,
    diagnostics: Diagnostics,
    num_samples: int,
    *,
    missed_rtol: Reasons = (),
    observed: Mapping[str, Estimate] | None = None,
    discrete: Discrete | None = None,
) -> Gap:
    """Put together a finding for each of `DISTANCES`. The sampler's problems count against all."""
    marginal, max_marginal = findings["marginal"], findings["max_marginal"]
    assert marginal.estimate is not None and max_marginal.estimate is not None
    unresolved = {}
    findings = {name: findings[name] for name in DISTANCES}
    if discrete is not None:
        findings[TOTAL_VARIATION] = discrete.total_variation
    for name, (estimate, doubts) in findings.items():
        if (
            estimate == marginal.estimate or name == TOTAL_VARIATION
        ):  # In one dimension, the bounds too.
            doubts = missed_rtol + doubts
        if estimate is not None:
            doubts = diagnostics.problems + doubts
        if doubts:
            unresolved[name] = doubts
    diagnostics = diagnostics.noting(*missed_rtol)
    if has_cause(findings["sinkhorn"].doubts, Cause.NOT_CONVERGED):
        diagnostics = diagnostics.noting(NOT_CONVERGED)
    mean, std = shifts
    of_outcomes: dict[str, Any] = {}
    if discrete is not None:
        of_outcomes = discrete._asdict() | {TOTAL_VARIATION: discrete.total_variation.estimate}
    return Gap(
        marginal=marginal.estimate,
        max_marginal=max_marginal.estimate,
        coupling=findings["coupling"].estimate,
        sinkhorn=findings["sinkhorn"].estimate,
        sinkhorn_floor=findings["sinkhorn_floor"].estimate,
        diagnostics=diagnostics,
        num_samples=num_samples,
        reasons=diagnostics.problems + marginal.doubts,
        joint_lower=findings["joint_lower"].estimate,
        joint_upper=findings["joint_upper"].estimate,
        sinkhorn_signed=findings["sinkhorn_signed"].estimate,
        marginal_by_point=by_point.values,
        marginal_by_point_se=by_point.errors,
        unresolved=unresolved,
        observed=dict(observed or {}),
        mean_error=mean.size,
        spread_error=None if std is None else std.size,
        mean_shift=mean.values,
        mean_shift_se=mean.errors,
        std_shift=None if std is None else std.values,
        std_shift_se=None if std is None else std.errors,
        **of_outcomes,
    )


def without_w1(
    reason: Reason,
    diagnostics: Diagnostics,
    num_samples: int,
    discrete: Discrete | None,
    missed_rtol: Reasons,
) -> Gap:
    """The gap between laws that have no mean. It is resolved if any total variation is."""
    diagnostics = diagnostics.noting(*missed_rtol)
    unresolved: dict[str, Reasons] = dict.fromkeys(DISTANCES, (reason,))
    figures: dict[str, Any] = dict.fromkeys(FIRST_DISTANCES)
    doubts: Reasons = (reason,)
    if discrete is not None:
        figures |= discrete._asdict() | {TOTAL_VARIATION: discrete.total_variation.estimate}
        doubts = discrete.total_variation.doubts
        if diagnostics.problems + doubts:
            unresolved[TOTAL_VARIATION] = diagnostics.problems + doubts
    return Gap(
        diagnostics=diagnostics,
        num_samples=num_samples,
        reasons=diagnostics.problems + doubts,
        unresolved=unresolved,
        **figures,
    )


def all_absent(reason: Reason) -> dict[str, Finding]:
    """Findings to start from, in which no distance can be had for this reason."""
    return dict.fromkeys(DISTANCES, Finding.absent(reason))
