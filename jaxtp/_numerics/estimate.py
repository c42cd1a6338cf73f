"""Estimates, and their errors from a jackknife over consecutive groups of draws."""

import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy
from jaxtyping import Float

from jaxtp._core.types import PerDraw
from jaxtp._numerics.special import reciprocal

ErrorOf: TypeAlias = Callable[[Float[np.ndarray, " groups"]], float]
_FORMAT = re.compile(r"(?P<align>(.?[<>^])?)(?P<sign>[-+ ]?)(?P<width>\d*)(?P<number>.*)", re.S)
_MOST_DIGITS = 12  # Of a value whose error is zero, or only rounding.
_PLAIN_PLACES = range(-7, 4)  # The powers of ten of a last digit that need no exponent.


class Estimate(NamedTuple):
    """A Monte Carlo estimate, `value`, with its standard error, `se`.

    It prints the error to two digits, and the value to the same decimal place. `float` gives the
    value. A number's format applies to both, as in `f"{estimate:.4f}"`.
    """

    value: float
    se: float

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        return _to_its_error(self)

    def __format__(self, spec: str) -> str:
        parts = _FORMAT.fullmatch(spec)
        assert parts is not None  # Every part may be empty.
        sign, number = parts["sign"], parts["number"]
        text = f"{self.value:{sign}{number}} ± {self.se:{number}}" if sign or number else str(self)
        return format(text, parts["align"] + parts["width"])


def _leading_place(number: float) -> int:
    """The power of ten of a number's first digit."""
    return Decimal(str(number)).adjusted()


def _to_its_error(estimate: Estimate) -> str:
    """`value ± error`, both to the second significant digit of the error."""
    value, error = float(estimate.value), float(f"{estimate.se:.2g}")
    if not abs(value) / 10**_MOST_DIGITS < error < math.inf:
        return f"{value:.{_MOST_DIGITS}g} ± {error:.2g}"
    place = _leading_place(error) - 1
    value = round(value, -place) + 0.0  # The sum drops the sign of a zero.
    if place in _PLAIN_PLACES:
        decimals = max(-place, 0)
        return f"{value:.{decimals}f} ± {error:.{decimals}f}"
    if not value:
        return f"0 ± {error:.1e}"
    return f"{value:.{_leading_place(value) - place}e} ± {error:.1e}"


class Jackknifed(NamedTuple):
    """A quantity from all the draws, and the same with each group left out in turn."""

    whole: Float[np.ndarray, "*shape"]
    left_out: Float[np.ndarray, " groups *shape"]


class Halves(NamedTuple):
    """A figure as the first half of the draws gives it, and as the second does."""

    first: Estimate
    second: Estimate


def scaled(estimate: Estimate, factor: float) -> Estimate:
    """The estimate of a positive multiple."""
    return Estimate(estimate.value * factor, estimate.se * factor)


def count_groups(ess: float, count: int) -> int:
    """How many groups to make: many for a steady error, but each with several effective draws."""
    return min(int(np.clip(ess / 10, 8, 64)), count)


def group_sums(values: Float[np.ndarray, " draws *shape"], groups: int) -> np.ndarray:
    """Sums over consecutive groups of the first axis."""
    shortest, longer = divmod(len(values), groups)
    first, rest = np.split(values, [longer * (shortest + 1)])
    parts = (
        first.reshape(longer, shortest + 1, *values.shape[1:]),
        rest.reshape(groups - longer, shortest, *values.shape[1:]),
    )
    return np.concatenate([part.sum(axis=1) for part in parts])


def jackknife_mean(
    sums: Float[np.ndarray, " groups *shape"], weights: Float[np.ndarray, " groups"]
) -> Jackknifed:
    """The weighted mean, from each group's weighted sum and its total weight."""
    # One group can hold all the weight only when the sampler has collapsed, which it reports.
    others = np.maximum(weights.sum() - weights, 1e-12 * weights.sum())
    total = sums.sum(axis=0)
    return Jackknifed(total / weights.sum(), ((total - sums).T / others).T)


