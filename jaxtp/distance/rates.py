"""Power laws in the width, fitted only where they hold."""

import dataclasses
import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from scipy import special

from jaxtp._core.errors import JaxtpError
from jaxtp._numerics.estimate import Estimate

if TYPE_CHECKING:
    import pandas as pd

MIN_WIDTHS = 3
MIN_WIDEST = 32
# A power law holds only up to corrections in 1/width, so each point may miss it by this much.
_SLACK = 0.02
_LOG_ENDLESS = math.log(1e15)
Z_95 = 1.959964
MAX_EXTRAPOLATION = 10_000  # The factor beyond the widest resolved width.


class Curve(NamedTuple):
    """One distance at the resolved widths, in order of width."""

    widths: np.ndarray
    values: np.ndarray
    errors: np.ndarray

    def select(self, chosen: np.ndarray | slice) -> "Curve":
        """Some of the points."""
        return Curve(*(column[chosen] for column in self))


def shape_note(proportions: tuple[int, ...]) -> str:
    """Words that name a shape of network, unless its layers are equal."""
    if len(set(proportions)) < 2:
        return ""
    return f", for layers in the proportions {':'.join(map(str, proportions))}"


@dataclasses.dataclass(frozen=True)
class Rate:
    """distance ≈ constant × width^slope, or the `reason` why no slope is given.

    Its fields can also be read by name, `rate["slope"]`, as in `summary.json`.

    Attributes:
        slope: The exponent.
        low: The lower end of its 95% interval.
        high: The upper end.
        constant: The fitted line's value at width 1.
        widths: The widths that it was fitted on.
        reason: Why there is no slope; otherwise `None`.
        proportions: Those of the layers' widths in the networks that count, such as (1, 8).
    """

    slope: float | None = None
    low: float | None = None
    high: float | None = None
    constant: float | None = None
    widths: tuple[int, ...] = ()
    reason: str | None = None
    proportions: tuple[int, ...] = ()

    def __getitem__(self, name: str) -> object:
        return vars(self)[name]

    @property
    def estimate(self) -> Estimate | None:
        """The slope with its standard error, if there is one."""
        if self.slope is None or self.high is None:
            return None
        return Estimate(self.slope, (self.high - self.slope) / Z_95)

    def __str__(self) -> str:
        if self.reason is not None:
            return f"no slope: {self.reason}{shape_note(self.proportions)}"
        return (
            f"slope {self.estimate}, constant {self.constant:.2g}, on widths {self.widths[0]} to "
            f"{self.widths[-1]}{shape_note(self.proportions)}"
        )


class WidthEstimate(NamedTuple):
    """The width at which a distance falls to a tolerance.

    Attributes:
        width: The estimate.
        low: The lower end of its 95% interval.
        high: The upper end; infinite if the distance is not clearly falling.
        extrapolated: Whether it lies outside the widths that were resolved.
    """

    width: int
    low: int
    high: int | float
    extrapolated: bool

    @property
    def predicted(self) -> bool:
        """Whether it comes from the 1/n term, and not from sampled widths."""
        return False

    @property
    def _with_interval(self) -> str:
        return f"width {self.width:,} (95%: {self.low:,} to {self.high:,})"

    def __str__(self) -> str:
        beyond = ", extrapolated beyond the resolved widths" if self.extrapolated else ""
        return self._with_interval + beyond


class _Line(NamedTuple):
    """ln distance = level + slope (ln width − centre), with independent errors in the two."""

    centre: float
    level: float
    slope: float
    level_se: float
    slope_se: float
    straight: bool


def _fit_line(curve: Curve) -> _Line:
    x, y = np.log(curve.widths), np.log(curve.values)
    weights = 1 / ((curve.errors / curve.values) ** 2 + _SLACK**2)
    centre, level = np.average(x, weights=weights), np.average(y, weights=weights)
    lever = weights @ (x - centre) ** 2
    slope = weights @ ((x - centre) * y) / lever
    misfit, freedom = weights @ (y - level - slope * (x - centre)) ** 2, max(len(x) - 2, 1)
    scatter = max(misfit / freedom, 1)
    straight = special.chdtrc(freedom, misfit) > 0.01
    if len(set(curve.widths)) > MIN_WIDTHS:
        # A gentle bend spreads over many points, so test for it directly.
        basis = np.vander(x - centre, 3) * np.sqrt(weights)[:, None]
        covariance = np.linalg.inv(basis.T @ basis)
        bend = (covariance @ basis.T @ (y * np.sqrt(weights)))[0]
        straight &= abs(bend) < Z_95 * math.sqrt(covariance[0, 0])
    return _Line(
        centre=float(centre),
        level=float(level),
        slope=float(slope),
        level_se=math.sqrt(scatter / weights.sum()),
        slope_se=math.sqrt(scatter / lever),
        straight=bool(straight),
    )


