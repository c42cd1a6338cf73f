"""Scoring a user's own draws against the limit or the exact finite posterior."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import Array, cast, driver_precision, to_host
from jaxtp._runtime.random import random_source
from jaxtp.distance.clouds import NUM_TRANSPORT_SAMPLES, REPLICATES, cloud_distances
from jaxtp.distance.gap import Gap, make_gap
from jaxtp.distance.marginal import Points, components, count_groups, marginal_distance
from jaxtp.finite import statistics
from jaxtp.finite.diagnostics import Diagnostics, diagnose_chains, watched_points, weight_problems
from jaxtp.finite.posterior import Draws, by_chain
from jaxtp.finite.problem import MIN_SAMPLES
from jaxtp.model.checks import as_count, as_floats, as_key, check_finite
from jaxtp.process.laws import Joint


def _as_log_weights(log_weights: Any, count: int) -> np.ndarray:
    values = as_floats(log_weights, "log_weights")
    if values.shape != (count,):
        raise JaxtpError(f"log_weights must have shape ({count},) like f, got {values.shape}.")
    if np.isneginf(values).all():
        raise JaxtpError("log_weights are all minus infinity.")
    values = np.maximum(values, values.max() - 1000)  # Minus infinity is a weight of zero.
    check_finite(values, "log_weights")
    return values


def _diagnose(table: np.ndarray, weights: np.ndarray, num_chains: int) -> Diagnostics:
    result = diagnose_chains("user", by_chain(table[:, watched_points(table.shape[1])], num_chains))
    # Copies of one draw count as one heavier draw, wherever they stand.
    source = np.unique(table, axis=0, return_inverse=True)[1].ravel()
    distinct = statistics.weight_ess(np.bincount(source, weights))
    ess = min(distinct, result.ess / len(table) * statistics.weight_ess(weights))
    shape = statistics.pareto_k(weights)
    result = dataclasses.replace(result, ess=ess, pareto_k=shape if np.ptp(weights) else None)
    return result.noting(*weight_problems(ess, len(table), shape)) if result.ok else result


def compare(
    key: Array,
    f: Any,
    reference: Joint | Draws,
    *,
    log_weights: Any = None,
    num_chains: int = 1,
    num_transport_samples: int = NUM_TRANSPORT_SAMPLES,
    dtype: Any = None,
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
    key, f = as_key(key), as_floats(f, "f")
    if isinstance(reference, Joint):
        shape, limit = reference.loc.shape, to_host(reference.marginals)
        if not limit.df > 1:
            raise JaxtpError("The reference has no mean, and so no W₁: its df is at most 1.")
        df, loc, scale = (
            float(limit.df),
            limit.loc[None],
            limit.scale.reshape(1, shape[0], -1)[..., 0],
        )
    elif isinstance(reference, Draws):
        df, loc, scale = reference.predictive.components()
        shape = loc.shape[1:]
    else:
        raise JaxtpError(
            "reference must be condition(...).joint(x_test) or a result of sample_posterior, "
            f"got {type(reference).__name__}."
        )
    if f.shape[1:] != shape or len(f) < MIN_SAMPLES:
        raise JaxtpError(
            f"f has shape {f.shape}, but must be at least {MIN_SAMPLES} draws of shape {shape}."
        )
    check_finite(f, "f")
    if as_count(num_chains, "num_chains") > len(f) // 4:
        raise JaxtpError(f"{len(f)} draws are too few for num_chains={num_chains}.")
    size = as_count(num_transport_samples, "num_transport_samples")
    log_weights = np.zeros(len(f)) if log_weights is None else _as_log_weights(log_weights, len(f))

    table, weights = f.reshape(len(f), -1).astype(np.float64), statistics.normalised(log_weights)
    diagnostics = _diagnose(table, weights, num_chains)
    groups = count_groups(diagnostics.ess, len(f))
    random, clouds = random_source(key), None
    with driver_precision(dtype) as dtype:
        if isinstance(reference, Joint):
            joint, own = cast(reference, dtype), jax.random.fold_in(key, 1)
            clouds = cloud_distances(
                random, f, log_weights, lambda count: np.asarray(joint.sample(own, count)), size
            )
        else:
            groups = min(groups, count_groups(reference.diagnostics.ess, len(loc)))
            diagnostics = diagnostics.noting(
                *(f"In the reference: {problem}" for problem in reference.diagnostics.problems)
            )
            if reference.f is not None:
                pool = reference.f.astype(dtype)
                # Evenly thinned and in order, so that the clouds come from separate stretches.
                clouds = cloud_distances(
                    random,
                    f,
                    log_weights,
                    lambda count: pool[np.arange(count) * len(pool) // count],
                    min(size, len(pool) // (2 * REPLICATES)),
                )
    other = components(df, loc, scale, np.full(len(loc), 1 / len(loc)))
    marginal = marginal_distance(Points(table, weights), other, table.shape[1], groups)
    diagnostics.warn()
    return make_gap(marginal, None, clouds, diagnostics, len(f))