def grouped_mean(
    values: Float[np.ndarray, " draws *shape"], groups: int, weights: PerDraw | None = None
) -> Jackknifed:
    """The same from the draws themselves. Without `weights` they count alike."""
    weights = np.ones(len(values)) if weights is None else weights
    weighted = (np.asarray(values, np.float64).T * weights).T
    return jackknife_mean(group_sums(weighted, groups), group_sums(weights, groups))


def part_of_mean(
    mean: Jackknifed, weights: Float[np.ndarray, " groups"], groups: slice
) -> Jackknifed:
    """The weighted mean of some of the groups, from that of them all."""
    others = weights.sum() - weights[groups]
    sums = weights.sum() * mean.whole - (mean.left_out[groups].T * others).T
    return jackknife_mean(sums, weights[groups])


def controlled(
    sums: Float[np.ndarray, " groups *shape"],
    weights: Float[np.ndarray, " groups"],
    control: Float[np.ndarray, " groups *shape"],
) -> Float[np.ndarray, " groups *shape"]:
    """Groups' weighted sums with less noise, given sums of something whose mean is zero.

    The multiple that is taken off is fitted, so that a poor control cannot add noise. It is fitted
    again without each group, and the sums are those whose jackknife gives these results. So the
    error includes that of the fit.
    """
    groups = len(sums)
    residual = sums - np.multiply.outer(weights, sums.sum(axis=0) / weights.sum())
    centred = (control - control.mean(axis=0)).reshape(groups, -1)

    def left_out(products: Float[np.ndarray, "groups entries"]) -> Float[np.ndarray, " groups"]:
        # Leaving a group out also moves the mean of the others.
        own = products.sum(axis=1)
        return own.sum() - own * groups / max(groups - 1, 1)

    covariances = left_out(residual.reshape(groups, -1) * centred)
    multiples = covariances * reciprocal(left_out(centred**2))
    taken = (multiples * (control.sum(axis=0) - control).T).T  # From the sum of the other groups.
    return sums - (taken.sum(axis=0) / max(groups - 1, 1) - taken)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """The mean of independent estimates. If they differ by more than their errors, that counts."""
    values, errors = np.transpose(estimates)
    mean = mean_of_repeats(values)
    return Estimate(mean.value, max(mean.se, float(np.linalg.norm(errors) / len(errors))))


def best_of(candidates: Sequence[Halves]) -> Estimate:
    """The largest of several figures. Each half chooses one, and the other half scores it.

    Noise would lift a plain maximum above the truth. A noisy figure must lead by two errors.
    """
    usable = [each for each in candidates if np.isfinite(each).all()] or candidates
    by_first = max(usable, key=lambda each: each.first.value - 2 * each.first.se)
    by_second = max(usable, key=lambda each: each.second.value - 2 * each.second.se)
    return mean_of([by_second.first, by_first.second])


def mean_of_repeats(values: Sequence[float] | np.ndarray) -> Estimate:
    """The mean of independent repeats, with the error that their spread shows."""
    return Estimate(float(np.mean(values)), float(np.std(values, ddof=1) / math.sqrt(len(values))))


def jackknife_se(left_out: Float[np.ndarray, " groups"]) -> float:
    """The standard error of an estimate, from its values with each group left out in turn."""
    return float(math.sqrt(len(left_out) - 1) * np.std(left_out))


def covering_se(left_out: Float[np.ndarray, " groups"]) -> float:
    """The same, widened for its own noise, so that 1.96 of it to either side covers 95%."""
    return jackknife_se(left_out) * float(scipy.special.stdtrit(len(left_out) - 1, 0.975)) / 1.96


def serial_se(left_out: Float[np.ndarray, " groups"]) -> float:
    """The same for the stretches of a chain, which count any covariance with their neighbours."""
    offsets = left_out - left_out.mean()
    correlation = offsets[1:] @ offsets[:-1] * reciprocal(offsets @ offsets)
    return covering_se(left_out) * math.sqrt(1 + 2 * max(float(correlation), 0.0))


def weighted_mean(values: PerDraw, weights: PerDraw, groups: int) -> Estimate:
    """A posterior mean with its error."""
    mean = grouped_mean(values, groups, weights)
    return Estimate(float(mean.whole), jackknife_se(mean.left_out))
