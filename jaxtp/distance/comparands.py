"""What `compare` takes on either side: an array of draws, jaxtp's own draws, or the limit."""

import abc
import dataclasses
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_floats, check_finite
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import to_host
from jaxtp._core.reasons import Cause, Reason
from jaxtp._core.types import PerDraw, Shape
from jaxtp._numerics import statistics
from jaxtp._numerics.estimate import (
    Jackknifed,
    count_groups,
    grouped_mean,
)
from jaxtp._numerics.mixing import is_autocorrelated
from jaxtp.distance.gap import USERS_DRAWS
from jaxtp.distance.joint.axes import MOST_AXES, frame_of
from jaxtp.distance.joint.projections import Body, Limit, Sample
from jaxtp.distance.marginal.cdfs import DrawsSide, LawSide
from jaxtp.distance.paired.tallies import probabilities_at
from jaxtp.distance.transport.clouds import REPLICATES
from jaxtp.finite.diagnostics import Diagnostics, diagnose_chains, watched_points, weight_problems
from jaxtp.finite.outcomes import Probabilities
from jaxtp.finite.posterior import Draws, trace_of
from jaxtp.finite.predictive import law_by_chain
from jaxtp.finite.run.trace import by_chain
from jaxtp.model.laws.joint import Joint
from jaxtp.model.laws.law import Law
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.labels import Labels
from jaxtp.model.likelihoods.noise import Gaussian

_FEWEST_DRAWS = 3
_DRAWS_OF_A_LIMIT = 4096
_AS_A_CHAIN = Reason(
    Cause.CHAINS_DISAGREE,
    "The draws are autocorrelated, so they count as a chain. If they were sorted, shuffle them.",
)


class JointSide(abc.ABC):
    """A joint law that another's draws are set against.

    Attributes:
        body: The law in the coordinates of its longest axes.
        largest_cloud: The most points that each of Sinkhorn's clouds can have.
    """

    body: Body
    largest_cloud: float

    @abc.abstractmethod
    def coordinates(self, f: np.ndarray) -> np.ndarray:
        """Those of some draws."""

    @abc.abstractmethod
    def clouds(self, count: int) -> np.ndarray:
        """This many draws of its own."""


class _OfLimit(JointSide):
    def __init__(self, random: np.random.Generator, joint: Joint, side: LawSide) -> None:
        self._random = random
        self._frame = frame_of(side.table.law, joint.loc, joint.scale_matrix)
        self._longest = self._frame.longest(MOST_AXES)
        self.body, self.largest_cloud = Limit(self._longest, side.table), math.inf

    def coordinates(self, f: np.ndarray) -> np.ndarray:
        return self._longest.axes.T @ (f - self._frame.loc)

    def clouds(self, count: int) -> np.ndarray:
        return self._frame.sample(self._random, count)


