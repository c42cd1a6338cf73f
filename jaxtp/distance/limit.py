"""The distance from a finite network's posterior to its infinite-width limit."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.memory import require_memory
from jaxtp._runtime.precision import Array, driver_precision, to_host
from jaxtp._runtime.progress import Report, show_progress, silent
from jaxtp._runtime.random import random_source
from jaxtp.distance.clouds import NUM_TRANSPORT_SAMPLES, cloud_distances
from jaxtp.distance.gap import Gap, make_gap
from jaxtp.distance.marginal import (
    MarginalDistance,
    as_columns,
    components,
    count_groups,
    marginal_distance,
    weighted_mean,
)
from jaxtp.distance.observer import Observer
from jaxtp.finite.choice import choose_sampler
from jaxtp.finite.driver import Checkpoint, Run, rounding_error
from jaxtp.finite.posterior import standard_law
from jaxtp.finite.problem import (
    MIN_SAMPLES,
    NUM_CHAINS,
    NUM_SAMPLES,
    WORK,
    Options,
    Problem,
    build_problem,
)
from jaxtp.finite.statistics import normalised
from jaxtp.model.checks import as_count, as_key, as_parameter
from jaxtp.model.model import Model
from jaxtp.process.laws import Marginals
from jaxtp.process.process import Process, condition
from jaxtp.process.roots import symmetric_root

MAX_GROWTH = 256


@dataclasses.dataclass(frozen=True)
class DistanceOptions(Options):
    """How to measure: the arguments of `distance_to_limit` with these names."""

    rtol: float | None = None
    num_transport_samples: int = NUM_TRANSPORT_SAMPLES

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.num_samples, "num_samples", MIN_SAMPLES)
        size = as_count(self.num_transport_samples, "num_transport_samples")
        rtol = None if self.rtol is None else float(as_parameter(self.rtol, "rtol", positive=True))
        vars(self).update(rtol=rtol, num_transport_samples=size)


def check_has_mean(problem: Problem) -> None:
    """Refuse laws so heavy-tailed that W₁ is not defined."""
    df = standard_law(problem).df
    if df <= 1:
        raise JaxtpError(f"With {df:g} degrees of freedom there is no mean, and so no W₁. Raise a.")


def limit_of(problem: Problem) -> Process:
    """The limit that a problem's distances are measured to."""
    check_has_mean(problem)
    return condition(problem.model, problem.x, problem.y)


def _marginal(run: Run, limit: Marginals, groups: int) -> MarginalDistance:
    loc, problem = run.column("loc"), run.sampler.problem
    exact = components(float(limit.df), limit.loc[None], limit.scale[None, :, 0], np.ones(1))
    weights = normalised(run.column("log_weight"))
    mixture = components(float(standard_law(problem).df), loc, run.column("scale"), weights)
    if "loc_tangent" in run.store.names:
        mixture = mixture._replace(
            centre=exact,
            loc_tangent=run.column("loc_tangent").reshape(len(loc), -1),
            scale_tangent=as_columns(loc, run.column("scale_tangent")),
        )
    result = marginal_distance(mixture, exact, limit.loc.size, groups)
    # The jitter shifts every draw alike, which the jackknife cannot see.
    return result._replace(noise=result.noise + rounding_error(problem) * float(limit.scale.mean()))


def _draws_bytes(problem: Problem, count: int) -> float:
    return 80 * count * len(problem.x_test) * problem.y.shape[1]


