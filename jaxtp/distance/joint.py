"""The joint W₁ of a mixture of elliptical laws to their limit: two bounds, and an estimate."""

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
from jaxtp.distance.signed import signed_transport

_POINTS = 1024
_REFINED_POINTS = 4096


def best_lower(marginal: MarginalDistance, bounds: list[Estimate]) -> Finding:
    """The largest of the lower bounds, those of the marginals included."""
    best = max([marginal.norm, *(bound for bound in bounds if np.isfinite(bound).all())])
    finding = judged("joint_lower", best, marginal.rounding)
    if best.value >= marginal.largest.value:
        return finding
    # Noise can lift a maximum above the truth, so the error reaches down to the unbiased bound.
    lift = marginal.largest.value - best.value
    lifted = Estimate(marginal.largest.value, max(marginal.largest.se, best.se, lift))
    return Finding(lifted, finding.doubts)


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
    if frame.dim and refine:
        bounds.append(critic_bound(random, frame, paths_of(random, frame, draws, COARSE), groups))
    return best_lower(marginal, bounds)


def _flux_bound(
    random: np.random.Generator,
    frame: Frame,
    draws: Ellipses,
    refine: bool,
    rounding: float,
    groups: int,
) -> Finding:
    paths = paths_of(random, frame, draws, FINE if refine else COARSE)
    flux = measure_flux(random, frame, paths, _REFINED_POINTS if refine else _POINTS, groups)
    length, noise = flux_length(flux)
    return judged("joint_upper", length, noise + rounding)


def _lesser(flux: Finding, coupling: Finding) -> Finding:
    """The flux, unless it is not clearly the better bound."""
    assert flux.estimate is not None and coupling.estimate is not None
    reach = flux.estimate.value + 2 * flux.estimate.se
    if flux.doubts:  # Where the draws' laws hardly overlap, it is a noisy copy of the coupling.
        reach *= 2
    return flux if reach < coupling.estimate.value else coupling  # So NaN gives the coupling.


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
    lower = in_background(
        lambda: _lower(for_critic, limit, draws, marginal, options.refine, groups)
    )
    upper = coupling
    if not frame.complete:
        signed = Finding.absent(
            f"The test points span more than the {len(frame.scales)} directions that can be "
            "followed, so joint_upper is only the coupling. Use fewer test points or draws."
        )
    elif not frame.dim:
        signed = Finding.absent("The limit has no variance at the test points.")
    else:
        flux = _flux_bound(for_flux, frame, draws, options.refine, marginal.rounding, groups)
        upper = _lesser(flux, coupling)
        signed = signed_transport(for_clouds, frame, draws, options.num_transport_samples, groups)
    return {"joint_lower": lower.result(), "joint_upper": upper, "sinkhorn_signed": signed}
