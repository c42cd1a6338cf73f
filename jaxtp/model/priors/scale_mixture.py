"""A prior on σ² from any NumPyro distribution."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxtp._core.checks import as_count
from jaxtp._core.display import numbers_of
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.precision import float_dtype, is_traced
from jaxtp._core.promotion import usual_promotion
from jaxtp._core.types import Array, Key, Scalar, Targets
from jaxtp._distributions.checks import checked_distribution, describe_distribution, is_bounded
from jaxtp._distributions.families import describe_family, distribution_named
from jaxtp._distributions.uncertain import Setting, as_setting, described
from jaxtp._numerics.line_integral import PerNode
from jaxtp.model.laws.scale_mixtures.evidence_tables import Tables, tables_for
from jaxtp.model.laws.scale_mixtures.shapes import ShapeGrid
from jaxtp.model.laws.scale_mixtures.standard import StandardMixture, shape_grid
from jaxtp.model.laws.scale_mixtures.variance import NOT_CONVERGED, Factor, VarianceLaw, likelihood
from jaxtp.model.priors.base import ScalePrior

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

NUM_NODES = 256
POWERS = {"sigma2": 1, "sigma": 2}
_MOST_NODES = 65_536
_MOST_MISSING_MASS = 1e-3


@jax.jit
@usual_promotion()
def _log_marginal(law: VarianceLaw, count: Array, quadratic: Array) -> Array:
    return law.log_marginal(count, quadratic)


@jax.jit
@usual_promotion()
def _log_scale(law: VarianceLaw, count: Array, quadratic: Array) -> Array:
    return law.log_scale(count, quadratic)


class ScaleMixture(ScalePrior):
    """σ², or σ, has any law. The limit is an elliptical process: a scale mixture of Gaussian ones.

    Args:
        distribution: A continuous NumPyro distribution of one positive number.
        noise_ratio: The noise variance is noise_ratio × σ².
        on: `sigma2`, or `sigma` if the distribution is that of σ.
        num_nodes: The nodes of each integral over σ². A density with a kink needs more.

    Example:
        ```python
        from numpyro.distributions import HalfCauchy

        prior = jaxtp.ScaleMixture(HalfCauchy(1.0), noise_ratio=0.1, on="sigma")
        jaxtp.condition(jaxtp.Model(net, prior), x, y).predict(x_test).interval(0.9)
        ```
    """

    name = "scale_mixture"
    options = ()
    is_listed = False

    law: VarianceLaw
    noise_ratio: Scalar
    # A posterior has the number of values and the sum of their squares.
    _data: tuple[Array | float, Array | float] | None
    _tables: dict[float, Tables]

    def __init__(
        self,
        distribution: "Distribution",
        noise_ratio: Setting = 1.0,
        *,
        on: str = "sigma2",
        num_nodes: int = NUM_NODES,
    ) -> None:
        if not isinstance(on, str) or on not in POWERS:
            raise unknown("value of `on`,", on, POWERS)
        nodes = as_count(num_nodes, "num_nodes", 16, _MOST_NODES)
        checked = checked_distribution(distribution)
        self.law = VarianceLaw(checked, POWERS[on], is_bounded(distribution), nodes)
        self.noise_ratio = as_setting(noise_ratio, "noise_ratio")
        self._data = None
        self._tables = {}
        _check_mass(self.law)

    @classmethod
    def named(cls, family: str, noise_ratio: float = 1.0, **values: Any) -> "ScaleMixture":
        """A family of the settings file, such as `named("burr_xii", c=2, k=3, on="sigma")`."""
        settings = {name: values.pop(name) for name in ("on", "num_nodes") if name in values}
        return cls(distribution_named(family, values), noise_ratio, **settings)

    @property
    def distribution(self) -> "Distribution":
        """The prior's, even in a posterior."""
        return self.law.distribution

    @property
    def on(self) -> str:
        """What `distribution` is the law of."""
        return next(name for name, power in POWERS.items() if power == self.law.power)

    @property
    def is_posterior(self) -> bool:
        """Whether data have updated it, as they have `Process.sigma2`."""
        return self._data is not None

    def __repr__(self) -> str:
        ratio = numbers_of(self.noise_ratio)
        text = f"{describe_distribution(self.distribution)}, noise_ratio={ratio}, on={self.on!r}"
        if self._data is None:
            return f"ScaleMixture({text})"
        return f"<ScaleMixture({text}), given {numbers_of(self._data[0])} values>"

    def describe(self) -> dict[str, object]:
        values = {"prior": self.name, **describe_family(self.distribution)}
        values |= {"noise_ratio": described(self.noise_ratio), "on": self.on}
        if self.law.num_nodes != NUM_NODES:
            values["num_nodes"] = self.law.num_nodes
        return values

    def _seen(self) -> tuple[Array | float, Array]:
        count, quadratic = self._data or (0, 0.0)
        return count, jnp.asarray(quadratic, float_dtype(self.noise_ratio))

    def _tables_at(self, count: Array | float) -> Tables | None:
        return self._tables.get(count) if isinstance(count, int | float) else None

    def _log_density(self, count: Array | float, quadratic: Array) -> Array:
        if (tables := self._tables_at(count)) is not None:
            return tables.log_marginal.at(tables.place(quadratic))
        return _log_marginal(self.law, count, quadratic)

    @property
    @usual_promotion()
    def mean(self) -> Array:
        """E[σ²], which may be infinite."""
        law = self.standard_law
        return jnp.where(law.df > 2, law.variance * jnp.exp(law.given.log_scale), jnp.inf)

    @property
    def scale(self) -> Array:
        count, quadratic = self._seen()
        if (tables := self._tables_at(count)) is not None:
            return jnp.exp(tables.log_scale.at(tables.place(quadratic)))
        return jnp.exp(_log_scale(self.law, count, quadratic))

    @property
    def standard_law(self) -> StandardMixture:
        return StandardMixture.of(self.law, *self._seen())

    def tail_order(self, count: float) -> float:
        return float(self.law.tail_order(float_dtype())) + count

    @property
    def own_shape(self) -> Scalar | None:
        count, quadratic = self._seen()
        return None if isinstance(count, int) and not count else jnp.log(quadratic + 1e-30)

    def shape_grid(self, count: float, base: float, low: float, high: float) -> ShapeGrid:
        return shape_grid(self.law, count, base, low, high)

    def updated(self, count: Array | float, quadratic: Array | float) -> Self:
        if self._data is not None:
            count, quadratic = self._data[0] + count, self._data[1] + quadratic
        is_blank = self._data is None
        return eqx.tree_at(
            lambda prior: prior._data,
            self,
            (count, quadratic),
            is_leaf=lambda x: is_blank and x is None,
        )

    def for_sampling(self, counts: Sequence[float], most: float, dtype: np.dtype) -> Self:
        tables = {count: tables_for(self.law, count, most, dtype) for count in counts}
        return eqx.tree_at(lambda prior: prior._tables, self, tables)

    def log_marginal(self, count: Array | float, quadratic: Array) -> Array:
        if self._data is None:
            return self._log_density(count, quadratic)
        before, squares = self._seen()
        after = self._log_density(before + count, squares + quadratic)
        return after - self._log_density(before, squares)

    def failure(self) -> str:
        return NOT_CONVERGED

    def _log_quantile(self, factor: Factor, level: Scalar) -> Scalar:
        return self.law.log_sigma2(self.law.rule(factor, level.dtype).quantile(level))

    def log_quantile(self, level: Scalar) -> Scalar:
        return self._log_quantile(likelihood(*self._seen()), level)

    @usual_promotion()
    def sample_log(self, key: Key) -> Scalar:
        return self.log_quantile(jax.random.uniform(key, dtype=float_dtype(self.noise_ratio)))

    def move_log_given_readout(
        self, key: Key, log_sigma2: Scalar, y: Targets, g: Targets, noise: Scalar
    ) -> Scalar:
        squares, along = jnp.sum(y * y) / noise, jnp.sum(y * g) / noise

        def factor(log_sigma2: PerNode) -> PerNode:
            inverse = jnp.exp(-log_sigma2 / 2)
            return inverse * (along - squares / 2 * inverse) - y.size / 2 * log_sigma2

        return self._log_quantile(factor, jax.random.uniform(key, dtype=y.dtype))

    def log_prob_log(self, log_sigma2: Scalar) -> Scalar:
        log_value = log_sigma2 / self.law.power
        value, support = jnp.exp(log_value), self.distribution.support
        inside = support(value)
        density = self.distribution.log_prob(jnp.where(inside, value, support.feasible_like(value)))
        return jnp.where(inside, density + log_value - math.log(self.law.power), -jnp.inf)

    def on_line(self, place: Scalar) -> tuple[Scalar, Scalar]:
        return self.law.on_line(place)

    def numpyro_site(self, name: str) -> Scalar:
        import numpyro

        if self.on == "sigma2":
            return numpyro.sample(name, self.distribution)
        return numpyro.deterministic(name, numpyro.sample("sigma", self.distribution) ** 2)


def _check_mass(law: VarianceLaw) -> None:
    """Refuse a density whose mass is not one. A vague one's may be out of reach, and it serves."""
    zero = np.zeros((), float_dtype())
    log_mass = _log_marginal(law, zero, zero)
    if not is_traced(log_mass) and abs(float(log_mass)) > _MOST_MISSING_MASS:
        raise JaxtpError(
            f"The density of {describe_distribution(law.distribution)} integrates to "
            f"{math.exp(min(float(log_mass), 700)):.4g}, and not to 1. It may be improper, have "
            "another support than it states, or have modes too narrow and far apart to be found."
        )
