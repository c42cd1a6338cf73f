"""The bounds on the joint W₁, made to agree with each other and with the marginals."""

import math
from collections.abc import Mapping

from jaxtp._core.reasons import Cause, Reason
from jaxtp._numerics.estimate import Estimate, Halves, best_of
from jaxtp.distance.gap import JOINT_DISTANCES, Finding, judged
from jaxtp.distance.marginal.distance import MarginalDistance

_CLEAR = 4  # In standard errors.
_BELOW_LOWER = Reason(
    Cause.MISSED_MASS,
    "It came out below joint_lower, so it has missed some of the mass that moves.",
)
_OUTSIDE = Reason(
    Cause.MISSED_MASS, "It is outside the bounds on the joint W₁. Use joint_lower and joint_upper."
)


def best_lower(marginal: MarginalDistance, bounds: list[Halves]) -> Finding:
    """The best of the lower bounds, those of the marginals included."""
    best, largest = best_of([marginal.norm_by_half, *bounds]), marginal.largest
    finding = judged("joint_lower", best, marginal.joint_rounding)
    if best.value >= largest.value:
        return finding
    # Only noise puts one marginal above the norm of them all, so the error covers the difference.
    lifted = Estimate(largest.value, max(largest.se, best.se, largest.value - best.value))
    if finding.doubts:
        return Finding(
            lifted,
            (
                Reason(
                    Cause.NOISE,
                    f"joint_lower ({lifted}) may be noise alone. Use more draws.",
                    remedies=("num_samples",),
                ),
            ),
        )
    return Finding(lifted)


def on_a_line(marginal: MarginalDistance) -> dict[str, Finding]:
    """The joint figures of two laws on one line, where W₁ is the norm of the marginals'."""
    norm, mean = math.hypot(*(column.value for column in marginal.columns)), marginal.mean
    estimate = Estimate(norm, mean.se * (norm / mean.value if mean.value else 1.0))
    doubts = marginal.findings()["marginal"].doubts
    return dict.fromkeys(JOINT_DISTANCES, Finding(estimate, doubts))


def is_clearly_below(finding: Finding, lower: Finding) -> bool:
    """Whether a figure is further under the lower bound than noise would put it."""
    if finding.estimate is None or lower.estimate is None:
        return False
    errors = math.hypot(finding.estimate.se, lower.estimate.se)
    return finding.estimate.value + _CLEAR * errors < lower.estimate.value


def raised_to(upper: Finding, lower: Finding) -> Finding:
    """An upper bound that is not under the lower one. Raising it keeps it a bound."""
    if upper.estimate is None or lower.estimate is None:
        return upper
    if upper.estimate.value >= lower.estimate.value:
        return upper
    estimate = Estimate(lower.estimate.value, max(lower.estimate.se, upper.estimate.se))
    if is_clearly_below(upper, lower):
        return Finding(estimate, (*upper.doubts, _BELOW_LOWER))
    return Finding(estimate, upper.doubts or lower.doubts)


def _lowered_to(signed: Finding, lower: Estimate) -> Finding:
    """One of the lower bounds, no higher than the best. Only noise could put it above that."""
    if signed.estimate is None or signed.estimate.value <= lower.value:
        return signed
    return Finding(Estimate(lower.value, max(lower.se, signed.estimate.se)), signed.doubts)


def _held_to(sinkhorn: Finding, lower: Estimate, upper: Estimate | None) -> Finding:
    if sinkhorn.estimate is None or sinkhorn.doubts:
        return sinkhorn
    is_inside = (
        lower.value <= sinkhorn.estimate.value <= (math.inf if upper is None else upper.value)
    )
    return sinkhorn if is_inside else sinkhorn.doubting(_OUTSIDE)


def in_order(findings: Mapping[str, Finding]) -> dict[str, Finding]:
    """Each of `DISTANCES`, with no bounds that cross and no resolved estimate outside them."""
    lower = findings["joint_lower"]
    if lower.estimate is None:
        return dict(findings)
    upper = raised_to(findings["joint_upper"], lower)
    return {
        **findings,
        "joint_upper": upper,
        "coupling": raised_to(findings["coupling"], lower),
        "sinkhorn_signed": _lowered_to(findings["sinkhorn_signed"], lower.estimate),
        "sinkhorn": _held_to(findings["sinkhorn"], lower.estimate, upper.estimate),
    }
