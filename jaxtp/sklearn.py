"""The limit as a scikit-learn regressor and classifier. It needs the `sklearn` extra."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from numpy.typing import ArrayLike

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, check_random_state, validate_data
except ImportError as error:
    raise ImportError(
        "jaxtp.sklearn needs scikit-learn: install jaxtp with its extra, [sklearn]."
    ) from error

from jaxtp._core.checks import check_unmasked
from jaxtp._core.columns import by_name, check_columns, names_of
from jaxtp._core.errors import JaxtpError
from jaxtp.classification import fitting
from jaxtp.limit.fitting.fit import FIT_ROWS
from jaxtp.nn.activations import ActivationLike
from jaxtp.regression.selection import fit_regressor

__all__ = ["LimitClassifier", "StudentTRegressor"]

Seed: TypeAlias = int | np.random.RandomState | None


def _key(random_state: Seed) -> jax.Array:
    return jax.random.key(check_random_state(random_state).randint(2**31 - 1))


def _check(value: ArrayLike, name: str) -> None:
    """Refuse what scikit-learn would turn into numbers that mean something else."""
    check_unmasked(value, name)
    check_columns(value, name)


class StudentTRegressor(RegressorMixin, BaseEstimator):
    """Student-t process regression with the kernel of an infinitely wide network.

    It standardises the data and answers in their units. Every prediction includes the noise.

    Args:
        activation: As in `MLP`, or `auto` to choose by the evidence.
        depth: The number of hidden layers, or `auto`.
        a: The shape of the prior on σ².
        num_restarts: Further fits of the chosen architecture, from random starts.
        max_fit_rows: With more rows, fit on a subset of this size and condition on all.
        average: Whether predictions average over the hyperparameters' posterior. With `auto` they
            do on up to 128 rows and 64 features.
        random_state: Chooses that subset, the restarts and those draws.

    Attributes:
        model_: The fitted `Model`, for standardised data.
        log_evidence_: ln p(y | X) under it.
        converged_: Whether the fit converged.
        runaway_: The parameters that no maximum of the evidence holds, as in `Fit`.
        relevance_: Each feature's share of the fitted input scales.
        regressor_: All of that, as `jaxtp.save` stores it.
    """

    def __init__(
        self,
        activation: ActivationLike | Sequence[ActivationLike] = "auto",
        depth: int | str = "auto",
        *,
        a: float = 3.0,
        num_restarts: int = 0,
        max_fit_rows: int = FIT_ROWS,
        average: bool | str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.activation = activation
        self.depth = depth
        self.a = a
        self.num_restarts = num_restarts
        self.max_fit_rows = max_fit_rows
        self.average = average
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> "StudentTRegressor":
        """Choose the architecture and its parameters by the evidence."""
        _check(X, "X")
        _check(y, "y")
        labels = names_of(X)
        X, y = validate_data(self, X, y, dtype=np.float64, y_numeric=True, ensure_min_samples=2)
        fitted = fit_regressor(
            X,
            y,
            activation=self.activation,
            depth=self.depth,
            a=self.a,
            key=_key(self.random_state),
            num_restarts=self.num_restarts,
            max_fit_rows=self.max_fit_rows,
            average=self.average,
        )
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        fitted = dataclasses.replace(fitted, features=names, labels=None if names else labels)
        self.regressor_ = fitted
        self.model_, self.log_evidence_ = fitted.model, fitted.log_evidence
        self.converged_, self.relevance_ = fitted.converged, fitted.relevance
        self.runaway_ = fitted.runaway
        return self

    def _checked(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        X = by_name(X, self.regressor_.features or self.regressor_.labels, "X")
        _check(X, "X")
        return validate_data(self, X, dtype=np.float64, reset=False)

    def predict(self, X: ArrayLike, return_std: bool = False) -> Any:
        """The predictive mean, and on request the standard deviation."""
        X = self._checked(X)
        return self.regressor_.predict(X, return_std)

    def predict_interval(self, X: ArrayLike, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds an observation with probability `level`."""
        X = self._checked(X)
        return self.regressor_.predict_interval(X, level)

    def log_predictive_density(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The log density of each observation."""
        X = self._checked(X)
        return self.regressor_.log_predictive_density(X, y)

    def sample_y(self, X: ArrayLike, n_samples: int = 1, random_state: Seed = 0) -> np.ndarray:
        """Joint draws of observations, with shape (rows, n_samples) as in scikit-learn."""
        X = self._checked(X)
        return self.regressor_.sample(_key(random_state), X, n_samples).T


class LimitClassifier(ClassifierMixin, BaseEstimator):
    """Gaussian process classification with the kernel of an infinitely wide network.

    It standardises the inputs, and takes the logit or the softmax. For speed it predicts by the
    posterior's Gaussian stand-in, and fits by the bound on the evidence which that gives.

    Args:
        activation: As in `MLP`, or `auto` to choose by that bound.
        depth: The number of hidden layers, or `auto`.
        max_fit_rows: With more rows, fit the settings on a subset of this size.
        average: Whether predictions average over the hyperparameters' posterior. With `auto` they
            do not, since that scored worse.
        random_state: Chooses that subset and those draws.

    Attributes:
        classes_: The labels, in the order of the probabilities.
        model_: The fitted `Model`, for standardised inputs.
        evidence_bound_: A lower bound on ln p(y | X) under it.
        relevance_: Each feature's share of the fitted input scales.
        classifier_: All of that, as `jaxtp.save` stores it.
    """

    def __init__(
        self,
        activation: ActivationLike | Sequence[ActivationLike] = "auto",
        depth: int | str = "auto",
        *,
        max_fit_rows: int = fitting.FIT_ROWS,
        average: bool | str = "auto",
        random_state: Seed = 0,
    ) -> None:
        self.activation = activation
        self.depth = depth
        self.max_fit_rows = max_fit_rows
        self.average = average
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> "LimitClassifier":
        """Choose the architecture and its parameters."""
        _check(X, "X")
        check_unmasked(y, "y")
        labels = names_of(X)
        X, y = validate_data(self, X, y, dtype=np.float64, ensure_min_samples=2)
        check_classification_targets(y)
        classes, places = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise JaxtpError(f"y has only one class, {classes[0]}, so there is nothing to learn.")
        fitted = fitting.fit_classifier(
            X,
            places,
            [str(each) for each in classes],
            activation=self.activation,
            depth=self.depth,
            key=_key(self.random_state),
            max_fit_rows=self.max_fit_rows,
            average=self.average,
        )
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        fitted = dataclasses.replace(fitted, features=names, labels=None if names else labels)
        self.classes_, self.classifier_, self.model_ = classes, fitted, fitted.model
        self.evidence_bound_, self.relevance_ = fitted.evidence_bound, fitted.relevance
        return self

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`."""
        check_is_fitted(self)
        X = by_name(X, self.classifier_.features or self.classifier_.labels, "X")
        _check(X, "X")
        return self.classifier_.predict_proba(validate_data(self, X, dtype=np.float64, reset=False))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The most probable class."""
        places = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[places])
