"""The joint W₁ between draws of two laws, beside its floor: the same between two samples of one."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxtp.distance.transport import wasserstein
from jaxtp.finite.statistics import Estimate, normalised, resample

NUM_TRANSPORT_SAMPLES = 256
REPLICATES = 8
_EPSILON = 0.02  # Relative to the reference's spread. Coarse, but the same for both figures.


class Clouds(NamedTuple):
    """The two estimates, and whether every Sinkhorn run converged."""

    sinkhorn: Estimate
    floor: Estimate
    converged: bool


def cloud_distances(
    random: np.random.Generator,
    f: np.ndarray,
    log_weights: np.ndarray,
    reference: Callable[[int], np.ndarray],
    size: int,
) -> Clouds:
    """Average over clouds of `size` from disjoint stretches of `f`, and from `reference(count)`."""
    size = max(min(size, len(f) // 2), 1)
    replicates = int(np.clip(len(f) // size, 2, REPLICATES))
    others = reference(2 * replicates * size).reshape(2, replicates, size, -1)
    spread = np.linalg.norm(others[0] - others[1], axis=-1)
    epsilon = _EPSILON * float(np.median(spread)) or None
    results = []
    for stretch, first, second in zip(
        np.array_split(np.arange(len(f)), replicates), *others, strict=True
    ):
        chosen = stretch[resample(normalised(log_weights[stretch]), size, random.random())]
        cloud = f[chosen].reshape(size, -1).astype(first.dtype)
        results.append([wasserstein(side, first, epsilon=epsilon) for side in (cloud, second)])
    values = np.array([[result.value for result in pair] for pair in results], np.float64)
    errors = values.std(axis=0, ddof=1) / np.sqrt(replicates)
    sinkhorn, floor = map(Estimate, values.mean(axis=0).tolist(), errors.tolist())
    return Clouds(sinkhorn, floor, all(result.converged for pair in results for result in pair))
