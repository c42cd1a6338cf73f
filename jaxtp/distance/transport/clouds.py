"""The joint W₁ between draws of two laws, beside its floor: the same between two samples of one."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxtp._core.cores import share_out
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.types import PerDraw
from jaxtp._numerics.estimate import mean_of_repeats
from jaxtp._numerics.statistics import resample
from jaxtp.distance.gap import NOT_CONVERGED, Finding
from jaxtp.distance.transport.coarse import Coarse, coarse_transport, typical_distance

REPLICATES = 8
_MOST_COPIES = 0.03
_MOST_LIFT = 2  # In standard errors.
_LIFTED = Reason(
    Cause.NOISE, "It is too near sinkhorn_floor, which noise alone gives. Use the joint bounds."
)
_HEAVY = Reason(
    Cause.HEAVY_TAILS,
    "The reference has no variance, so clouds miss its tails. Use the joint bounds.",
)


def _count_replicates(weights: PerDraw, size: int) -> int:
    """As many clouds as the draws fill with few copies, which would lift a cloud off the floor."""
    for count in range(REPLICATES, 2, -1):
        needed = count * size
        if np.maximum(needed * weights - 1, 0).sum() <= _MOST_COPIES * needed:
            return count
    return 2


def _finding(results: list[Coarse]) -> Finding:
    finding = Finding(mean_of_repeats([result.value for result in results]))
    converged = all(result.converged for result in results)
    return finding if converged else finding.doubting(NOT_CONVERGED)


def cloud_distances(
    random: np.random.Generator,
    f: Float[np.ndarray, " draws *shape"],
    weights: PerDraw,
    reference: Callable[[int], np.ndarray],
    size: int,
    has_variance: bool,
) -> dict[str, Finding]:
    """Average over clouds of `size` from disjoint stretches of `f`, and from `reference(count)`."""
    size = max(min(size, len(f) // 2), 1)
    replicates = _count_replicates(weights, size)
    firsts, seconds = reference(2 * replicates * size).reshape(2, replicates, size, -1)
    spread = typical_distance(firsts, seconds)
    # The chosen draws come in order, so each cloud is from a stretch of its own.
    clouds = f[resample(weights, replicates * size, random.random())].reshape(firsts.shape)

    def transport(index: int) -> tuple[Coarse, Coarse]:
        distance = coarse_transport(clouds[index], firsts[index], spread)
        floor = coarse_transport(seconds[index], firsts[index], spread)
        return distance, floor

    pairs = share_out(transport, range(replicates))
    distance = _finding([distance for distance, _ in pairs])
    floor = _finding([floor for _, floor in pairs])
    assert distance.estimate is not None and floor.estimate is not None
    (value, se), noise = distance.estimate, floor.estimate.value
    # The floor adds to the distance about as a perpendicular step would.
    if value <= 2 * noise or value - math.sqrt(value**2 - noise**2) > _MOST_LIFT * se:
        distance = distance.doubting(_LIFTED)
    if not has_variance:
        distance, floor = distance.doubting(_HEAVY), floor.doubting(_HEAVY)
    return {"sinkhorn": distance, "sinkhorn_floor": floor}
