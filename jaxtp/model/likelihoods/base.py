"""What a likelihood is."""

import abc
from typing import TYPE_CHECKING, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_parameter
from jaxtp._core.display import with_numbers
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Array, PerPoint, Targets

if TYPE_CHECKING:
    from numpyro.distributions import Distribution


def as_constant(value: ArrayLike, name: str) -> float:
    """A positive number that is fixed for the compiler."""
    if is_traced(value):
        raise JaxtpError(f"{name} must be a plain number, and cannot be traced.")
    return float(as_parameter(value, name, positive=True))


class BadTargetError(JaxtpError):
    """A target breaks a likelihood's `rule`, first with this `value` in this `row`."""

    row: int
    value: float
    rule: str


def refuse_rows(is_bad: Bool[np.ndarray, "rows columns"], y: np.ndarray, rule: str) -> None:
    """Refuse targets that break a rule, naming the first row that does."""
    if not (rows := np.flatnonzero(is_bad.any(axis=1))).size:
        return
    value = float(y[rows[0]][is_bad[rows[0]]][0])
    error = BadTargetError(
        f"y has {value:.10g} in row {rows[0]} (counting from 0; {rows.size} such in all), "
        f"but {rule}."
    )
    error.row, error.value, error.rule = int(rows[0]), value, rule
    raise error


class Likelihood(eqx.Module):
    """How the targets y come from the network's outputs f. Your own needs only `log_prob`.

    Attributes:
        temperature: The training rows' likelihood is raised to the power 1 / temperature. New
            observations are predicted by the likelihood itself.

    Example:
        ```python
        class Exponential(jaxtp.likelihoods.Likelihood):
            def log_prob(self, y, f):
                return -f - y * jax.numpy.exp(-f)


        waiting = jaxtp.Model(net, jaxtp.Fixed(1.0), Exponential(temperature=0.5))
        ```
    """

    _needs_noise: ClassVar[bool] = False
    temperature: float = eqx.field(
        static=True,
        default=1.0,
        kw_only=True,
        converter=lambda value: as_constant(value, "temperature"),
    )

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "log_prob" in vars(cls) and "to_numpyro" not in vars(
            cls
        ):  # Its parent's is another law.
            cls.to_numpyro = Likelihood.to_numpyro  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return with_numbers(self)

    @abc.abstractmethod
    def log_prob(self, y: Array, f: Array) -> Array:
        """ln p(y | f), entry by entry. It is traced, so write it with `jax.numpy`."""

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution | None":
        """The law of y given f in NumPyro, if it has one. With it, y can be drawn too."""
        return None

    def _of_rows(self, y: Targets, f: Targets, noise_var: Array) -> PerPoint:
        """ln p of each row. `noise_var` is one number, or a column."""
        values = self.log_prob(y, f)
        if jnp.shape(values) not in (f.shape, f.shape[:1]):
            raise JaxtpError(
                f"{type(self).__name__}.log_prob must give a value for each entry or each row of "
                f"f, whose shape is {f.shape}, but its result has the shape {jnp.shape(values)}."
            )
        return values.sum(axis=1) if values.ndim == 2 else values

    def _count_outputs(self, columns: int) -> int:
        """The network's outputs, for targets with this many columns."""
        return columns

    def _check(self, y: np.ndarray) -> None:
        """Refuse targets that it cannot give."""
        f = jnp.zeros((len(y), self._count_outputs(y.shape[1])), jnp.asarray(y).dtype)
        values = np.asarray(self._of_rows(jnp.asarray(y), f, jnp.ones((), f.dtype)))
        refuse_rows(~np.isfinite(values)[:, None], y[:, :1], f"{self!r} cannot give that")

    def _count_pinned(self, y: np.ndarray) -> int:
        """How many of the targets rule out a huge f of either sign."""
        return 0

    @property
    def _unseen_outputs(self) -> int:
        """The number of directions among the outputs along which it does not change."""
        return 0

    def _unseen(self, f: Array) -> Array:
        """The part of f along those directions."""
        return jnp.zeros_like(f)


def check_targets(likelihood: Likelihood, y: Targets) -> None:
    """Refuse targets that a likelihood cannot give, wherever they are not traced."""
    if not is_traced(likelihood, y):
        with jax.ensure_compile_time_eval():
            likelihood._check(np.asarray(y))
