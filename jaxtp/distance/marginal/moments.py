"""How much of the difference between two laws is in their means, and how much in their spreads."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.types import Shape
from jaxtp._numerics.estimate import Estimate, Jackknifed, jackknife_se, mean_of_repeats
from jaxtp.distance.marginal.cdfs import DrawsSide, LawSide


class Shift(NamedTuple):
    """A moment less the reference's, at each point with its error, and the mean of its size."""

    values: Float[np.ndarray, " points *outputs"]
    errors: Float[np.ndarray, " points *outputs"]
    size: Estimate


class MomentShifts(NamedTuple):
    """Those of the mean and the standard deviation. A law with no variance has no `std`."""

    mean: Shift
    std: Shift | None


def _shift(own: Jackknifed, other: Jackknifed, shape: Shape) -> Shift:
    whole, left_out = own.whole - other.whole, own.left_out - other.left_out
    groups = len(left_out)
    errors = np.sqrt(groups - 1) * left_out.std(axis=0)
    # Noise would bias a mean of sizes upwards, so each group takes its signs from the others.
    alone = groups * whole - (groups - 1) * left_out
    size = mean_of_repeats(np.mean(np.sign(left_out) * alone, axis=1))
    error = max(size.se, jackknife_se(np.abs(left_out).mean(axis=1)))
    return Shift(whole.reshape(shape), errors.reshape(shape), Estimate(max(size.value, 0.0), error))


def _std(moments: Jackknifed) -> Jackknifed:
    def of(powers: np.ndarray) -> np.ndarray:
        mean, square = powers[..., 0, :], powers[..., 1, :]
        return np.sqrt(np.maximum(square - mean**2, 0))

    return Jackknifed(of(moments.whole), of(moments.left_out))


def _mean(moments: Jackknifed) -> Jackknifed:
    return Jackknifed(moments.whole[0], moments.left_out[:, 0])


def shifts_between(
    own: Jackknifed, other: Jackknifed, shape: Shape, has_variance: bool
) -> MomentShifts:
    """From the means of f and of its square about one centre, with shape (2, columns)."""
    std = _shift(_std(own), _std(other), shape) if has_variance else None
    return MomentShifts(_shift(_mean(own), _mean(other), shape), std)


def moment_shifts(
    side: LawSide | DrawsSide, reference: LawSide | DrawsSide, groups: int, shape: Shape
) -> MomentShifts:
    """The shifts from `reference` to `side`, in the shape of a mean."""
    own, other = (each.moments(reference.centre, groups) for each in (side, reference))
    return shifts_between(own, other, shape, side.has_variance and reference.has_variance)
