"""Scoring a user's own draws against the limit or the exact finite posterior."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._numerics import statistics
from jaxtp._numerics.estimate import count_groups
from jaxtp._numerics.random import random_source
from jaxtp._options.sampling import MIN_SAMPLES, DistanceOptions
from jaxtp._runtime.checks import as_count, as_floats, as_key, check_finite
from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import cast, driver_precision, to_host
from jaxtp._runtime.types import Key, PerDraw, Shape
from jaxtp.distance.clouds import REPLICATES, Clouds, cloud_distances
from jaxtp.distance.gap import Gap, make_gap
from jaxtp.distance.marginal import marginal_distance
from jaxtp.distance.sides import DrawsSide, LawSide
from jaxtp.finite.diagnostics import Diagnostics, diagnose_chains, watched_points, weight_problems
from jaxtp.finite.mixture import law_by_chain
from jaxtp.finite.posterior import Draws, by_chain
from jaxtp.laws.joint import Joint
from jaxtp.laws.law import Law


def _as_log_weights(log_weights: ArrayLike, count: int) -> PerDraw:
    values = np.asarray(as_floats(log_weights, "log_weights"))
    if values.shape != (count,):
        raise JaxtpError(f"log_weights must have shape ({count},) like f, got {values.shape}.")
    if np.isneginf(values).all():
        raise JaxtpError("log_weights are all minus infinity.")
    values = np.maximum(values, values.max() - 1000)  # Minus infinity is a weight of zero.
    check_finite(values, "log_weights")
    return values


def _diagnose(
    table: Float[np.ndarray, "draws columns"], weights: PerDraw, num_chains: int
) -> Diagnostics:
    result = diagnose_chains("user", by_chain(table[:, watched_points(table.shape[1])], num_chains))
    distinct = statistics.distinct_ess(weights, table)
    ess = min(distinct, result.ess / len(table) * statistics.weight_ess(weights))
    shape = statistics.pareto_k(weights)
    result = dataclasses.replace(result, ess=ess, pareto_k=shape if np.ptp(weights) else None)
    return result.noting(*weight_problems(ess, len(table), shape)) if result.ok else result


def _marginal_law(reference: Joint | Draws) -> tuple[Law, Shape]:
    """The reference's marginals on the host, and their shape."""
    if isinstance(reference, Draws):
        return law_by_chain(reference.predictive), reference.predictive.mean.shape
    if not isinstance(reference, Joint):
        raise JaxtpError(
            "reference must be condition(...).joint(x_test) or a result of sample_posterior, "
            f"got {type(reference).__name__}."
        )
    limit = to_host(reference.marginals)
    if np.isnan(limit.law.mean):
        raise JaxtpError("The reference has no mean, and so no W₁: its df is at most 1.")
    return Law.single(limit.law, limit.loc, limit.scale), limit.loc.shape


def _clouds(
    key: Key,
    f: np.ndarray,
    log_weights: PerDraw,
    reference: Joint | Draws,
    size: int,
    dtype: np.dtype,
) -> Clouds | None:
    random = random_source(key)
    if isinstance(reference, Joint):
        joint = cast(reference, dtype)
        own_key = jax.random.fold_in(key, 1)
        return cloud_distances(
            random, f, log_weights, lambda count: np.asarray(joint.sample(own_key, count)), size
        )
    if reference.f is None:
        return None
    pool = reference.f.astype(dtype)

    def thinned(count: int) -> np.ndarray:
        """Evenly and in order, so that the clouds come from separate stretches."""
        return pool[np.arange(count) * len(pool) // count]

    return cloud_distances(
        random, f, log_weights, thinned, min(size, len(pool) // (2 * REPLICATES))
    )


def compare(
    key: Key,
    f: ArrayLike,
    reference: Joint | Draws,
    *,
    log_weights: ArrayLike | None = None,
    num_chains: int = 1,
    num_transport_samples: int = DistanceOptions.num_transport_samples,
    dtype: DTypeLike | None = None,
) -> Gap:
    """The distances from your own draws of f to a reference, without `coupling`.

    `resolved` means that your draws differ from the reference by more than their noise. So for
    an exact sampler it should be false.

    Args:
        key: The random key.
        f: Draws with shape (draws, points[, outputs]), with chains end to end.
        reference: `condition(...).joint(x_test)`, or a result of `sample_posterior`.
        log_weights: The logarithms of the draws' weights, if they have any.
        num_chains: The number of chains in `f`.
        num_transport_samples: The size of the clouds given to Sinkhorn.
        dtype: `float64`, or `float32`.

    Example:
        ```python
        joint = jaxtp.condition(model, x, y).joint(x_test)
        too_wide = joint.loc + 1.5 * (joint.sample(key, 2000) - joint.loc)
        jaxtp.compare(jax.random.key(1), too_wide, joint).marginal
        ```
    """
    key = as_key(key)
    f = np.asarray(as_floats(f, "f"))
    law, shape = _marginal_law(reference)
    if f.shape[1:] != shape or len(f) < MIN_SAMPLES:
        raise JaxtpError(
            f"f has shape {f.shape}, but must be at least {MIN_SAMPLES} draws of shape {shape}."
        )
    check_finite(f, "f")
    if as_count(num_chains, "num_chains") > len(f) // 4:
        raise JaxtpError(f"{len(f)} draws are too few for num_chains={num_chains}.")
    size = as_count(num_transport_samples, "num_transport_samples")
    log_weights = np.zeros(len(f)) if log_weights is None else _as_log_weights(log_weights, len(f))

    table = f.reshape(len(f), -1).astype(np.float64)
    weights = statistics.normalised(log_weights)
    diagnostics = _diagnose(table, weights, num_chains)
    groups = count_groups(diagnostics.ess, len(f))
    if isinstance(reference, Draws):
        groups = min(groups, count_groups(reference.diagnostics.ess, law.count))
        diagnostics = diagnostics.noting(
            *(f"In the reference: {problem}" for problem in reference.diagnostics.problems)
        )
    with driver_precision(dtype) as dtype:
        clouds = _clouds(key, f, log_weights, reference, size, dtype)
        marginal = marginal_distance(DrawsSide(table, weights), LawSide(law), groups)
    diagnostics.warn()
    return make_gap(marginal, None, clouds, diagnostics, len(f))
