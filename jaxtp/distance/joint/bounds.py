"""Bounds on the joint W₁ of a mixture of elliptical laws to their limit."""

import numpy as np

from jaxtp._core.cores import in_background
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.reasons import Cause, Reason
from jaxtp._numerics.estimate import Halves, mean_of
from jaxtp.distance.gap import Finding, judged
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.bracket import best_lower, is_clearly_below, on_a_line
from jaxtp.distance.joint.critic import critic_bound
from jaxtp.distance.joint.ellipses import Ellipses
from jaxtp.distance.joint.flux import Flux, flux_length, measure_flux
from jaxtp.distance.joint.paths import COARSE, FINE, paths_of
from jaxtp.distance.joint.potential import signed_bound
from jaxtp.distance.joint.projections import Limit, Mixed, basis_bound
from jaxtp.distance.marginal.distance import MarginalDistance

LIGHTER_TAIL = "Raise the prior's shape `a`, or choose a prior with a lighter tail."
_POINTS = 1024
_REFINED_POINTS = 4096
_MISSED = Reason(
    Cause.MISSED_MASS,
    "The finite posterior has mass where the limit's cloud has too few points, as it does in a "
    "narrow network or at many test points. Use joint_lower and joint_upper.",
)


def _lower_bounds(
    random: np.random.Generator, limit: Limit, draws: Ellipses, refine: bool, groups: int
) -> list[Halves]:
    frame, bounds = limit.frame, []
    if frame.dim:
        bounds.append(basis_bound(Mixed(limit, draws), limit, groups))
    if frame.dim and refine and np.isfinite(float(frame.law.variance)):
        bounds.append(critic_bound(random, frame, paths_of(random, frame, draws, COARSE), groups))
    return bounds


def flux_of(
    random: np.random.Generator, frame: Frame, draws: Ellipses, refine: bool, groups: int
) -> Flux:
    """The draws' mean flow of mass."""
    paths = paths_of(random, frame, draws, FINE if refine else COARSE)
    return measure_flux(random, frame, paths, _REFINED_POINTS if refine else _POINTS, groups)


def flux_bound(flux: Flux, rounding: float = 0.0) -> Finding:
    """The upper bound that a flux gives."""
    length, noise = flux_length(flux)
    return judged("joint_upper", length, noise + rounding)


def _best_upper(flux: Finding, coupling: Finding, lower: Finding) -> Finding:
    """The flux if it can be trusted and is clearly the better bound, or else the coupling."""
    assert flux.estimate is not None and coupling.estimate is not None
    # Where the draws' laws hardly overlap, an unresolved flux is a noisy copy of the coupling.
    to_beat = coupling.estimate.value / 2 if flux.doubts else coupling.estimate.value
    better = flux.estimate.value + 2 * flux.estimate.se < to_beat  # NaN is not.
    return flux if better and not is_clearly_below(flux, lower) else coupling


def flux_obstacle(frame: Frame) -> Reason | None:
    """Why no integral can be taken on random points, if there is a reason."""
    if not frame.complete:
        return Reason(
            Cause.TOO_LARGE,
            f"The test points span more than the {len(frame.scales)} directions that can be "
            "followed. Use fewer test points or draws.",
        )
    if not frame.dim:
        return Reason(Cause.NOT_APPLICABLE, "The limit has no variance at the test points.")
    if not np.isfinite(float(frame.law.variance)):
        return Reason(
            Cause.HEAVY_TAILS,
            f"The limit's tails are too heavy: it has no variance. {LIGHTER_TAIL}",
        )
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
    frame, rounding, size = limit.frame, marginal.joint_rounding, options.num_transport_samples
    if frame.is_line:
        return on_a_line(marginal)
    for_critic, for_flux, for_clouds = random.spawn(3)
    bounding = in_background(
        lambda: _lower_bounds(for_critic, limit, draws, options.refine, groups)
    )
    if (obstacle := flux_obstacle(frame)) is not None:
        return {
            "joint_lower": best_lower(marginal, bounding.result()),
            "joint_upper": coupling,
            "sinkhorn_signed": Finding.absent(obstacle),
        }
    flux = flux_of(for_flux, frame, draws, options.refine, groups)
    by_potential = []
    if (halves := signed_bound(for_clouds, frame, draws, flux, size)) is None:
        signed = Finding.absent(_MISSED)
    else:
        signed = judged("sinkhorn_signed", mean_of(halves), rounding)
        by_potential.append(halves)
    lower = best_lower(marginal, bounding.result() + by_potential)
    upper = _best_upper(flux_bound(flux, rounding), coupling, lower)
    return {"joint_lower": lower, "joint_upper": upper, "sinkhorn_signed": signed}
