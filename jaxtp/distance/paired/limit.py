"""Runs of a limit that has no closed form, and the held-out scores that they give."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxtp._core.options.sampling import AUTO, SamplerOptions
from jaxtp._core.progress import Report
from jaxtp._core.reasons import Reason, Reasons
from jaxtp._core.types import Key
from jaxtp._numerics.estimate import (
    Estimate,
    Jackknifed,
    grouped_mean,
    jackknife_se,
)
from jaxtp.distance import label_scores
from jaxtp.distance.held_out import HeldOut, Score, count_extended, log_mean, nll_of, rmse_of
from jaxtp.finite.observables import Observable
from jaxtp.finite.outcomes import (
    Normals,
    Probabilities,
    label_log_probs,
    log_densities,
    probabilities_for,
)
from jaxtp.finite.problem import Problem
from jaxtp.finite.run.driver import AnyRun, start_run
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.labels import Labels

_RESAMPLES = 64


def run_in_limit(
    key: Key, problem: Problem, options: SamplerOptions, observables: Sequence[Observable] = ()
) -> AnyRun:
    """A run of a problem's limit that has drawn nothing yet. It chooses its own method."""
    limit = dataclasses.replace(problem, widths=problem.widths[:0], observables=())
    return start_run(key, limit, dataclasses.replace(options, method=AUTO), observables)


def in_the_limit(problems: Reasons) -> Reasons:
    """The problems of the limit's own draws, marked as such."""
    return tuple(Reason(each.code, f"In the limit: {each}", each.remedies) for each in problems)


def score_names(likelihood: Likelihood) -> tuple[str, ...]:
    """The held-out scores that a likelihood with no closed form has."""
    if isinstance(likelihood, Labels):
        return "nll", "error_rate", "calibration_error"
    return ("nll", "rmse") if likelihood._needs_noise else ("nll",)


def _with_limit_error(score: Score, error: float) -> Score:
    return score._replace(row_error=math.hypot(score.row_error, error))


def _stepped(
    score: Callable[[np.ndarray, np.ndarray], float],
    finite: Jackknifed,
    limit: Jackknifed,
    y: np.ndarray,
) -> Score:
    """A jackknife fails on a score with steps, so the probabilities are moved by their errors."""

    def error(own: Jackknifed) -> float:
        moved = own.whole + math.sqrt(len(own.left_out) - 1) * (own.left_out - own.whole)
        return float(np.std([score(each, y) for each in moved]))

    rows = np.random.default_rng(0).integers(len(y), size=(_RESAMPLES, len(y)))
    shifts = [
        score(finite.whole[each], y[each]) - score(limit.whole[each], y[each]) for each in rows
    ]
    # That no row here is on different sides of a step does not show that none ever is.
    row_error = math.hypot(max(float(np.std(shifts)), 1 / y.size), error(limit))
    return Score(Estimate(score(finite.whole, y), error(finite)), score(limit.whole, y), row_error)


def _nll(finite: Jackknifed, limit: Jackknifed) -> Score:
    error = jackknife_se(limit.left_out.mean(axis=(1, 2)))
    return _with_limit_error(nll_of(finite, limit.whole), error)


def _of_labels(
    likelihood: Labels, runs: Sequence[AnyRun], y: np.ndarray, groups: int
) -> dict[str, Score]:
    means = [
        grouped_mean(
            np.asarray(run.column(lambda record: record.observed[Probabilities.name])), groups
        )
        for run in runs
    ]
    logs = [Jackknifed(*(label_log_probs(likelihood, each, y) for each in own)) for own in means]
    finite, limit = (Jackknifed(*map(likelihood._by_class, own)) for own in means)
    return {
        "nll": _nll(*logs),
        "error_rate": _stepped(label_scores.error_rate, finite, limit, y.astype(int)),
        "calibration_error": _stepped(label_scores.calibration_error, finite, limit, y.astype(int)),
    }


def _of_numbers(
    likelihood: Likelihood, runs: Sequence[AnyRun], y: np.ndarray, groups: int, unit: float
) -> dict[str, Score]:
    draws = [run.column(Normals.of) for run in runs]
    logs = [log_mean(log_densities(likelihood, y, own), groups) for own in draws]
    scores = {"nll": _nll(*logs).mapped(offset=math.log(unit))}
    if likelihood._needs_noise:
        finite, limit = (grouped_mean(np.asarray(own.loc), groups) for own in draws)
        error = rmse_of(limit, limit.whole, y).finite.se
        scores["rmse"] = _with_limit_error(rmse_of(finite, limit.whole, y), error).mapped(unit)
    return scores


def score_beside_limit(
    key: Key, run: AnyRun, ess: float, held_out: HeldOut, unit: float, report: Report
) -> tuple[dict[str, Score], Reasons]:
    """Each of `score_names`, as `score_held_out` gives them, and any problems of the limit's."""
    likelihood, count = run.problem.model.likelihood, count_extended(run, held_out)
    problem, observables = run.problem.at(held_out.x, joint=False), probabilities_for(likelihood)
    finite = run.continued_at(problem.observing(observables), count, report)
    limit = run_in_limit(
        key, problem, SamplerOptions(budget=run.sampler.options.budget), observables
    )
    limit.draw()
    diagnostics, y = limit.summary().diagnostics, np.asarray(held_out.y, np.float64)
    groups = run.sampler.count_groups(min(ess * count / run.tally.drawn, diagnostics.ess), count)
    if isinstance(likelihood, Labels):
        scores = _of_labels(likelihood, [finite, limit], y, groups)
    else:
        scores = _of_numbers(likelihood, [finite, limit], y, groups, unit)
    return scores, in_the_limit(diagnostics.problems)
