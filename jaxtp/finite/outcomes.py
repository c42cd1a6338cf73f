"""New observations under a likelihood with no closed form: f's mixture, seen through it."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit, logsumexp
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_floats, check_finite
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import in_float64
from jaxtp._core.trees import join_rows, take_rows
from jaxtp._core.types import Array, Key, Shape, Targets
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.records import Record
from jaxtp.finite.run.store import Store
from jaxtp.model.laws.marginals import as_probability, as_values
from jaxtp.model.likelihoods.base import Likelihood, check_targets
from jaxtp.model.likelihoods.labels import Labels
from jaxtp.model.likelihoods.noise import Gaussian
from jaxtp.model.unknowns.unknowns import Values

_NODES = 32  # Of each draw's integral over f.
_MOST_VALUES = 2**21  # Of one call.
_SAMPLED = 2**16  # The new observations that give quantiles, if there is room for them.
_MOST_SAMPLED_VALUES = 2**25
_MOST_SHARE = 0.015  # Of one of those in a moment.
_RARE = 1000  # With fewer away from the median, a large share shows no heavy tail.


class Probabilities(Observable):
    """The classes' probabilities at the test points, averaged over a draw's particles."""

    name = "probabilities"
    per_point = True
    is_figure = False
    likelihood: Labels

    def observe(self, key: Key, draw: HiddenDraw) -> Targets:
        particles = draw.given.particles
        assert particles is not None
        noise = draw.given.scale[:, None] * particles.noise
        both = self.likelihood.probabilities(
            jnp.stack([particles.loc + noise, particles.loc - noise])
        )
        return jnp.tensordot(jax.nn.softmax(particles.log_weights), both.mean(axis=0), 1)


def probabilities_for(likelihood: Likelihood) -> list[Observable]:
    """That observable, if the likelihood has classes."""
    return [Probabilities(likelihood)] if isinstance(likelihood, Labels) else []


class Normals(NamedTuple):
    """Each draw's normal law of f, the scale of its noise, and the values that have priors."""

    loc: Float[Array, "draws points outputs"]
    scale: Float[Array, "draws points"]
    noise_scale: Float[Array, " draws"]
    unknowns: Values | None = None

    @classmethod
    def of(cls, record: Record) -> "Normals":
        """Those of some records."""
        return cls(record.loc, record.scale, record.noise_scale, record.unknowns)


def _with_own_df(likelihood: Likelihood, draws: Normals, axes: int = 0) -> Likelihood:
    """The likelihood with any degrees of freedom that were drawn, with more axes after theirs."""
    if draws.unknowns is None or (df := draws.unknowns.get("df")) is None:
        return likelihood
    return eqx.tree_at(lambda own: own.df, likelihood, df.reshape(df.shape + (1,) * axes))


@jax.jit
def _log_densities(key: Key, likelihood: Likelihood, y: Targets, draws: Normals) -> Array:
    """Those of one output, unbiased. The nodes are stratified, with the logistic law's tails."""
    offsets = jax.random.uniform(key, (_NODES, len(draws.loc), 1), minval=1e-12)
    levels = (jnp.arange(_NODES)[:, None, None] + offsets) / _NODES
    z = logit(levels)
    log_ratios = -(z**2 + math.log(2 * math.pi)) / 2 - jnp.log(levels * (1 - levels))

    def of_draw(draw: Normals, z: Array, log_ratios: Array) -> Array:
        if type(likelihood) is Gaussian:
            return likelihood._of_rows(y, draw.loc, draw.scale[:, None] ** 2 + draw.noise_scale**2)
        f, own = draw.loc + draw.scale[:, None] * z[:, None], _with_own_df(likelihood, draw)
        rows = jax.vmap(lambda f: own._of_rows(y, f, draw.noise_scale**2))(f)
        # The nodes' weights sum to one only on average. A point with no variance needs none.
        weights = jnp.where(draw.scale > 0, log_ratios, 0)
        return logsumexp(rows + weights, axis=0) - math.log(_NODES)

    return jax.vmap(of_draw, (0, 1, 1))(draws, z, log_ratios)