def fit_rate(curve: Curve) -> Rate:
    """The slope over the longest run of the widest widths that lies on a line."""
    distinct = np.unique(curve.widths)
    if len(distinct) < MIN_WIDTHS:
        return Rate(reason=f"it needs {MIN_WIDTHS} resolved widths, and has {len(distinct)}")
    if distinct[-1] < MIN_WIDEST:
        return Rate(reason=f"widths below {MIN_WIDEST} are too narrow to show the rate")
    for narrowest in distinct[: len(distinct) - MIN_WIDTHS + 1]:
        tail = curve.select(curve.widths >= narrowest)
        if (line := _fit_line(tail)).straight:
            return Rate(
                line.slope,
                line.slope - Z_95 * line.slope_se,
                line.slope + Z_95 * line.slope_se,
                math.exp(line.level - line.slope * line.centre),
                tuple(np.unique(tail.widths).tolist()),
            )
    return Rate(reason="the widest widths are not yet on a line; add wider ones")


def fit_sinkhorn_rate(curve: Curve, floor: np.ndarray) -> Rate:
    """The same, unless the widest estimates are within a factor of two of their floor."""
    near = curve.values < 2 * floor
    if not near[-MIN_WIDTHS:].any():
        return fit_rate(curve.select(~near))
    first = curve.widths[near][0]
    return Rate(reason=f"the estimate has reached its floor (within twice it from width {first})")


def root_n_constant(pooled: "pd.DataFrame") -> float | None:
    """The c for which c/√n meets the narrowest resolved `joint_upper`. The paper has no value."""
    rows = pooled[pooled.joint_upper_resolved]
    return None if rows.empty else float(rows.joint_upper.iloc[0] * math.sqrt(rows.width.iloc[0]))


def solve_for_width(curve: Curve, rate: Rate, tolerance: float) -> WidthEstimate:
    """Where the distance falls to `tolerance`: on the fitted line, or between two widths."""
    above = curve.widths[curve.values > tolerance]
    wider = curve.widths[curve.widths > above[-1]] if len(above) else above
    if len(wider) and (not rate.widths or above[-1] < rate.widths[0]):
        used = [above[-1], wider[0]]
    elif rate.widths:
        used = list(rate.widths)
    elif len(curve.widths) and not len(above):  # The narrowest is enough, and no more is known.
        return WidthEstimate(int(curve.widths[0]), 1, int(curve.widths[0]), False)
    else:
        raise JaxtpError(
            f"No two resolved widths bracket a distance of {tolerance:g}, and there is no slope "
            f"to follow: {rate.reason}."
        )
    line = _fit_line(curve.select(np.isin(curve.widths, used)))
    if line.slope >= 0:
        raise JaxtpError("The distance does not fall with the width, so no width is enough.")
    shift = (math.log(tolerance) - line.level) / line.slope
    reach = Z_95 * math.hypot(line.level_se, shift * line.slope_se) / -line.slope
    furthest = MAX_EXTRAPOLATION * int(curve.widths[-1])
    if line.centre + shift > math.log(furthest):
        raise JaxtpError(
            f"A distance of {tolerance:g} is too far to extrapolate to: it needs a width above "
            f"{furthest:,}, and the widest that is resolved is {curve.widths[-1]:,}. Raise the "
            "tolerance, or add wider widths."
        )
    width, low, high = (
        math.ceil(math.exp(np.clip(line.centre + shift + change, 0, _LOG_ENDLESS)))
        for change in (0, -reach, reach)
    )
    falling = line.slope + Z_95 * line.slope_se < 0 and line.centre + shift + reach < _LOG_ENDLESS
    inside = curve.widths[0] <= width <= curve.widths[-1]
    return WidthEstimate(width, low, high if falling else math.inf, not inside)
