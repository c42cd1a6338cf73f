"""What `expand` returns."""

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from jaxtp._core.checks import Width, as_parameter, as_widths
from jaxtp._core.errors import JaxtpError, SamplerWarning, unknown
from jaxtp._core.reasons import Cause, Reason, Reasons
from jaxtp._core.types import Array
from jaxtp._numerics.estimate import Estimate, mean_of_repeats, scaled
from jaxtp._numerics.running_mean import Mean
from jaxtp.distance.gap import JOINT_DISTANCES, TOTAL_VARIATION, Finding, judged
from jaxtp.distance.rates import WidthEstimate
from jaxtp.expansion.layer_sums import summed_effects
from jaxtp.expansion.prediction import PREDICTED, Prediction
from jaxtp.expansion.terms import Terms
from jaxtp.expansion.widths import min_width_of, predicted_width, width_to_part_points

PerMean = Float[np.ndarray, " points *outputs"]
Kernels = Float[np.ndarray, "depth train train"]


class Shifts:
    """How the posterior at finite widths differs from the limit, to first order in 1/n.

    Each shift is the finite network's value less the limit's.

    Attributes:
        marginal: The one-dimensional W₁, averaged over test points and outputs.
        max_marginal: The largest of those.
        log_evidence_shift: The shift in ln p(y | x).
        mean_shift: The shift in the mean of f, shaped like a mean.
        mean_shift_se: Its errors.
        std_shift: The shift in the standard deviation of f; `None` if the limit has no variance.
        std_shift_se: Its errors.
        total_variation: For labels and counts: that between the two laws of a new observation.
        probability_shift: For labels: the shift in the probabilities, shaped like a mean.
        probability_shift_se: Its errors.
        reasons: Why it is not `resolved`, if it is not.
    """

    marginal: Estimate
    max_marginal: Estimate
    log_evidence_shift: Estimate
    mean_shift: PerMean
    mean_shift_se: PerMean
    std_shift: PerMean | None
    std_shift_se: PerMean | None
    total_variation: Estimate | None
    probability_shift: PerMean | None
    probability_shift_se: PerMean | None
    reasons: Reasons

    def __init__(self, terms: Terms, widths: tuple[int, ...], reasons: Reasons) -> None:
        self._terms = terms
        self._widths = widths
        # The sums are taken at a narrowest width of one, where they stand far above rounding.
        self._unit = 1 / min(widths)
        self._weights = min(widths) / np.array(widths)
        summed = terms.summed(self._weights)
        self._marginal = summed.marginal
        self.marginal = scaled(summed.marginal.mean, self._unit)
        self.max_marginal = scaled(summed.marginal.largest, self._unit)
        self.log_evidence_shift = mean_of_repeats(summed.log_evidence * self._unit)
        self.mean_shift, self.mean_shift_se = self._with_errors(summed.mean)
        self.std_shift = self.std_shift_se = None
        if summed.std is not None:
            self.std_shift, self.std_shift_se = self._with_errors(summed.std)
        self.total_variation = self.probability_shift = self.probability_shift_se = None
        if summed.total_variation is not None:
            self.total_variation = scaled(summed.total_variation.estimate, self._unit)
            _, shift, errors, _ = summed.total_variation.figures(terms.shape)
            if shift is not None and errors is not None:
                self.probability_shift = shift * self._unit
                self.probability_shift_se = errors * self._unit
        self.reasons = reasons

    def _with_errors(self, groups: Array) -> tuple[PerMean, PerMean]:
        values = np.asarray(groups).reshape(len(groups), *self._terms.shape) * self._unit
        return values.mean(axis=0), values.std(axis=0, ddof=1) / math.sqrt(len(values))

    def __repr__(self) -> str:
        widths = "x".join(map(str, self._widths))
        return f"<Shifts at widths {widths}: marginal {self.marginal}>"

    @property
    def resolved(self) -> bool:
        """Whether `rtol` was met, the kernel is accurate, and the widths reach `min_width`."""
        return not self.reasons

    @functools.cached_property
    def marginal_by_layer(self) -> tuple[Estimate, ...]:
        """`marginal` if that hidden layer alone were finite. The layers' effects may cancel."""
        alone = (self._terms.summed(own).marginal.mean for own in np.eye(len(self._widths)))
        return tuple(scaled(each, 1 / n) for each, n in zip(alone, self._widths, strict=True))

    @functools.cached_property
    def _joint(self) -> dict[str, Finding]:
        return self._terms.joint(self._weights, self._marginal)

    def _bound(self, name: str) -> Estimate | None:
        estimate = self._joint[name].estimate
        return None if estimate is None else scaled(estimate, self._unit)

    @property
    def joint_lower(self) -> Estimate:
        """A lower bound on the joint W₁."""
        bound = self._bound("joint_lower")
        assert bound is not None
        return bound

    @property
    def joint_upper(self) -> Estimate | None:
        """An upper bound on the joint W₁. If it is `None`, `unresolved` says why."""
        return self._bound("joint_upper")

    @property
    def _distances(self) -> tuple[str, ...]:
        return PREDICTED if self.total_variation is None else (*PREDICTED, TOTAL_VARIATION)

    @property
    def unresolved(self) -> dict[str, Reasons]:
        """The reasons against each distance that is absent or not resolved, by its name."""
        own = {name: finding.doubts for name, finding in self._joint.items()}
        against = {name: self.reasons + own.get(name, ()) for name in self._distances}
        return {name: reasons for name, reasons in against.items() if reasons}

    def _kernels(self, part: Callable[[Mean, int], Array]) -> Kernels | None:
        if (kernels := self._terms.drawn.kernels) is None:
            return None
        return np.array([sum(map(part, shares, self._widths)) for shares in kernels])

    @functools.cached_property
    def kernel_shift(self) -> Kernels | None:
        """For each hidden layer, the shift in the mean of Cˡ on the training rows.

        It is `None` without `keep_kernels`, which is the default above 2,048 rows. So it is where
        the limit has no closed form, and for a network with residual blocks or layer norm.
        """
        return self._kernels(lambda share, width: share.mean / width)

    @functools.cached_property
    def kernel_shift_se(self) -> Kernels | None:
        """Its errors."""
        variance = self._kernels(lambda share, width: share.variance / width**2)
        return None if variance is None else np.sqrt(variance)


