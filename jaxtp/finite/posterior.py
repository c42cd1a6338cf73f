"""Exact draws from the posterior of a finite network."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike, DTypeLike

from jaxtp._core.checks import Width, as_key
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.option import takes
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import driver_precision, to_host
from jaxtp._core.progress import part_of, show_progress
from jaxtp._core.types import Key, PerDraw
from jaxtp._numerics.estimate import Estimate, grouped_mean
from jaxtp._numerics.running_mean import Mean
from jaxtp.finite.cost.job import Job
from jaxtp.finite.cost.shortfall import warn_of_budget
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.observables import Observable
from jaxtp.finite.outcomes import Outcomes, Probabilities, probabilities_for
from jaxtp.finite.predictive import Mixture
from jaxtp.finite.problem import build_problem, is_infinite
from jaxtp.finite.run.annealing import require_room_to_anneal
from jaxtp.finite.run.driver import PILOT_PART, AnyRun, start_run
from jaxtp.finite.run.evidence import evidence_of
from jaxtp.finite.run.kernel_means import Kernels, require_room_for_kernels
from jaxtp.finite.run.trace import LeftOut, Trace, inference_data
from jaxtp.model.model import Model
from jaxtp.model.weights import Weights
from jaxtp.nn.finite_network import unstack


@dataclasses.dataclass(frozen=True, repr=False)
class Draws:
    """The result of `sample_posterior`: equally weighted draws, with chains end to end.

    Attributes:
        f: Shape (num_samples, points[, outputs]); `None` with `marginals_only`.
        sigma2: Shape (num_samples,).
        predictive: The marginal laws of f, without the noise. They are more precise than
            statistics of `f`.
        weights: With `keep_weights`, `Weights` with the draws on a first axis.
        log_evidence: The finite network's ln p(y | x), with `value` and `se`. It is `None`
            unless it was asked for or the method is `importance`. In that last case `se` is
            infinite if the draws fail their checks. It is `None` too if annealing fails.
        diagnostics: Whether to trust the draws.
        num_chains: The number of chains; one for `importance`.
        x_test: The test inputs, as a matrix.
        kernels: With `keep_kernels`, each hidden layer's posterior mean Cˡ on the training rows,
            of shape (depth, rows, rows).
        kernels_se: Their standard errors. They are infinite if the draws fail their checks.
        probabilities: For labels, that of label 1 with shape (points,), or each class's with shape
            (points, classes). They are more precise than statistics of `f`.
        probabilities_se: Their standard errors, which are infinite in the same case.
        hyperparameters: The draws of each field that has a prior, such as `weight_var` with shape
            (num_samples, depth), or `noise_var` with shape (num_samples,).
    """

    f: Float[np.ndarray, "draws points *outputs"] | None
    sigma2: PerDraw
    predictive: Mixture
    weights: Weights | None
    log_evidence: Estimate | None
    diagnostics: Diagnostics
    num_chains: int
    x_test: Float[np.ndarray, "points features"]
    kernels: Float[np.ndarray, "depth rows rows"] | None = None
    kernels_se: Float[np.ndarray, "depth rows rows"] | None = None
    probabilities: Float[np.ndarray, " points *classes"] | None = None
    probabilities_se: Float[np.ndarray, " points *classes"] | None = None
    hyperparameters: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    _trace: Trace = dataclasses.field(kw_only=True, compare=False)

    def __repr__(self) -> str:
        return f"<{len(self.sigma2)} draws at {len(self.x_test)} points, {self.diagnostics}>"

    @functools.cached_property
    def noisy_predictive(self) -> Mixture | Outcomes:
        """The marginal laws of new observations. Score held-out targets by this one."""
        return self._trace.outcomes()

    def to_arviz(self) -> Any:
        """The draws for ArviZ, with axes (chain, draw, …), so that `az.loo` and its plots work.

        `posterior` has `f`, `sigma2` and any `hyperparameters`. `log_likelihood` has the log
        density of each training row given the hidden layers and the other rows, or with no closed
        form given f. The data are in `observed_data` and `constant_data`, and the sampler's
        statistics in `sample_stats`.
        """
        posterior = {"sigma2": self.sigma2, **self.hyperparameters}
        if self.f is not None:
            posterior["f"] = self.f
        return inference_data(posterior, self._trace, self.x_test, self.num_chains)


def trace_of(draws: Draws) -> Trace:
    """What the run left beside the draws."""
    return draws._trace


def _probabilities(run: AnyRun, diagnostics: Diagnostics) -> Mean | None:
    if not any(isinstance(each, Probabilities) for each in run.problem.observables):
        return None
    values = np.asarray(run.column(lambda record: record.observed[Probabilities.name]), np.float64)
    groups = run.sampler.count_groups(diagnostics.ess, len(values))
    mean = grouped_mean(values, groups)
    variance = (groups - 1) * mean.left_out.var(axis=0)
    return Mean(mean.whole, variance if diagnostics.ok and groups > 1 else variance + np.inf)


def collect(run: AnyRun) -> Draws:
    """The results of a finished run of equally weighted draws."""
    problem, summary = run.problem, run.summary()
    sigma2, f, stacked = run.column(lambda record: (record.sigma2, record.f, record.weights))
    weights = None
    if stacked is not None:
        # `unstack` parts the first axis, so the axis of like layers goes in front of the draws.
        hidden = jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), stacked.hidden)
        weights = Weights(unstack(stacked._replace(hidden=hidden)), np.log(sigma2))
    likelihood = None if problem.stand_in is None else to_host(problem.model.likelihood)
    is_one_label = problem.y.shape[1] < problem.outputs
    y = np.asarray(problem.y[:, 0] if is_one_label else problem.shaped(problem.y))
    trace = Trace(
        np.asarray(problem.x),
        y,
        run.laws(),
        run.store,
        run.order,
        likelihood,
        not len(problem.widths),
    )
    probabilities = _probabilities(run, summary.diagnostics)
    kernels = None if run.kernels is None else run.kernels.result()
    log_evidence = summary.log_evidence
    # Draws that have missed a part of the posterior do not show that in their spread.
    if not summary.diagnostics.ok and len(problem.x):
        if kernels is not None:
            kernels = kernels._replace(variance=np.full_like(kernels.variance, np.inf))
        if log_evidence is not None:
            log_evidence = log_evidence._replace(se=np.inf)
    return Draws(
        f=None if f is None else np.asarray(problem.shaped(f)),
        sigma2=np.asarray(sigma2),
        predictive=trace.mixture(),
        weights=weights,
        log_evidence=log_evidence,
        diagnostics=summary.diagnostics,
        num_chains=run.sampler.num_chains,
        x_test=np.asarray(problem.x_test),
        kernels=None if kernels is None else np.asarray(kernels.mean),
        kernels_se=None if kernels is None else np.sqrt(kernels.variance),
        probabilities=None
        if probabilities is None
        else np.asarray(problem.shaped(probabilities.mean)),
        probabilities_se=None
        if probabilities is None
        else np.sqrt(problem.shaped(probabilities.variance)),
        hyperparameters=trace.hyperparameters(),
        _trace=trace,
    )


@takes(SamplerOptions)
def sample_posterior(
    key: Key,
    model: Model,
    x: ArrayLike | None,
    y: ArrayLike | None,
    x_test: ArrayLike,
    *,
    width: Width | float,
    noise_scale: ArrayLike | None = None,
    keep_weights: bool = False,
    keep_kernels: bool = False,
    log_evidence: bool = False,
    dtype: DTypeLike | None = None,
    progress: bool = True,
    **options: object,
) -> Draws:
    """Draw f at `x_test`, and σ², from the exact posterior of the network at a finite width.

    If the diagnostics fail, this warns with a `SamplerWarning` and `diagnostics.ok` is false.

    Args:
        key: The random key.
        model: The network and its prior.
        x: Training inputs. `x=None, y=None` means the prior, which needs no `method`.
        y: Training targets.
        x_test: Where to draw f.
        width: One width, or one per hidden layer. `math.inf` gives the limit.
        noise_scale: Multiplies each training row's noise variance.
        keep_weights: Also return the weights, which take memory quadratic in the width.
        keep_kernels: Also return the hidden layers' mean kernels, each rows × rows.
        log_evidence: Estimate the log evidence with any method. That may double the time.
        dtype: `float64`, or `float32`, which is the default on a TPU.
        progress: Whether to show progress.
        **options: Those of `SamplerOptions`.

    Example:
        ```python
        draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=128)
        draws.predictive.mean, draws.diagnostics.ess
        ```
    """
    checked = SamplerOptions.of(options)
    with driver_precision(dtype) as dtype, show_progress("Sampling", progress) as report:
        key = as_key(key)
        problem = build_problem(
            model, x, y, x_test, width, dtype, checked, keep_weights, noise_scale
        )
        if keep_kernels and is_infinite(width):
            raise JaxtpError(
                "The limit's kernels are not random: kernel(net, x, layer=) gives them."
            )
        if keep_kernels:
            require_room_for_kernels(problem, checked.chain_count)
        warn_of_budget(Job.of(problem, checked, for_distance=False))
        observables: list[Observable] = [LeftOut()] if len(problem.x) else []
        observables += probabilities_for(problem.model.likelihood)
        if keep_kernels:
            observables.append(Kernels())
        run = start_run(key, problem, checked, observables, report=part_of(report, 0, PILOT_PART))
        anneals = log_evidence and not run.sampler.gives_evidence
        if anneals:
            require_room_to_anneal(run.sampler.target)
        drawn = 0.5 if anneals else 1.0
        run.draw(part_of(report, PILOT_PART, drawn))
        draws = collect(run)
        if log_evidence:
            estimate, problems = evidence_of(key, run, part_of(report, 0.5, 1))
            diagnostics = draws.diagnostics.noting(*problems)
            draws = dataclasses.replace(draws, log_evidence=estimate, diagnostics=diagnostics)
    draws.diagnostics.warn()
    return draws
