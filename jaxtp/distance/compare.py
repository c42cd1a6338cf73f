"""The distances between any two posteriors: a user's own, the finite network's or the limit."""

import math
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import as_count, as_key
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.sampling import MIN_SAMPLES, DistanceOptions
from jaxtp._core.precision import driver_precision
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.types import Key
from jaxtp._numerics.estimate import ErrorOf, Estimate, Halves, covering_se, serial_se
from jaxtp._numerics.random import random_source
from jaxtp.distance.comparands import Comparand, JointSide, OfArray, OfDraws, OfLimit, Weighting
from jaxtp.distance.gap import Finding, Gap, all_absent, judged, make_gap
from jaxtp.distance.joint.bracket import best_lower, in_order, on_a_line
from jaxtp.distance.joint.projections import Sample, basis_bound
from jaxtp.distance.marginal.distance import MarginalDistance, marginal_distance
from jaxtp.distance.marginal.moments import moment_shifts
from jaxtp.distance.total_variation import TotalVariation, of_counts, of_labels
from jaxtp.distance.transport.clouds import cloud_distances
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.posterior import Draws
from jaxtp.limit.process import Process
from jaxtp.model.laws.joint import Joint
from jaxtp.model.laws.marginals import Marginals
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.counts import Poisson
from jaxtp.model.likelihoods.labels import Labels

Posterior: TypeAlias = ArrayLike | Draws | Joint | Process

_OFF_LINE = 0.1  # Of the error of `marginal`. Draws that stray less from a line are on it.
_QUADRATURE = 1e-3  # The relative error of a distance that has no noise.
_ROUNDING = 1e-9  # Of the same, relative to the scale of f.
_ONLY_F = Reason(
    Cause.NOT_APPLICABLE, "It needs the law of each draw given its hidden layers, not just f."
)
_MARGINALS_ONLY = Reason(Cause.NOT_APPLICABLE, "Some draws were sampled with marginals_only.")
_TOO_FEW = Reason(Cause.FEW_DRAWS, f"It needs at least {MIN_SAMPLES} draws.")


def _comparand(value: Posterior, name: str, weighting: Weighting, other: Posterior) -> Comparand:
    if isinstance(value, Process) and isinstance(other, Draws):
        value = value.joint(other.x_test)
    if isinstance(value, Process | Marginals):
        raise JaxtpError(
            f"{name} is a {type(value).__name__}. Give the limit's joint law at your points: "
            "condition(...).joint(x_test)."
        )
    if not isinstance(value, Draws | Joint):
        return OfArray(value, name, weighting)
    if weighting.is_given:
        raise JaxtpError(
            f"{weighting.prefix}log_weights and {weighting.prefix}num_chains describe an array, "
            f"and {name} is none. Leave them out."
        )
    return OfDraws(value, name) if isinstance(value, Draws) else OfLimit(value, name)


def _check_same_points(own: Comparand, reference: Comparand) -> None:
    if (own.points, own.outputs) != (reference.points, reference.outputs):
        raise JaxtpError(
            f"f has shape {own.whole_shape}, but the reference has shape {reference.whole_shape}. "
            "They must agree but for a first axis of draws, on which any chains lie end to end."
        )
    if own.x_test is None or reference.x_test is None:
        return
    if own.x_test.shape != reference.x_test.shape or not np.allclose(own.x_test, reference.x_test):
        raise JaxtpError("The two sides were drawn at different test points. Use one x_test.")


def _diagnostics(own: Comparand, reference: Comparand) -> Diagnostics:
    """Those of the first side that has draws, with the problems of both."""
    if not own.count:
        return reference.diagnostics
    theirs = reference.diagnostics.problems
    return own.diagnostics.noting(
        *(Reason(each.code, f"In the reference: {each}") for each in theirs)
    )


def _likelihood(
    own: Comparand, reference: Comparand, given: Likelihood | None
) -> Likelihood | None:
    """That of a new observation, unless the two sides differ in what kind of thing it is."""
    if not isinstance(given, Likelihood | None):
        raise JaxtpError(f"likelihood must be one of jaxtp.likelihoods, got {given!r}.")
    known = [each for each in (given, reference.likelihood, own.likelihood) if each is not None]
    if given is not None and len(set(map(repr, known))) > 1:
        raise JaxtpError(f"likelihood is {given!r}, but the draws have another. Leave it out.")
    if given is not None and given._count_outputs(1) not in (1, own.outputs):
        raise JaxtpError(f"{given!r} does not suit draws of shape {own.shape}.")
    return known[0] if len({type(each) for each in known}) == 1 else None


def _discrete(
    own: Comparand,
    reference: Comparand,
    likelihood: Likelihood | None,
    groups: int,
    error_of: ErrorOf,
) -> TotalVariation | None:
    """The total variation, for labels or counts."""
    if isinstance(likelihood, Labels):
        first, second = (each.probabilities(likelihood, groups) for each in (own, reference))
        return of_labels(likelihood, first, second, error_of)
    if type(likelihood) is Poisson:
        return of_counts(own.side, reference.side, groups, error_of)
    return None


def _is_on_a_line(own: Sample, other: JointSide, tolerance: float) -> bool:
    """Whether the mass of both laws is within `tolerance` of one line, on average."""
    cloud = other.clouds(MIN_SAMPLES).reshape(MIN_SAMPLES, -1)
    direction = np.linalg.svd(cloud - cloud[0], full_matrices=False).Vh[0]

    def off_line(points: np.ndarray) -> np.ndarray:
        offsets = points.reshape(len(points), -1) - cloud[0]
        return np.linalg.norm(offsets - np.outer(offsets @ direction, direction), axis=1)

    return bool(own.weights @ off_line(own.f) + off_line(cloud).mean() <= tolerance)


