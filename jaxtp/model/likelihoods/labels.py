"""Targets that are labels, from 0 to c − 1."""

import abc
from typing import TYPE_CHECKING

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr, ndtr

from jaxtp._core.checks import as_count
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.options.limits import MAX_CLASSES
from jaxtp._core.types import Array, PerPoint, Targets
from jaxtp.model.likelihoods.base import Likelihood, refuse_rows

if TYPE_CHECKING:
    from numpyro.distributions import Distribution

_LINKS = ("logit", "probit")


class Labels(Likelihood):
    """A likelihood that has classes, and so probabilities."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        super().__init_subclass__(**kwargs)
        if "log_prob" in vars(cls) and "probabilities" not in vars(cls):
            cls.probabilities = Labels.probabilities  # type: ignore[method-assign]

    def probabilities(self, f: Array) -> Array:
        """One for each output: that of its own class, or of label 1."""
        if (classes := self._count_outputs(1)) == 1:
            return jnp.exp(self.log_prob(jnp.ones_like(f), f))
        each = [self.log_prob(jnp.full(f.shape[:-1], label), f) for label in range(classes)]
        return jnp.exp(jnp.stack(each, axis=-1))

    @abc.abstractmethod
    def _by_class(self, probabilities: np.ndarray) -> np.ndarray:
        """Those with a new last axis for all the labels that one target may have."""

    def _check_labels(self, y: np.ndarray, classes: int) -> None:
        choices = "0 and 1" if classes == 2 else f"the whole numbers from 0 to {classes - 1}"
        refuse_rows(~np.isin(y, range(classes)), y, f"the labels of {self!r} are {choices}")


def _as_link(link: str) -> str:
    if not isinstance(link, str) or link not in _LINKS:
        raise unknown("link", link, _LINKS)
    return link


class Bernoulli(Labels):
    """Labels 0 and 1. With several outputs, each has a label of its own.

    Args:
        link: Label 1 has the probability sigmoid(f) under `logit`, and Φ(f) under `probit`.
    """

    link: str = eqx.field(static=True, default="logit", converter=_as_link)

    def log_prob(self, y: Array, f: Array) -> Array:
        margin = jnp.where(y, f, -f)
        return jax.nn.log_sigmoid(margin) if self.link == "logit" else log_ndtr(margin)

    def probabilities(self, f: Array) -> Array:
        return jax.nn.sigmoid(f) if self.link == "logit" else ndtr(f)

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        logits = f if self.link == "logit" else log_ndtr(f) - log_ndtr(-f)
        return numpyro.distributions.Bernoulli(logits=logits)

    def _by_class(self, probabilities: np.ndarray) -> np.ndarray:
        return np.stack([1 - probabilities, probabilities], axis=-1)

    def _check(self, y: np.ndarray) -> None:
        self._check_labels(y, 2)


class Categorical(Labels):
    """Labels from 0 to `classes` − 1, with the probabilities softmax(f).

    The network has an output for each class, on the last axis of f.

    Args:
        classes: Their number. Some may have no training rows.
    """

    classes: int = eqx.field(
        static=True, converter=lambda value: as_count(value, "classes", 2, MAX_CLASSES)
    )

    def log_prob(self, y: Array, f: Array) -> Array:
        is_own = jnp.asarray(y)[..., None] == jnp.arange(self.classes)
        return jnp.where(is_own, jax.nn.log_softmax(f), 0).sum(axis=-1)

    def probabilities(self, f: Array) -> Array:
        return jax.nn.softmax(f)

    def to_numpyro(self, f: Array, noise_var: Array) -> "Distribution":
        import numpyro

        return numpyro.distributions.Categorical(logits=f)

    def _of_rows(self, y: Targets, f: Targets, noise_var: Array) -> PerPoint:
        return self.log_prob(y[:, 0], f)

    def _count_outputs(self, columns: int) -> int:
        if columns != 1:
            raise JaxtpError(
                f"y has {columns} columns, but {self!r} takes one label for each row. If y is "
                "one-hot, give y.argmax(axis=1)."
            )
        return self.classes

    def _by_class(self, probabilities: np.ndarray) -> np.ndarray:
        return probabilities[..., None, :]

    def _check(self, y: np.ndarray) -> None:
        self._count_outputs(y.shape[1])
        self._check_labels(y, self.classes)

    @property
    def _unseen_outputs(self) -> int:
        return 1

    def _unseen(self, f: Array) -> Array:
        return jnp.broadcast_to(f.mean(axis=-1, keepdims=True), f.shape)