def measure(
    key: Array,
    problem: Problem,
    limit: Process,
    options: DistanceOptions,
    report: Report = silent,
    checkpoint: Checkpoint | None = None,
) -> tuple[Gap, Run]:
    """The gap between a checked problem and `limit`, and the run that measured it."""
    require_memory(
        _draws_bytes(problem, options.num_samples),
        f"Distances from {options.num_samples:,} draws at {len(problem.x_test):,} points",
        "Use fewer test points or draws.",
        host=True,
    )
    sampler_key, cloud_key = jax.random.split(key)
    sampler = choose_sampler(sampler_key, problem, options, weighted=True)
    marginals = to_host(limit.predict(problem.x_test))
    joint = limit.joint(problem.x_test) if problem.joint else None
    root = None if joint is None else symmetric_root(joint.scale_matrix)
    control = getattr(sampler, "weighted", False)
    observer = Observer(marginals.law, marginals.loc, root, control)
    problem = dataclasses.replace(problem, observer=observer)
    sampler = dataclasses.replace(sampler, problem=problem)  # type: ignore[type-var]
    # A run that may be extended must stop at a whole iteration of its chains.
    unit = 1 if options.rtol is None else getattr(sampler, "num_chains", 1)
    run = Run(sampler, unit * math.ceil(options.num_samples / unit), report, checkpoint)

    while True:
        run.draw()
        diagnostics, count = run.diagnostics(), run.store.count
        groups = count_groups(diagnostics.ess, count)
        marginal = _marginal(run, marginals, groups)
        error = marginal.mean.se / (marginal.mean.value or math.inf)
        if options.rtol is None or error <= options.rtol:
            break
        wanted = count * float(np.clip(1.2 * (error / options.rtol) ** 2, 1.5, 8))
        affordable = count * options.budget * WORK / run.state.work
        most = min(MAX_GROWTH * options.num_samples, affordable, 2**31 / _draws_bytes(problem, 1))
        if count < run.target or most < 1.1 * count:
            diagnostics = diagnostics.noting(
                f"The budget was spent at {count:,} draws and a relative error of {error:.2g}, "
                f"above rtol={options.rtol:g}. Raise budget and num_samples, or rtol."
            )
            break
        run.target = unit * math.ceil(min(wanted, most) / unit)

    coupling = clouds = None
    if joint is not None:
        log_weights = run.column("log_weight")
        coupling = weighted_mean(run.column("coupling"), normalised(log_weights), groups)
        clouds = cloud_distances(
            random_source(cloud_key),
            run.column("f"),
            log_weights,
            lambda size: np.asarray(joint.sample(cloud_key, size)),
            options.num_transport_samples,
        )
    return make_gap(marginal, coupling, clouds, diagnostics, count), run


def distance_to_limit(
    key: Array,
    model: Model,
    x: Any,
    y: Any,
    x_test: Any,
    *,
    width: Any,
    method: str = "auto",
    num_samples: int = NUM_SAMPLES,
    num_chains: int = NUM_CHAINS,
    num_warmup: int | None = None,
    keep_weights: bool = False,
    marginals_only: bool = False,
    out_size: int | None = None,
    layer: int | None = None,
    budget: float = 1.0,
    rtol: float | None = None,
    num_transport_samples: int = NUM_TRANSPORT_SAMPLES,
    dtype: Any = None,
    progress: bool = True,
) -> Gap:
    """The Wasserstein distances from the posterior at a finite width to the limit, at `x_test`.

    It takes the arguments of `sample_posterior`, and two more. `keep_weights` has no effect,
    since no draws are returned.

    `rtol` keeps drawing until `marginal` has that relative standard error. It gives up, with
    a warning and `resolved` false, when `budget` is spent, at 256 × `num_samples` draws, or at
    2 GB of draws. `num_transport_samples` is the size of the clouds given to Sinkhorn.

    Example:
        ```python
        gap = jaxtp.distance_to_limit(key, model, x, y, x_test, width=128)
        gap.marginal.value, gap.marginal.se, gap.resolved
        ```
    """
    key = as_key(key)
    options = DistanceOptions(
        method, num_samples, num_chains, num_warmup, budget, rtol, num_transport_samples
    )
    with driver_precision(dtype) as dtype, show_progress("Measuring", progress) as report:
        shape: dict[str, Any] = {
            "marginals_only": marginals_only,
            "out_size": out_size,
            "layer": layer,
        }
        problem = build_problem(model, x, y, x_test, width, dtype, **shape)
        gap = measure(key, problem, limit_of(problem), options, report)[0]
    gap.diagnostics.warn()
    return gap
