"""Distances that an earlier release stored, as far as they mean what today's do."""

from collections.abc import Mapping, Sequence

from jaxtp._core.reasons import Cause, Reason
from jaxtp._numerics.estimate import Estimate
from jaxtp.distance.gap import DISTANCES, Finding
from jaxtp.distance.joint.bracket import in_order

# Stored beside the distances since `sinkhorn_signed` became a bound. Before, it was a cost.
BOUNDS_VERSION = {"bounds_version": 2}
_WAS_A_COST = Reason(
    Cause.NOT_APPLICABLE,
    "An earlier release stored another quantity under this name. Measure it again, which a sweep "
    "does with a higher num_samples.",
    remedies=("num_samples",),
)


def is_current(stored: Mapping[str, object]) -> bool:
    """Whether what was stored with some distances marks them as today's."""
    return BOUNDS_VERSION.keys() <= stored.keys()


def upgraded(
    estimates: Mapping[str, Estimate | None], unresolved: Mapping[str, Sequence[str]]
) -> tuple[dict[str, Estimate | None], dict[str, tuple[str, ...]]]:
    """Each of `DISTANCES`, and the reasons against any figure, from those of an earlier release."""
    against = {name: tuple(reasons) for name, reasons in unresolved.items()}
    findings = {name: Finding(estimates[name], against.get(name, ())) for name in DISTANCES}
    if estimates["sinkhorn_signed"] is not None:
        findings["sinkhorn_signed"] = Finding.absent(_WAS_A_COST)
    findings = in_order(findings)
    against |= {name: each.doubts for name, each in findings.items() if each.doubts}
    return {name: each.estimate for name, each in findings.items()}, against