def _joint_findings(
    random: np.random.Generator,
    own: Comparand,
    reference: Comparand,
    marginal: MarginalDistance,
    size: int,
    groups: int,
) -> dict[str, Finding]:
    if not own.count:  # The distances are symmetric, and an exact law is better left unsampled.
        own, reference = reference, own
    sample, other = own.sample(random), reference.joint_side(random)
    if sample is None or other is None:
        return all_absent(_MARGINALS_ONLY)
    found = all_absent(_ONLY_F)
    is_enough = min(each.count or math.inf for each in (own, reference)) >= MIN_SAMPLES
    if is_enough:
        size = int(min(size, other.largest_cloud))
        has_variance = own.side.has_variance and reference.side.has_variance
        found |= cloud_distances(random, sample.f, sample.weights, other.clouds, size, has_variance)
    else:
        names = ["joint_lower", "sinkhorn", "sinkhorn_floor"]
        found |= dict.fromkeys(names, Finding.absent(_TOO_FEW))
    if _is_on_a_line(sample, other, _OFF_LINE * marginal.mean.se):
        return found | on_a_line(marginal)
    if not is_enough:
        return found
    turned = sample._replace(f=other.coordinates(sample.f))
    bodies = [each for each in (turned, other.body) if isinstance(each, Sample)]
    # Where a few draws hold half of the weight, that half can neither choose nor score.
    can_split = all(each.fewest_in_a_half >= groups // 2 for each in bodies)
    bounds = [basis_bound(turned, other.body, groups)] if can_split and turned.f.size else []
    lower = best_lower(marginal, bounds)
    if lower.estimate is not None and not lower.doubts:
        # Where the laws are the same, its noise has too long a tail for its error alone to judge.
        lower = judged("joint_lower", lower.estimate, marginal.noise)
    return found | {"joint_lower": lower}


def _marginal(
    own: Comparand, reference: Comparand, groups: int, error_of: ErrorOf
) -> MarginalDistance:
    if own.count or reference.count:
        return marginal_distance(own.side, reference.side, groups, error_of=error_of)
    found = marginal_distance(
        own.side, reference.side, groups, error_of=lambda values: _QUADRATURE * float(values.mean())
    )
    norm = Estimate(found.norm.value, _QUADRATURE * found.norm.value)
    rounding = _ROUNDING * reference.side.extent(0).scale
    return found._replace(norm_by_half=Halves(norm, norm), rounding=rounding)


def compare(
    key: Key,
    f: Posterior,
    reference: Posterior,
    *,
    log_weights: ArrayLike | None = None,
    num_chains: int = 1,
    reference_log_weights: ArrayLike | None = None,
    reference_num_chains: int = 1,
    likelihood: Likelihood | None = None,
    num_transport_samples: int = DistanceOptions.num_transport_samples,
    dtype: DTypeLike | None = None,
) -> Gap:
    """The distances between two posteriors of f, with errors that count the noise of both.

    Either side may be an array of draws, a result of `sample_posterior`, or the limit as
    `condition(...).joint(x_test)`. An array has shape (draws, points[, outputs]), with any chains
    end to end. The two sides must be independent.

    Of the joint distances it gives `joint_lower`, and `sinkhorn` with its floor; in one dimension,
    `joint_upper` too. `mean_error` and `spread_error` say whether the mean or the standard
    deviation is at fault. Labels and counts add `total_variation`.

    `resolved` means that the marginals differ by more than their noise, and
    `is_resolved("joint_lower")` that the joint laws do. An exact sampler has neither.

    Args:
        key: The random key.
        f: The posterior to score.
        reference: The one to score it against.
        log_weights: The logarithms of the weights of an array `f`, if it has any.
        num_chains: The number of chains in an array `f`. With one, the draws count as independent,
            like the members of an ensemble, unless they are clearly autocorrelated.
        reference_log_weights: The same for an array as the reference.
        reference_num_chains: Likewise.
        likelihood: For `total_variation`, where neither side is a result of `sample_posterior`.
        num_transport_samples: The size of the clouds given to Sinkhorn.
        dtype: `float64`, or `float32`.

    Example:
        ```python
        joint = jaxtp.condition(model, x, y).joint(x_test)
        too_wide = joint.loc + 1.5 * (joint.sample(key, 2000) - joint.loc)
        jaxtp.compare(jax.random.key(1), too_wide, joint).marginal
        ```
    """
    random = random_source(as_key(key))
    size = as_count(num_transport_samples, "num_transport_samples")
    with driver_precision(dtype):
        own = _comparand(f, "f", Weighting(log_weights, num_chains), reference)
        weighting = Weighting(reference_log_weights, reference_num_chains, "reference_")
        other = _comparand(reference, "The reference", weighting, f)
        _check_same_points(own, other)
        likelihood, shape = _likelihood(own, other, likelihood), other.shape
        groups = min(own.most_groups, other.most_groups)
        error_of = serial_se if own.is_chain or other.is_chain else covering_se

        marginal = _marginal(own, other, groups, error_of)
        shifts = moment_shifts(own.side, other.side, groups, shape)
        discrete = _discrete(own, other, likelihood, groups, error_of)
        findings = _joint_findings(random, own, other, marginal, size, groups)
    diagnostics = _diagnostics(own, other)
    diagnostics.warn()
    return make_gap(
        in_order(findings | marginal.findings()),
        marginal.by_point(shape),
        shifts,
        diagnostics,
        own.count or other.count,
        discrete=None if discrete is None else discrete.figures(shape),
    )