class _OfSample(JointSide):
    def __init__(self, sample: Sample) -> None:
        self._sample = sample
        self._axes = np.linalg.eigh(sample.scatter()).eigenvectors[:, -MOST_AXES:]
        self.body = sample._replace(f=self.coordinates(sample.f))
        self.largest_cloud = max(statistics.weight_ess(sample.weights) // (2 * REPLICATES), 1)

    def coordinates(self, f: np.ndarray) -> np.ndarray:
        return self._axes.T @ f

    def clouds(self, count: int) -> np.ndarray:
        # Evenly and in order, so that the clouds come from separate stretches.
        return self._sample.f[statistics.resample(self._sample.weights, count, 0.5)]


def _sample_of(f: np.ndarray, weights: PerDraw | None = None) -> Sample:
    by_output = f.reshape(*f.shape[:2], -1).astype(np.float64)
    return Sample(by_output, np.full(len(f), 1 / len(f)) if weights is None else weights)


class Comparand(abc.ABC):
    """A posterior of f at some points.

    Attributes:
        shape: That of its mean.
        side: Its marginals.
        diagnostics: Those of its draws.
        count: The number of its draws. An exact law has none.
        is_chain: Whether neighbouring draws may be alike.
        likelihood: Its own, if it knows one.
        x_test: Its points, if it knows them.
    """

    shape: Shape
    side: LawSide | DrawsSide
    diagnostics: Diagnostics
    count: int = 0
    is_chain: bool = False
    likelihood: Likelihood | None = None
    x_test: np.ndarray | None = None

    @property
    def whole_shape(self) -> Shape:
        """That of its draws together, or for an exact law that of its mean."""
        return (self.count, *self.shape) if self.count else self.shape

    @property
    def points(self) -> int:
        """The number of its test points."""
        return self.shape[0]

    @property
    def outputs(self) -> int:
        """That of its outputs. One may have an axis of its own, as a module gives it, or not."""
        return math.prod(self.shape[1:])

    @property
    def most_groups(self) -> int:
        """For a jackknife."""
        return count_groups(self.diagnostics.ess, self.count or _DRAWS_OF_A_LIMIT)

    @abc.abstractmethod
    def sample(self, random: np.random.Generator) -> Sample | None:
        """Joint draws, if it has any."""

    def joint_side(self, random: np.random.Generator) -> JointSide | None:
        """Its joint law, if it has one."""
        return None if (sample := self.sample(random)) is None else _OfSample(sample)

    @abc.abstractmethod
    def probabilities(self, likelihood: Labels, groups: int) -> Jackknifed:
        """Those of the classes, by its own likelihood or else by this one."""


class Weighting(NamedTuple):
    """What a caller says of an array of draws. `prefix` starts the names of those arguments."""

    log_weights: ArrayLike | None
    num_chains: int
    prefix: str = ""

    @property
    def is_given(self) -> bool:
        """Whether it says anything."""
        return self.log_weights is not None or self.num_chains != 1

    def weights(self, count: int) -> PerDraw:
        """Those of this many draws."""
        if self.log_weights is None:
            return np.full(count, 1 / count)
        name = f"{self.prefix}log_weights"
        values = np.asarray(as_floats(self.log_weights, name))
        if values.shape != (count,):
            raise JaxtpError(f"{name} must have shape ({count},) like f, got {values.shape}.")
        if np.isneginf(values).all():
            raise JaxtpError(f"{name} are all minus infinity.")
        values = np.maximum(values, values.max() - 1000)  # Minus infinity is a weight of zero.
        check_finite(values, name)
        return statistics.normalised(values)

    def chains(self, count: int) -> int:
        """How many chains this many draws are in. Those of one draw each are independent."""
        name = f"{self.prefix}num_chains"
        if (chains := as_count(self.num_chains, name)) == count:
            return 1
        if chains > max(count // 4, 1):
            raise JaxtpError(
                f"{count} draws are too few for {name}={chains}. If they are independent, "
                "leave it out."
            )
        return chains


def _with_weights(
    result: Diagnostics, table: Float[np.ndarray, "draws columns"], weights: PerDraw
) -> Diagnostics:
    distinct = statistics.distinct_ess(weights, table)
    ess = min(distinct, result.ess / len(table) * statistics.weight_ess(weights))
    # A small ensemble's weights are too few to have a tail.
    has_tail = np.ptp(weights) and len(table) >= statistics.FEWEST_WEIGHTS
    shape = statistics.pareto_k(weights) if has_tail else None
    result = dataclasses.replace(result, ess=ess, pareto_k=shape)
    remedy = "Give more distinct draws, with more even weights."
    problems = weight_problems(ess, len(table), -math.inf if shape is None else shape, remedy)
    return result.noting(*problems) if result.ok else result


class OfArray(Comparand):
    """A user's draws."""

    def __init__(self, values: ArrayLike, name: str, weighting: Weighting) -> None:
        f = np.asarray(as_floats(values, name))
        if f.ndim not in (2, 3) or len(f) < _FEWEST_DRAWS or not f.size:
            raise JaxtpError(
                f"{name} has shape {f.shape}, but must be (draws, points) or (draws, points, "
                f"outputs), with at least {_FEWEST_DRAWS} draws and any chains end to end."
            )
        check_finite(f, name)
        self.count, self.shape = len(f), f.shape[1:]
        self._sample = _sample_of(f, weighting.weights(len(f)))
        table = self._sample.f.reshape(len(f), -1)
        self.side = DrawsSide(table, self._sample.weights)

        watched, chains = table[:, watched_points(table.shape[1])], weighting.chains(len(f))
        self.diagnostics = mixing = Diagnostics(USERS_DRAWS, ess=len(f), r_hat=1.0)
        if chains == 1 and not np.ptp(table, axis=0).any():  # A point estimate has no noise.
            return
        self.is_chain = chains > 1 or is_autocorrelated(watched)
        if self.is_chain:
            mixing = diagnose_chains(USERS_DRAWS, by_chain(watched, chains))
        if chains == 1 and not mixing.ok:
            mixing = mixing.noting(_AS_A_CHAIN)
        self.diagnostics = _with_weights(mixing, table, self._sample.weights)

    def sample(self, random: np.random.Generator) -> Sample:
        return self._sample

    def probabilities(self, likelihood: Labels, groups: int) -> Jackknifed:
        return grouped_mean(
            probabilities_at(likelihood, self._sample.f), groups, self._sample.weights
        )


def _side_of(law: Law, name: str) -> LawSide:
    if math.isnan(law.standard.mean):
        raise JaxtpError(f"{name} has no mean, and so no W₁: its df is at most 1.")
    return LawSide.of(law)


class OfDraws(Comparand):
    """jaxtp's own. Their marginals are free of the readout's sampling noise."""

    def __init__(self, draws: Draws, name: str) -> None:
        self._draws = draws
        self.side = _side_of(law_by_chain(draws.predictive), name)
        self.count, self.shape = len(draws.sigma2), draws.predictive.mean.shape
        self.diagnostics = dataclasses.replace(draws.diagnostics, method=USERS_DRAWS)
        self.is_chain = draws.num_chains > 1 or draws.diagnostics.ess < self.count / 2
        self.likelihood = trace_of(draws).likelihood or Gaussian()
        self.x_test = draws.x_test

    def sample(self, random: np.random.Generator) -> Sample | None:
        return None if self._draws.f is None else _sample_of(self._draws.f)

    def probabilities(self, likelihood: Labels, groups: int) -> Jackknifed:
        own = trace_of(self._draws).column(lambda record: record.observed[Probabilities.name])
        return grouped_mean(np.asarray(own), groups, self.side.weights)


class OfLimit(Comparand):
    """A limit in closed form."""

    side: LawSide

    def __init__(self, joint: Joint, name: str) -> None:
        self._joint, limit = joint, to_host(joint.marginals)
        self.side = _side_of(Law.single(limit.law.tabulated(), limit.loc, limit.scale), name)
        self.shape = limit.loc.shape
        self.diagnostics = Diagnostics(USERS_DRAWS, ess=math.inf, r_hat=1.0)

    def sample(self, random: np.random.Generator) -> Sample:
        return _sample_of(self.joint_side(random).clouds(_DRAWS_OF_A_LIMIT))

    def joint_side(self, random: np.random.Generator) -> JointSide:
        return _OfLimit(random, self._joint, self.side)

    def probabilities(self, likelihood: Labels, groups: int) -> Jackknifed:
        sample = self.sample(np.random.default_rng(0))
        return grouped_mean(probabilities_at(likelihood, sample.f), groups, sample.weights)
