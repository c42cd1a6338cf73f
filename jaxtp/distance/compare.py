"""Scoring a user's own draws against the limit or the exact finite posterior."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import as_count, as_floats, as_key, check_finite
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sampling import MIN_SAMPLES, DistanceOptions
from jaxtp._core.precision import driver_precision, to_host
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.types import Key, PerDraw, Shape
from jaxtp._numerics import statistics
from jaxtp._numerics.estimate import Jackknifed, count_groups, group_sums, jackknife_mean
from jaxtp._numerics.mixing import is_autocorrelated
from jaxtp._numerics.random import random_source
from jaxtp.distance.gap import USERS_DRAWS, Finding, Gap, all_absent, make_gap
from jaxtp.distance.joint.axes import MOST_AXES, frame_of
from jaxtp.distance.joint.bracket import best_lower, in_order, on_a_line
from jaxtp.distance.joint.projections import Body, Limit, Sample, basis_bound
from jaxtp.distance.marginal.cdfs import DrawsSide, LawSide
from jaxtp.distance.marginal.distance import MarginalDistance, marginal_distance
from jaxtp.distance.marginal.moments import moment_shifts
from jaxtp.distance.paired.tallies import probabilities_at
from jaxtp.distance.total_variation import TotalVariation, of_counts, of_labels
from jaxtp.distance.transport.clouds import REPLICATES, cloud_distances
from jaxtp.finite.diagnostics import Diagnostics, diagnose_chains, watched_points, weight_problems
from jaxtp.finite.outcomes import Probabilities
from jaxtp.finite.posterior import Draws, trace_of
from jaxtp.finite.predictive import law_by_chain
from jaxtp.finite.run.trace import by_chain
from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.joint import Joint
from jaxtp.model.laws.law import Law
from jaxtp.model.likelihoods.counts import Poisson
from jaxtp.model.likelihoods.labels import Labels

_FEWEST_DRAWS = 3
_OFF_LINE = 0.1  # Of the error of `marginal`. Draws that stray less from a line are on it.
_AS_A_CHAIN = Reason(
    Cause.CHAINS_DISAGREE,
    "The draws are autocorrelated, so they count as a chain. If they were sorted, shuffle them.",
)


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
    watched = table[:, watched_points(table.shape[1])]
    if num_chains == 1 and not is_autocorrelated(watched):
        result = Diagnostics(USERS_DRAWS, ess=len(table), r_hat=1.0)
    else:
        result = diagnose_chains(USERS_DRAWS, by_chain(watched, num_chains))
        if num_chains == 1 and not result.ok:
            result = result.noting(_AS_A_CHAIN)
    distinct = statistics.distinct_ess(weights, table)
    ess = min(distinct, result.ess / len(table) * statistics.weight_ess(weights))
    # A small ensemble's weights are too few to have a tail.
    has_tail = np.ptp(weights) and len(table) >= statistics.FEWEST_WEIGHTS
    shape = statistics.pareto_k(weights) if has_tail else None
    result = dataclasses.replace(result, ess=ess, pareto_k=shape)
    remedy = "Give more distinct draws, with more even weights."
    problems = weight_problems(ess, len(table), -math.inf if shape is None else shape, remedy)
    return result.noting(*problems) if result.ok else result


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
    if math.isnan(limit.law.mean):
        raise JaxtpError("The reference has no mean, and so no W₁: its df is at most 1.")
    return Law.single(limit.law.tabulated(), limit.loc, limit.scale), limit.loc.shape


class _Other(NamedTuple):
    """The reference's joint law: in coordinates, as clouds for Sinkhorn, and their largest size."""

    body: Body
    coordinates: Callable[[np.ndarray], np.ndarray]
    clouds: Callable[[int], np.ndarray]
    largest_cloud: float
    has_variance: bool


def _limit_as_other(random: np.random.Generator, joint: Joint, table: CdfTable) -> _Other:
    frame = frame_of(table.law, joint.loc, joint.scale_matrix)
    longest = frame.longest(MOST_AXES)
    return _Other(
        Limit(longest, table),
        coordinates=lambda f: longest.axes.T @ (f - frame.loc),
        clouds=lambda count: frame.sample(random, count),
        largest_cloud=math.inf,
        has_variance=table.has_variance,
    )


