"""The joint W₁ between draws of two laws, beside its floor: the same between two samples of one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._numerics.estimate import Estimate
from jaxtp._numerics.statistics import normalised, resample
from jaxtp._runtime.cores import share_out
from jaxtp._runtime.types import PerDraw
from jaxtp.distance.transport import Transport, wasserstein

REPLICATES = 8
_EPSILON = 0.02  # Relative to the reference's spread. Coarse, but the same for both figures.


class Clouds(NamedTuple):
    """The two estimates, and whether every Sinkhorn run converged."""

    sinkhorn: Estimate
    floor: Estimate
    converged: bool


def _mean(results: list[Transport]) -> Estimate:
    values = np.array([result.value for result in results], np.float64)
    return Estimate(float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values))))


def cloud_distances(
    random: np.random.Generator,
    f: Float[np.ndarray, " draws *shape"],
    log_weights: PerDraw,
    reference: Callable[[int], np.ndarray],
    size: int,
) -> Clouds:
    """Average over clouds of `size` from disjoint stretches of `f`, and from `reference(count)`."""
    size = max(min(size, len(f) // 2), 1)
    replicates = int(np.clip(len(f) // size, 2, REPLICATES))
    firsts, seconds = reference(2 * replicates * size).reshape(2, replicates, size, -1)
    spread = np.linalg.norm(firsts - seconds, axis=-1)
    epsilon = _EPSILON * float(np.median(spread)) or None
    clouds = []
    for stretch in np.array_split(np.arange(len(f)), replicates):
        chosen = stretch[resample(normalised(log_weights[stretch]), size, random.random())]
        clouds.append(f[chosen].reshape(size, -1).astype(firsts.dtype))

    def transport(index: int) -> tuple[Transport, Transport]:
        distance = wasserstein(clouds[index], firsts[index], epsilon=epsilon)
        floor = wasserstein(seconds[index], firsts[index], epsilon=epsilon)
        return distance, floor

    pairs = share_out(transport, range(replicates))
    return Clouds(
        sinkhorn=_mean([distance for distance, _ in pairs]),
        floor=_mean([floor for _, floor in pairs]),
        converged=all(result.converged for pair in pairs for result in pair),
    )
