"""Bounds on the joint W₁ of a mixture of elliptical laws to their limit."""

from typing import NamedTuple

import numpy as np

from jaxtp._core.cores import in_background
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.reasons import Cause, Reason
from jaxtp._numerics.estimate import Halves, mean_of
from jaxtp.distance.gap import Finding, judged
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.joint.bracket import best_lower, is_clearly_below, on_a_line
from jaxtp.distance.joint.circulation import straightened_length
from jaxtp.distance.joint.critic import QUICK, THOROUGH, critic_bound
from jaxtp.distance.joint.ellipses import Ellipses
from jaxtp.distance.joint.flux import Flux, flux_length, measure_flux
from jaxtp.distance.joint.paths import COARSE, FINE, paths_of
from jaxtp.distance.joint.potential import signed_bound
from jaxtp.distance.joint.projections import Limit, Mixed, basis_bound
from jaxtp.distance.joint.radial import radial_bound
from jaxtp.distance.marginal.distance import MarginalDistance

LIGHTER_TAIL = "Raise the prior's shape `a`, or choose a prior with a lighter tail."
_FEW_DIMENSIONS = 16  # In more, points cost more and say less.
_POINTS = 1024
_MORE_POINTS = 4  # The factor for few dimensions, and again for `refine`.
_MISSED = Reason(
    Cause.MISSED_MASS,
    "The finite posterior has mass where the limit's cloud has too few points, as it does in a "
    "narrow network or at many test points. Use joint_lower and joint_upper.",
)


class Bounds(NamedTuple):
    """Lower bounds, and unless there is a `flux_obstacle`, the flux and its upper bound."""

    lower: list[Halves]
    flux: Flux | None = None
    upper: Finding | None = None


def _bounds_without_flux(
    random: np.random.Generator, limit: Limit, draws: Ellipses, groups: int
) -> list[Halves]:
    frame, bounds = limit.frame, []
    if frame.dim:
        bounds.append(basis_bound(Mixed(limit, draws), limit, groups))
    if frame.dim > 1 and draws.own_shape is None and np.isfinite(float(frame.law.variance)):
        bounds.append(radial_bound(random, frame, draws, groups))
    return bounds


def _flux_bound(frame: Frame, flux: Flux, rounding: float) -> Finding:
    length, noise = flux_length(flux)
    finding = judged("joint_upper", length, noise + rounding)
    if finding.doubts:
        return finding
    shorter = straightened_length(frame, flux)
    return Finding(shorter) if shorter.value + shorter.se < length.value else finding


def bounds_of(
    random: np.random.Generator,
    limit: Limit,
    draws: Ellipses,
    groups: int,
    refine: bool = False,
    rounding: float = 0.0,
) -> Bounds:
    """Those that the draws' joint laws give."""
    frame = limit.frame
    for_radii, for_flux, for_critic = random.spawn(3)
    without_flux = in_background(lambda: _bounds_without_flux(for_radii, limit, draws, groups))
    if flux_obstacle(frame) is not None:
        return Bounds(without_flux.result())
    is_small = frame.dim <= _FEW_DIMENSIONS
    paths = paths_of(for_flux, frame, draws, FINE if refine else COARSE)
    points = _MORE_POINTS * _POINTS if is_small else _POINTS
    if refine:
        points *= _MORE_POINTS
    flux = measure_flux(for_flux, frame, paths, points, groups)
    upper = in_background(lambda: _flux_bound(frame, flux, rounding))
    by_critic = []
    if is_small or refine:
        by_critic.append(critic_bound(for_critic, flux, THOROUGH if refine else QUICK))
    return Bounds(without_flux.result() + by_critic, flux, upper.result())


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
    for_bounds, for_clouds = random.spawn(2)
    bounds = bounds_of(for_bounds, limit, draws, groups, options.refine, rounding)
    if (obstacle := flux_obstacle(frame)) is not None:
        return {
            "joint_lower": best_lower(marginal, bounds.lower),
            "joint_upper": coupling,
            "sinkhorn_signed": Finding.absent(obstacle),
        }
    assert bounds.flux is not None and bounds.upper is not None
    by_potential = []
    if (halves := signed_bound(for_clouds, frame, draws, bounds.flux, size)) is None:
        signed = Finding.absent(_MISSED)
    else:
        signed = judged("sinkhorn_signed", mean_of(halves), rounding)
        by_potential.append(halves)
    lower = best_lower(marginal, bounds.lower + by_potential)
    upper = _best_upper(bounds.upper, coupling, lower)
    return {"joint_lower": lower, "joint_upper": upper, "sinkhorn_signed": signed}
