"""How well a finite network predicts held-out rows, beside its limit."""

import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float
from scipy import special

from jaxtp._core.precision import to_host
from jaxtp._core.progress import Report
from jaxtp._core.types import Inputs, Targets
from jaxtp._numerics.estimate import (
    Estimate,
    Jackknifed,
    group_sums,
    jackknife_mean,
    jackknife_se,
    mean_of_repeats,
)
from jaxtp.finite.run.driver import AnyRun
from jaxtp.finite.samplers.proposals import proposal_cost
from jaxtp.limit.process import Process
from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.law import Components, Law

SCORES = ("nll", "rmse", "coverage")
COVERED = 0.9
_FEWEST_DRAWS = 256
SHARE_OF_WORK = 0.5
_FREE_WORK = 4e9  # A few seconds.
_BLOCK_VALUES = 512

PerValue = Float[np.ndarray, "rows outputs"]


class HeldOut(NamedTuple):
    """Rows that the network does not train on."""

    x: Inputs
    y: Targets


class Score(NamedTuple):
    """One score of a finite network and of its limit.

    Attributes:
        finite: The finite network's on these rows, with its Monte Carlo error.
        limit: The limit's on the same rows, which is exact if it has a closed form.
        row_error: The standard error that the choice of rows gives to the difference of the two.
            It includes any Monte Carlo error of the limit's.
    """

    finite: Estimate
    limit: float
    row_error: float

    @property
    def shift(self) -> Estimate:
        """The finite network's less the limit's, with both kinds of error."""
        return Estimate(self.finite.value - self.limit, math.hypot(self.finite.se, self.row_error))

    def mapped(self, factor: float = 1.0, offset: float = 0.0) -> "Score":
        """The same in other units."""
        finite = Estimate(factor * self.finite.value + offset, factor * self.finite.se)
        return Score(finite, factor * self.limit + offset, factor * self.row_error)


class _Predictions(NamedTuple):
    """At each held-out value: the log density, the distribution function, and the mean."""

    log_density: Jackknifed
    cdf: Jackknifed
    mean: Jackknifed


def count_extended(run: AnyRun, held_out: HeldOut) -> int:
    """Held-out rows may be many times the others, so only some of the draws are extended."""
    target = run.sampler.target.with_problem(run.problem.at(held_out.x, joint=False))
    drawn, work = run.tally.drawn, run.tally.work
    each = work / drawn + proposal_cost(target).work
    affordable = max(SHARE_OF_WORK * work, _FREE_WORK) / each
    return int(min(max(affordable, _FEWEST_DRAWS, run.sampler.num_chains), drawn))


def log_mean(values: Float[np.ndarray, "draws rows outputs"], groups: int) -> Jackknifed:
    """The logarithm of the mean of exponentials. One draw may hold nearly all of it."""
    parts = np.array_split(values, groups)
    sums = np.array([special.logsumexp(part, axis=0) for part in parts])
    left_out = [
        special.logsumexp(np.delete(sums, group, axis=0), axis=0) - np.log(len(values) - len(part))
        for group, part in enumerate(parts)
    ]
    return Jackknifed(special.logsumexp(sums, axis=0) - np.log(len(values)), np.array(left_out))


def _finite_predictions(run: AnyRun, y: PerValue, groups: int) -> _Predictions:
    law, shapes = run.laws()
    table, sizes = CdfTable(law), group_sums(np.ones(run.store.count), groups)

    def block(rows: slice) -> _Predictions:
        loc, scale, noise = run.column(
            lambda record: (record.loc[:, rows], record.scale[:, rows], record.noise_scale)
        )
        scale = np.hypot(scale, noise[:, None], dtype=np.float64)[..., None]
        own_shape = run.column(lambda record: record.own_shape)
        components = Components(np.ones(len(loc)), loc, scale, own_shape).before(y.ndim)
        log_density = np.asarray(components.log_prob(y[rows], law, shapes))
        below = np.asarray(components.cdf(y[rows], table, shapes))
        return _Predictions(
            log_mean(log_density, groups),
            jackknife_mean(group_sums(below, groups), sizes),
            jackknife_mean(group_sums(np.asarray(loc, np.float64), groups), sizes),
        )

    size = math.ceil(_BLOCK_VALUES / y.shape[1])
    blocks = [block(slice(start, start + size)) for start in range(0, len(y), size)]
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=-2), *blocks)


def _row_error(differences: PerValue) -> float:
    return mean_of_repeats(differences.mean(axis=1)).se


def nll_of(log_density: Jackknifed, limit: PerValue) -> Score:
    """From the two log densities of each value."""
    error = jackknife_se(log_density.left_out.mean(axis=(1, 2)))
    finite = Estimate(-float(log_density.whole.mean()), error)
    return Score(finite, -float(limit.mean()), _row_error(log_density.whole - limit))


def rmse_of(mean: Jackknifed, limit: PerValue, y: PerValue) -> Score:
    """From the two means."""
    squares, limit_squares = (mean.whole - y) ** 2, (limit - y) ** 2
    value, limit_value = math.sqrt(squares.mean()), math.sqrt(limit_squares.mean())
    error = jackknife_se(np.sqrt(np.mean((mean.left_out - y) ** 2, axis=(1, 2))))
    # The difference of two roots is that of their squares over their sum.
    row_error = _row_error(squares - limit_squares) / (value + limit_value or 1)
    return Score(Estimate(value, error), limit_value, row_error)


def _coverage(cdf: Jackknifed, limit: PerValue) -> Score:
    def margin(levels: PerValue) -> PerValue:
        return COVERED / 2 - np.abs(levels - 0.5)

    inside, limit_inside = 1.0 * (margin(cdf.whole) >= 0), 1.0 * (margin(limit) >= 0)
    # A jackknife fails on a count, so its error is from each value's chance of changing sides.
    noise = math.sqrt(len(cdf.left_out) - 1) * cdf.left_out.std(axis=0)
    chance = special.ndtr(margin(cdf.whole) / np.maximum(noise, 1e-12))
    error = round(math.sqrt(np.sum(chance * (1 - chance))), 3) / chance.size
    # That no value here is inside just one of the two intervals does not show that none ever is.
    row_error = max(_row_error(inside - limit_inside), 1 / chance.size)
    return Score(Estimate(float(inside.mean()), error), float(limit_inside.mean()), row_error)


def score_held_out(
    run: AnyRun, ess: float, limit: Process, held_out: HeldOut, unit: float, report: Report
) -> dict[str, Score]:
    """Each of `SCORES`, for a target that is `unit` times y. `ess` is the run's effective size."""
    y = np.asarray(held_out.y, np.float64)
    count = count_extended(run, held_out)
    extended = run.continued_at(run.problem.at(held_out.x, joint=False), count, report)
    groups = run.sampler.count_groups(ess * count / run.tally.drawn, count)
    finite = _finite_predictions(extended, y, groups)
    exact = to_host(limit.predict(held_out.x, noisy=True))
    loc, scale = (np.asarray(each, np.float64) for each in (exact.loc, exact.scale))
    law = Law.single(exact.law.tabulated(), loc, scale)
    return {
        "nll": nll_of(finite.log_density, np.asarray(law.log_prob(y))).mapped(
            offset=math.log(unit)
        ),
        "rmse": rmse_of(finite.mean, loc, y).mapped(factor=unit),
        "coverage": _coverage(finite.cdf, np.asarray(law.cdf(y))),
    }