def log_densities(
    likelihood: Likelihood, y: np.ndarray, draws: Normals, seed: int = 0
) -> Float[np.ndarray, "draws points outputs"]:
    """ln p(y | draw) for targets of shape (points, outputs), each output alone."""
    count, points, _ = draws.loc.shape
    size = min(max(_MOST_VALUES // (_NODES * points), 1), count)
    found = np.empty(draws.loc.shape)
    with in_float64():
        for output, start in np.ndindex(y.shape[1], math.ceil(count / size)):
            rows = np.arange(start * size, (start + 1) * size) % count
            some = take_rows(draws._replace(loc=draws.loc[:, :, output, None]), rows)
            key = jax.random.fold_in(jax.random.key(seed), start)
            found[rows, :, output] = _log_densities(key, likelihood, y[:, output, None], some)
    return found


def sample_outcomes(
    likelihood: Likelihood, draws: Normals, repeats: int
) -> Float[np.ndarray, "draws repeats points outputs"]:
    """New observations from each draw."""
    shape = len(draws.loc), repeats, *draws.loc.shape[1:]
    z = np.random.default_rng(0).standard_normal(shape)
    f = draws.loc[:, None] + draws.scale[:, None, :, None] * z
    with in_float64():
        law = _with_own_df(likelihood, draws, 3).to_numpyro(
            f, np.reshape(draws.noise_scale, (-1, 1, 1, 1)) ** 2
        )
        if law is None:
            raise JaxtpError(f"To draw y, {type(likelihood).__name__} must define to_numpyro.")
        return np.asarray(law.sample(jax.random.key(0)), np.float64)


def label_log_probs(likelihood: Labels, probabilities: np.ndarray, y: np.ndarray) -> np.ndarray:
    """ln p of labels of shape (points, columns), from probabilities with any axes in front."""
    by_class = likelihood._by_class(probabilities)
    labels = np.broadcast_to(y.astype(int), by_class.shape[:-1])
    own = np.take_along_axis(by_class, labels[..., None], axis=-1)[..., 0]
    return np.log(np.maximum(own, np.finfo(float).tiny))


class Outcomes:
    """The marginal laws of new observations under a likelihood other than Gaussian noise.

    `log_prob` integrates over f. The other figures come from many new observations that are drawn,
    so they have a little more noise than the draws alone would give them.
    """

    def __init__(self, likelihood: Likelihood, store: Store, shape: Shape) -> None:
        self._likelihood, self._store, self._shape = likelihood, store, shape

    def __repr__(self) -> str:
        return f"<Outcomes of {self._likelihood!r}, from {self._store.count} draws>"

    def _blocks(self) -> Iterator[Normals]:
        for block in self._store.blocks(Normals.of):
            yield jax.tree.map(lambda part: np.asarray(part, np.float64), block)

    def _as_targets(self, value: ArrayLike) -> np.ndarray:
        spread = np.broadcast_to(
            as_values(value, self._shape), np.broadcast_shapes(np.shape(value), self._shape)
        )
        if spread.shape != self._shape:
            raise JaxtpError(
                f"y must have one value a point, {self._shape}, got {np.shape(value)}."
            )
        y = np.asarray(as_floats(spread, "y"), np.float64).reshape(len(spread), -1)
        check_finite(y, "y")
        with in_float64():
            check_targets(self._likelihood, y)
        return y

    def log_prob(self, value: ArrayLike) -> np.ndarray:
        """The log probability, or the log density, of a new observation at each test point."""
        y, total = self._as_targets(value), np.array(-np.inf)
        if isinstance(self._likelihood, Labels):
            blocks = self._store.blocks(lambda record: record.observed[Probabilities.name])
            sums = sum(np.sum(np.asarray(block), axis=0, dtype=np.float64) for block in blocks)
            found = label_log_probs(self._likelihood, np.asarray(sums) / self._store.count, y)
            return found.reshape(self._shape)
        for seed, block in enumerate(self._blocks()):
            found = log_densities(self._likelihood, y, block, seed)
            total = np.logaddexp(total, np.logaddexp.reduce(found, axis=0))
        return (total - math.log(self._store.count)).reshape(self._shape)

    @functools.cached_property
    def _sampled(self) -> np.ndarray:
        wanted = min(_SAMPLED, _MOST_SAMPLED_VALUES / math.prod(self._shape))
        repeats = max(int(wanted / self._store.count), 1)
        draws = join_rows(list(self._blocks()))
        return sample_outcomes(self._likelihood, draws, repeats).reshape(-1, *self._shape)

    def _moment(self, values: np.ndarray, name: str) -> np.ndarray:
        sizes = np.abs(values - np.median(values, axis=0))
        is_swayed = sizes.max(axis=0) > _MOST_SHARE * sizes.sum(axis=0)
        if (is_swayed & (np.count_nonzero(sizes, axis=0) > _RARE)).any():
            raise JaxtpError(
                f"New observations have so heavy a tail that their {name} does not exist, or "
                "cannot be told from draws. Use quantile(0.5) and interval()."
            )
        return values.mean(axis=0)

    @property
    def mean(self) -> np.ndarray:
        """The mean. It is refused if the tail is too heavy."""
        return self._moment(self._sampled, "mean")

    @property
    def std(self) -> np.ndarray:
        """The standard deviation, which is refused likewise."""
        return np.sqrt(self._moment((self._sampled - self.mean) ** 2, "variance"))

    def cdf(self, value: ArrayLike) -> np.ndarray:
        """P(y ≤ value), for one value at each point."""
        values = np.broadcast_to(as_values(value, self._shape), self._shape)
        return np.mean(self._sampled <= values, axis=0)

    def quantile(self, q: float) -> np.ndarray:
        """The least value at or below which y lies with probability `q`."""
        return np.quantile(self._sampled, as_probability(q, "q"), axis=0, method="inverted_cdf")

    def interval(self, level: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
        """The lower and upper ends of the central interval with probability `level`."""
        tail = (1 - float(as_probability(level, "level"))) / 2
        return self.quantile(tail), self.quantile(1 - tail)
