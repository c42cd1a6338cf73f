"""The joint W₁ of a mixture of elliptical laws to their limit: two bounds, and an estimate."""

import math

import numpy as np

from jaxtp._numerics.estimate import Estimate
from jaxtp._options.sampling import DistanceOptions
from jaxtp._runtime.cores import in_background
from jaxtp.distance.bases import Limit, Mixed, basis_bound
from jaxtp.distance.critic import critic_bound
from jaxtp.distance.ellipses import Ellipses
from jaxtp.distance.flux import flux_length, measure_flux
from jaxtp.distance.frame import Frame
from jaxtp.distance.gap import Finding, judged
from jaxtp.distance.marginal import MarginalDistance
from jaxtp.distance.paths import COARSE, FINE, paths_of
from jaxtp.distance.signed import seen_axes, signed_transport

LIGHTER_TAIL = "Raise the prior's shape `a`, or choose a prior with a lighter tail."
_POINTS = 1024
_REFINED_POINTS = 4096
_LEAST_SIGNED = 0.9  # Of the lower bound.
_BELOW_LOWER = "It is below joint_lower, so it has missed some of the mass that moves."


def best_lower(marginal: MarginalDistance, bounds: list[Estimate]) -> Finding:
    """The largest of the lower bounds, those of the marginals included."""
    usable = [marginal.norm, *(bound for bound in bounds if np.isfinite(bound).all())]
    best, largest = max(usable, key=lambda bound: bound.value), marginal.largest
    finding = judged("joint_lower", best, marginal.joint_rounding)
    if best.value >= largest.value:
        return finding
    # Noise can lift a maximum above the truth, so the error reaches down to the unbiased bound.
    lifted = Estimate(largest.value, max(largest.se, best.se, largest.value - best.value))
    if finding.doubts:
        return Finding(lifted, (f"joint_lower ({lifted}) may be noise alone. Use more draws.",))
    return Finding(lifted)


def _lower(
    random: np.random.Generator,
    limit: Limit,
    draws: Ellipses,
    marginal: MarginalDistance,
    refine: bool,
    groups: int,
) -> Finding:
    frame, bounds = limit.frame, []
    if frame.dim:
        bounds.append(basis_bound(Mixed(limit, draws), limit, groups))
    if frame.dim and refine and np.isfinite(frame.law.variance):
        bounds.append(critic_bound(random, frame, paths_of(random, frame, draws, COARSE), groups))
    return best_lower(marginal, bounds)


def flux_bound(
    random: np.random.Generator,
    frame: Frame,
    draws: Ellipses,
    refine: bool,
    rounding: float,
    groups: int,
) -> Finding:
    """The upper bound from the draws' mean flow of mass."""
    paths = paths_of(random, frame, draws, FINE if refine else COARSE)
    flux = measure_flux(random, frame, paths, _REFINED_POINTS if refine else _POINTS, groups)
    length, noise = flux_length(flux)
    return judged("joint_upper", length, noise + rounding)


def _is_below(finding: Finding, lower: Finding, share: float = 1.0) -> bool:
    """Whether a figure is clearly under this share of the lower bound, and so has missed mass."""
    if finding.estimate is None or lower.estimate is None:
        return False
    errors = math.hypot(finding.estimate.se, lower.estimate.se)
    return finding.estimate.value + 4 * errors < share * lower.estimate.value


def _best_upper(flux: Finding, coupling: Finding, lower: Finding) -> Finding:
    """The flux if it can be trusted and is clearly the better bound, or else the coupling."""
    assert flux.estimate is not None and coupling.estimate is not None
    # Where the draws' laws hardly overlap, an unresolved flux is a noisy copy of the coupling.
    to_beat = coupling.estimate.value / 2 if flux.doubts else coupling.estimate.value
    better = flux.estimate.value + 2 * flux.estimate.se < to_beat  # NaN is not.
    return flux if better and not _is_below(flux, lower) else coupling


def flux_obstacle(frame: Frame) -> str | None:
    """Why no integral can be taken on random points, if there is a reason."""
    if not frame.complete:
        return (
            f"The test points span more than the {len(frame.scales)} directions that can be "
            "followed. Use fewer test points or draws."
        )
    if not frame.dim:
        return "The limit has no variance at the test points."
    if not np.isfinite(frame.law.variance):
        return f"The limit's tails are too heavy: it has no variance. {LIGHTER_TAIL}"
    return None


def joint_distances(
    random: np.random.Generator,
    limit: Limit,
    draws: Ellipses,
    marginal: MarginalDistance,
    coupling: Finding,
    options: DistanceOptions,
    groups: int,
) -> dict[str, Finding]:
    """`joint_lower`, `joint_upper` and `sinkhorn_signed`."""
    frame = limit.frame
    # Each has its own numbers, so that `refine` changes no figure but the bounds.
    for_critic, for_flux, for_clouds = random.spawn(3)
    if (obstacle := flux_obstacle(frame)) is not None:
        lower = _lower(for_critic, limit, draws, marginal, options.refine, groups)
        upper, signed = coupling, Finding.absent(obstacle)
    else:
        bounding = in_background(
            lambda: _lower(for_critic, limit, draws, marginal, options.refine, groups)
        )
        flux = flux_bound(for_flux, frame, draws, options.refine, marginal.joint_rounding, groups)
        size = options.num_transport_samples
        signed = signed_transport(for_clouds, seen_axes(frame), draws, size, groups)
        lower = bounding.result()
        if _is_below(signed, lower, _LEAST_SIGNED):  # The laws differ along the short axes.
            signed = signed_transport(for_clouds, frame, draws, size, groups)
        if _is_below(signed, lower, _LEAST_SIGNED):
            signed = signed.doubting(_BELOW_LOWER)
        upper = _best_upper(flux, coupling, lower)
    if _is_below(upper, lower):
        upper = upper.doubting(_BELOW_LOWER)
    return {"joint_lower": lower, "joint_upper": upper, "sinkhorn_signed": signed}