class Expansion(Shifts):
    """The result of `expand`. It has all that `Shifts` has, as coefficients of 1/n at equal widths.

    Attributes:
        min_width: From this width on, `marginal` / n is within about 20% of the true distance.
            Below it the term is not to be trusted.
    """

    min_width: int

    def __init__(self, terms: Terms) -> None:
        depth = len(terms.drawn.shares)
        super().__init__(terms, (1,) * depth, terms.biases + terms.drawn.missed_rtol)
        effects = summed_effects(terms.drawn.shares, self._weights)
        usual = min_width_of(effects, terms.scale, self.marginal.value, depth)
        self.min_width = max(usual, width_to_part_points(terms.steepness))

    def __repr__(self) -> str:
        return f"<Expansion: marginal ({self.marginal}) / n, from width {self.min_width:,}>"

    def _too_narrow(self, width: int) -> Reasons:
        """Warn the caller of a method of a width that is too narrow, and give the reason."""
        if width >= self.min_width:
            return ()
        reason = Reason(
            Cause.TOO_NARROW,
            f"Width {width:,} is below min_width, {self.min_width:,}, so the 1/n term is not to be "
            "trusted there. Sample it, with distance_to_limit or a sweep.",
        )
        warnings.warn(reason, SamplerWarning, stacklevel=3)
        return (reason,)

    def at(self, width: Width) -> Shifts:
        """The figures at one width, or at one for each hidden layer. It warns below `min_width`."""
        widths = as_widths(width, len(self._widths), drawn=False)
        for layer, first in enumerate(self._terms.drawn.firsts):
            if widths[layer] != widths[first]:
                raise JaxtpError(
                    f"A residual block adds hidden layer {layer + 1} to layer {first + 1}, so they "
                    f"must have one width, got {widths[layer]} and {widths[first]}."
                )
        return Shifts(self._terms, widths, self.reasons + self._too_narrow(min(widths)))

    def width_for(self, tolerance: float, *, distance: str = "marginal") -> WidthEstimate:
        """The width at which a distance falls to `tolerance`, with a 95% interval.

        For the joint W₁, that of `joint_upper` is enough, and that of `joint_lower` is needed.
        It warns if the answer is below `min_width`, or the distance is not resolved.
        """
        if distance not in self._distances:
            raise unknown("distance", distance, self._distances)
        tolerance = float(as_parameter(tolerance, "tolerance", positive=True))
        if (constant := getattr(self, distance)) is None:
            raise JaxtpError(f"There is no {distance}. {self.unresolved[distance][-1]}")
        answer = predicted_width(constant, self.min_width, tolerance)
        self._too_narrow(answer.width)
        # The joint bounds are computed only when they are asked for.
        doubts = self.unresolved.get(distance) if distance in JOINT_DISTANCES else self.reasons
        if doubts:
            message = f"{distance} is not resolved. {' '.join(doubts)}"
            warnings.warn(message, SamplerWarning, stacklevel=2)
        return answer


def terms_of(expansion: Expansion) -> Terms:
    """All that it was made from."""
    return expansion._terms


def prediction_of(expansion: Expansion, proportions: tuple[int, ...]) -> Prediction:
    """What a sweep keeps of an expansion, for networks whose widths are in these proportions."""
    if biases := expansion._terms.biases:  # A missed rtol only widens the errors.
        return Prediction({}, reason=" ".join(biases))
    shifts = Shifts(expansion._terms, proportions, reasons=())
    constants = {
        name: scaled(estimate, min(proportions))
        for name in shifts._distances
        if (estimate := getattr(shifts, name)) is not None
        and name not in shifts.unresolved
        and not judged(name, estimate).doubts
    }
    if "marginal" not in constants:
        return Prediction({}, reason="It is not clear of its noise. Raise budget.")
    return Prediction(constants, expansion.min_width)
