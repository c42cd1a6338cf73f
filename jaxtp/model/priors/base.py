"""What a prior on σ² is."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Self

import equinox as eqx
import numpy as np

from jaxtp._core.display import with_numbers
from jaxtp._core.errors import JaxtpError
from jaxtp._core.options.models import PRIORS
from jaxtp._core.options.option import Option
from jaxtp._core.options.sweeps import names_in_use
from jaxtp._core.types import Array, Key, Scalar, Targets
from jaxtp._distributions.uncertain import described
from jaxtp.model.laws.scale_mixtures.shapes import ShapeGrid
from jaxtp.model.laws.standard import StandardLaw


class ScalePrior(eqx.Module):
    """A law of σ², the variance shared by the readout and the noise, with the size of the noise.

    One class is both the prior and the posterior. Data enter through `count` values that are
    N(0, σ²) and the sum of their squares, `quadratic`.

    A subclass with a `name` of its own is known by it to settings files, flags and saved models.

    Attributes:
        name: The value of `prior` that chooses it.
        options: One for each field, which is also an argument of the class. Fields are arrays.
        noise_field: The field that `fit` raises when the kernel plus the noise is singular.
        is_listed: Whether its options describe it, so that it can be chosen by name.
        noise_ratio: The noise variance over σ²; a field or a property.
    """

    name: eqx.AbstractClassVar[str]
    options: eqx.AbstractClassVar[tuple[Option, ...]]
    noise_field: ClassVar[str] = "noise_ratio"
    is_listed: ClassVar[bool] = True

    if TYPE_CHECKING:  # A type checker lets a field or a property override only a property.

        @property
        def noise_ratio(self) -> Scalar: ...

    else:
        noise_ratio: eqx.AbstractVar[Scalar]

    def __repr__(self) -> str:
        return with_numbers(self)

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "name" not in vars(cls) or not cls.is_listed:
            return
        if not hasattr(cls, "options"):
            raise JaxtpError(f"{cls.__name__} needs `options`, with an Option for each field.")
        if clashes := sorted(names_in_use() & {each.name for each in cls.options}):
            raise JaxtpError(f"Sweeps have options named {clashes}. Rename them in {cls.__name__}.")
        PRIORS.add(cls)

    @property
    @abc.abstractmethod
    def mean(self) -> Array:
        """E[σ²]."""

    @property
    @abc.abstractmethod
    def scale(self) -> Array:
        """σ z, for standard normal z, is √scale times a draw of `standard_law`."""

    @property
    @abc.abstractmethod
    def standard_law(self) -> StandardLaw:
        """The law of σ z at unit scale. If it depends on `quadratic`, define `own_shape`."""

    @abc.abstractmethod
    def updated(self, count: Array | float, quadratic: Array | float) -> Self:
        """The posterior."""

    @abc.abstractmethod
    def log_marginal(self, count: Array | float, quadratic: Array) -> Array:
        """The log density of the values, with σ² integrated out."""

    @abc.abstractmethod
    def sample_log(self, key: Key) -> Scalar:
        """A draw of ln σ²."""

    @classmethod
    def from_options(cls, **values: Any) -> Self:
        """The prior with these values of its options."""
        return cls(**values)

    def describe(self) -> dict[str, object]:
        """Its name as `prior`, and its options, as JSON values."""
        values = {each.name: described(getattr(self, each.name)) for each in self.options}
        return {"prior": self.name, **values}

    def tail_order(self, count: float) -> float:
        """The order from which σ has no moments, given this many values."""
        return float(self.updated(count, 0.0).standard_law.df)

    def for_sampling(self, counts: Sequence[float], most: float, dtype: np.dtype) -> Self:
        """The same, quick to update with these counts of values and a sum of squares to `most`."""
        return self

    def failure(self) -> str | None:
        """Why `log_marginal` may be NaN at a finite quadratic form, if it may."""
        return None

    @property
    def own_shape(self) -> Scalar | None:
        """A posterior's shape, as in `Shapes`, if its standard law depends on the quadratic form.

        A prior that has one also defines `shape_grid` and `log_quantile`.
        """
        return None

    def shape_grid(self, count: float, base: float, low: float, high: float) -> ShapeGrid:
        """The standard laws given `count` values, at the shapes from `low` to `high` and `base`."""
        raise NotImplementedError

    def log_quantile(self, level: Scalar) -> Scalar:
        """The ln σ² below which it has this probability."""
        raise NotImplementedError

    def log_prob_log(self, log_sigma2: Scalar) -> Scalar:
        """The log density of ln σ². Only `log_density` and other likelihoods need it."""
        raise JaxtpError(
            f"log_density needs {type(self).__name__} to define log_prob_log, and so does a "
            "likelihood that is not Gaussian."
        )

    def on_line(self, place: Scalar) -> tuple[Scalar, Scalar]:
        """ln σ² at a place on a line that covers its support, and the log density of that place."""
        return place, self.log_prob_log(place)

    @property
    def has_noise(self) -> bool:
        """Whether it states a noise, even one of zero."""
        return True

    def numpyro_site(self, name: str) -> Scalar:
        """σ² as a site of a NumPyro model. Only `numpyro_model` needs it."""
        raise JaxtpError(f"numpyro_model needs {type(self).__name__} to define numpyro_site.")

    def move_log_given_readout(
        self, key: Key, log_sigma2: Scalar, y: Targets, g: Targets, noise: Scalar
    ) -> Scalar:
        """A step of ln σ² that keeps its law given y = σ (g + N(0, noise)), for the readout `g`.

        Standing still is such a step. A draw from that law makes `gibbs` mix faster when wide.
        """
        return log_sigma2


def check_named(prior: ScalePrior) -> None:
    """Refuse to store a prior under a name that it inherited: it would come back as its parent."""
    if "name" not in vars(type(prior)):
        raise JaxtpError(
            f"{type(prior).__name__} would be stored as the prior {prior.name!r}. "
            'Give it a name of its own: name = "...".'
        )
