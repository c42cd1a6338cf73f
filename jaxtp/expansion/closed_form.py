"""The 1/n term of a limit in closed form."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxtp._core.progress import Report
from jaxtp._core.reasons import Reasons
from jaxtp._core.types import Shape
from jaxtp.distance.gap import Finding
from jaxtp.distance.joint.axes import Frame
from jaxtp.distance.marginal.distance import MarginalDistance
from jaxtp.distance.reference import Reference, count_axes, reference_of
from jaxtp.expansion.accuracy import biases
from jaxtp.expansion.cost import GROUPS, KEPT_PROBES
from jaxtp.expansion.effects import Effects
from jaxtp.expansion.joint import SHAPE_REACH, joint_term, summed_probes
from jaxtp.expansion.layer_sums import Share, summed_effects
from jaxtp.expansion.marginal import marginal_term
from jaxtp.expansion.preparation import Prepared, prepare
from jaxtp.expansion.terms import ByGroup, Gauge, LayerShares, Summed, Terms, Weights
from jaxtp.expansion.tiles.preparation import tiled_sources
from jaxtp.finite.problem import Problem
from jaxtp.limit.process import Process
from jaxtp.model.conditioning.closed_form import ClosedForm


@dataclasses.dataclass(frozen=True)
class ClosedTerms(Terms):
    """`seed` chooses the points of the joint upper bound."""

    drawn: LayerShares
    reference: Reference
    frame: Frame
    shape: Shape
    seed: int
    biases: Reasons
    steepness: float

    @property
    def scale(self) -> np.ndarray:
        return self.reference.marginals.scale.reshape(self.frame.loc.shape)

    def _std_shift(self, effects: Effects) -> ByGroup | None:
        if not math.isfinite(ratio := float(self.frame.law.variance)):
            return None
        variance = effects.loc_variance + ratio * effects.mean.square[..., None]
        if (shapes := self.frame.shapes) is not None:
            slope, bend = shapes.slopes(shapes.variance)
            by_shape = slope * effects.mean.own_shape + bend * effects.shape_variance / 2
            variance += np.multiply.outer(by_shape, self.scale**2)
            variance += slope * effects.square_with_shape[..., None]
        return np.asarray(variance / (2 * math.sqrt(ratio) * self.scale))

    def summed(self, weights: Weights) -> Summed:
        effects = summed_effects(self.drawn.shares, weights)
        return Summed(
            marginal_term(self.reference, self.frame.shapes, effects),
            np.asarray(effects.log_evidence),
            np.asarray(effects.mean.loc),
            self._std_shift(effects),
        )

    def joint(self, weights: Weights, marginal: MarginalDistance) -> dict[str, Finding]:
        shares, random = self.drawn.shares, np.random.default_rng(self.seed)
        effects, probed = summed_effects(shares, weights), summed_probes(shares, weights)
        return joint_term(random, self.reference, self.frame, effects, probed, marginal)


class ClosedGauge(Gauge):
    """The neurons' own effects are all that it needs."""

    def __init__(
        self, seed: int, problem: Problem, limit: Process, is_tiled: bool, report: Report
    ) -> None:
        kept_probes = problem.model.net.depth * GROUPS * KEPT_PROBES
        reference = reference_of(problem, limit, count_axes(problem, kept_probes))
        assert reference.frames is not None
        shapes = None
        if reference.sigma2 is not None:
            near = np.asarray(reference.sigma2.own_shape) + np.array([-SHAPE_REACH, SHAPE_REACH])
            shapes = reference.shapes(problem, near)
        frame, observations = (
            reference.frames.followed._replace(shapes=shapes),
            problem.observations(),
        )
        assert isinstance(observations, ClosedForm)
        given = problem, observations, frame.whitener, report
        self.prepared = Prepared(*tiled_sources(*given)) if is_tiled else prepare(*given)
        nothing = LayerShares([], None, ())
        self._terms = ClosedTerms(
            nothing,
            reference,
            frame,
            problem.mean_shape,
            seed,
            biases(problem),
            self.prepared.steepness,
        )

    def terms(self, drawn: LayerShares) -> ClosedTerms:
        return dataclasses.replace(self._terms, drawn=drawn)

    def variances(self, shares: Sequence[Share]) -> list[float]:
        def of(effects: Effects) -> float:
            spread = (effects.mean.square[..., None] + effects.loc_variance) / (
                2 * self._terms.scale
            )
            return float(effects.mean.loc.var(axis=0).mean() + spread.var(axis=0).mean())

        return [of(share.effects) for share in shares]