def _draws_as_other(pool: Float[np.ndarray, "draws points outputs"], table: CdfTable) -> _Other:
    everything = Sample(pool, np.full(len(pool), 1 / len(pool)))
    axes = np.linalg.eigh(everything.scatter()).eigenvectors[:, -MOST_AXES:]
    return _Other(
        everything._replace(f=axes.T @ pool),
        coordinates=lambda f: axes.T @ f,
        # Evenly and in order, so that the clouds come from separate stretches.
        clouds=lambda count: pool[np.arange(count) * len(pool) // count],
        largest_cloud=len(pool) // (2 * REPLICATES),
        has_variance=table.has_variance,
    )


def _by_output(f: np.ndarray) -> Float[np.ndarray, "draws points outputs"]:
    return f.reshape(*f.shape[:2], -1).astype(np.float64)


def _is_on_a_line(own: Sample, other: _Other, tolerance: float) -> bool:
    """Whether the mass of both laws is within `tolerance` of one line, on average."""
    cloud = other.clouds(MIN_SAMPLES).reshape(MIN_SAMPLES, -1)
    direction = np.linalg.svd(cloud - cloud[0], full_matrices=False).Vh[0]

    def off_line(points: np.ndarray) -> np.ndarray:
        offsets = points.reshape(len(points), -1) - cloud[0]
        return np.linalg.norm(offsets - np.outer(offsets @ direction, direction), axis=1)

    return bool(own.weights @ off_line(own.f) + off_line(cloud).mean() <= tolerance)


def _joint_findings(
    random: np.random.Generator,
    own: Sample,
    other: _Other,
    marginal: MarginalDistance,
    size: int,
    groups: int,
) -> dict[str, Finding]:
    if len(own.f) < MIN_SAMPLES:
        few = Finding.absent(Reason(Cause.FEW_DRAWS, f"It needs at least {MIN_SAMPLES} draws."))
        found = dict.fromkeys(["joint_lower", "sinkhorn", "sinkhorn_floor"], few)
    else:
        size = int(min(size, other.largest_cloud))
        found = cloud_distances(random, own.f, own.weights, other.clouds, size, other.has_variance)
    if _is_on_a_line(own, other, _OFF_LINE * marginal.mean.se):
        return found | on_a_line(marginal)
    if len(own.f) < MIN_SAMPLES:
        return found
    turned = own._replace(f=other.coordinates(own.f))
    # Where a few draws hold half of the weight, that half can neither choose nor score.
    balanced = (
        min(np.count_nonzero(half) for half in np.split(own.weights, [own.middle])) >= groups // 2
    )
    bounds = [basis_bound(turned, other.body, groups)] if balanced and turned.f.size else []
    return found | {"joint_lower": best_lower(marginal, bounds)}


def _discrete(
    own: Sample, side: LawSide, reference: Joint | Draws, groups: int
) -> TotalVariation | None:
    """The total variation, if the reference is of labels or counts."""
    if isinstance(reference, Joint):
        return None

    def mean(values: np.ndarray, weights: PerDraw) -> Jackknifed:
        sums = group_sums(weights[:, None, None] * values, groups)
        return jackknife_mean(sums, group_sums(weights, groups))

    trace = trace_of(reference)
    if isinstance(trace.likelihood, Labels):
        exact = np.asarray(trace.column(lambda record: record.observed[Probabilities.name]))
        drawn = probabilities_at(trace.likelihood, own.f)
        return of_labels(trace.likelihood, mean(drawn, own.weights), mean(exact, side.weights))
    if type(trace.likelihood) is Poisson:
        return of_counts(DrawsSide(own.f.reshape(len(own.f), -1), own.weights), side, groups)
    return None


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
    """The distances from your own draws of f to a reference.

    Of the joint ones it gives `joint_lower`, and `sinkhorn` with its floor; in one dimension,
    `joint_upper` too. `mean_error` and `spread_error` say whether the mean or the standard
    deviation is at fault. Draws of labels or counts as the reference add `total_variation`.

    `resolved` means that your draws' marginals differ from the reference by more than their noise,
    and `is_resolved("joint_lower")` that their joint law does. An exact sampler has neither.

    Args:
        key: The random key.
        f: Draws with shape (draws, points[, outputs]), with chains end to end.
        reference: `condition(...).joint(x_test)`, or a result of `sample_posterior`.
        log_weights: The logarithms of the draws' weights, if they have any.
        num_chains: The number of chains in `f`. With one, the draws count as independent, like
            the members of an ensemble, unless they are clearly autocorrelated.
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
    if isinstance(f, Draws):
        raise JaxtpError("The draws to score must be an array: give draws.f.")
    f = np.asarray(as_floats(f, "f"))
    law, shape = _marginal_law(reference)
    if f.shape[1:] != shape or len(f) < _FEWEST_DRAWS:
        raise JaxtpError(
            f"f has shape {f.shape}, but must be at least {_FEWEST_DRAWS} draws of shape {shape}."
        )
    check_finite(f, "f")
    num_chains = as_count(num_chains, "num_chains")
    if num_chains == len(f):  # Chains of one draw each are independent draws.
        num_chains = 1
    if num_chains > max(len(f) // 4, 1):
        raise JaxtpError(
            f"{len(f)} draws are too few for num_chains={num_chains}. If they are independent, "
            "leave it out."
        )
    size = as_count(num_transport_samples, "num_transport_samples")
    log_weights = np.zeros(len(f)) if log_weights is None else _as_log_weights(log_weights, len(f))

    table = f.reshape(len(f), -1).astype(np.float64)
    weights = statistics.normalised(log_weights)
    diagnostics = _diagnose(table, weights, num_chains)
    groups = count_groups(diagnostics.ess, len(f))
    if isinstance(reference, Draws):
        groups = min(groups, count_groups(reference.diagnostics.ess, law.count))
        diagnostics = diagnostics.noting(
            *(
                Reason(problem.code, f"In the reference: {problem}")
                for problem in reference.diagnostics.problems
            )
        )
    random = random_source(key)
    findings = all_absent(
        Reason(
            Cause.NOT_APPLICABLE,
            "It needs the law of each draw given its hidden layers, not just f.",
        )
    )
    with driver_precision(dtype):
        side = LawSide.of(law)
        marginal = marginal_distance(DrawsSide(table, weights), side, groups)
        shifts = moment_shifts(DrawsSide(table, weights), side, groups, shape)
        own = Sample(_by_output(f), weights)
        discrete = _discrete(own, side, reference, groups)
        if isinstance(reference, Joint):
            other = _limit_as_other(random, reference, side.table)
            findings |= _joint_findings(random, own, other, marginal, size, groups)
        elif reference.f is not None:
            other = _draws_as_other(_by_output(reference.f), side.table)
            findings |= _joint_findings(random, own, other, marginal, size, groups)
        else:
            findings = all_absent(
                Reason(Cause.NOT_APPLICABLE, "The reference was sampled with marginals_only.")
            )
    diagnostics.warn()
    findings |= marginal.findings()
    return make_gap(
        in_order(findings),
        marginal.by_point(shape),
        shifts,
        diagnostics,
        len(f),
        discrete=discrete and discrete.figures(shape),
    )
