"""A fitted limit that predicts in the units of the user's table."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_count, as_data, as_inputs, as_key
from jaxtp._core.columns import Names, by_name
from jaxtp._core.errors import JaxtpError
from jaxtp._core.precision import driver_precision, to_host
from jaxtp._core.types import Key
from jaxtp._numerics.random import folded, random_source
from jaxtp.limit.fitting.copies import originals
from jaxtp.limit.fitting.parameters import varies
from jaxtp.limit.fitting.runaway import Runaway
from jaxtp.limit.process import Process, condition
from jaxtp.model.laws.law import Law
from jaxtp.model.laws.marginals import as_probability, as_values
from jaxtp.model.model import Model
from jaxtp.regression.pooled import Pooled
from jaxtp.regression.scaling import Scaling
from jaxtp.regression.validation import left_out


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Regressor:
    """What `jaxtp fit` saves and `jaxtp.load` returns. Its predictions include the noise.

    Attributes:
        model: The fitted model, which works on standardised data.
        x: The training inputs, in their own units.
        y: The training targets.
        x_scaling: The `mean` and `scale` that standardise the inputs.
        y_scaling: The same for the target.
        converged: Whether the fit converged.
        features: The names of the inputs, if they had any.
        target: The name of the target.
        runaway: The parameters that no maximum of the evidence holds, as in `Fit`.
        numbered: Whether the names are the numbers of the columns of a table with no header.
        labels: Those of a DataFrame's columns, where they are not names but, say, integers.
        members: If predictions average over the hyperparameters, a model for each draw of them.
    """

    model: Model
    x: np.ndarray
    y: np.ndarray
    x_scaling: Scaling
    y_scaling: Scaling
    converged: bool
    features: tuple[str, ...] | None = None
    target: str | None = None
    runaway: Runaway = dataclasses.field(default_factory=dict)
    numbered: bool = False
    labels: Names = None
    members: tuple[Model, ...] = ()

    @functools.cached_property
    def _originals(self) -> np.ndarray:
        return originals(self.x, self.y)

    @functools.cached_property
    def _data(self) -> tuple[np.ndarray, np.ndarray]:
        """The standardised rows, without copies."""
        rows = np.unique(self._originals)
        return self._inputs(self.x[rows]), self.y_scaling.apply(self.y[rows])

    @functools.cached_property
    def _process(self) -> Process:
        with driver_precision():
            return to_host(condition(self.model, *self._data))

    @functools.cached_property
    def _predictors(self) -> list[Process]:
        with driver_precision():
            own = [to_host(condition(each, *self._data)) for each in self.members]
        return own or [self._process]

    @functools.cached_property
    def _left_out(self) -> Pooled:
        """The law of each training target given the others. A copy has that of its original."""
        law = left_out(self.model, self.members, *self._data)
        _, place = np.unique(self._originals, return_inverse=True)
        return Pooled(law.standard, law.loc[:, place], law.scale[:, place])

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @property
    def log_evidence(self) -> float:
        """ln p(y | x), in the target's units. A copy of a row counts once."""
        _, y = self._data
        return float(self._process.log_evidence - len(y) * np.log(self.y_scaling.scale))

    @property
    def relevance(self) -> np.ndarray:
        """Each feature's share of the fitted input scales; zero for a constant feature."""
        scales = np.asarray(self.model.net.input_scale) * varies(self.x)
        return scales / (scales.sum() or 1)

    def _inputs(self, x: Any) -> np.ndarray:
        """Standardised. The training rows say nothing of a feature that is constant in them."""
        x = as_inputs(by_name(x, self.features or self.labels, "x"), "x", like=self.x)
        return np.where(varies(self.x), self.x_scaling.apply(np.asarray(x)), 0)

    def _law(self, x: ArrayLike | None) -> Law:
        """The law of observations at `x`, or of each training target given the others."""
        if x is None:
            standard, loc, scale = self._left_out
        else:
            inputs = self._inputs(x)
            laws = [to_host(each.predict(inputs, noisy=True)) for each in self._predictors]
            standard, loc, scale = Pooled.of(laws)
        return Pooled(standard, self.y_scaling.undo(loc), self.y_scaling.scale * scale).law

    def summarise(self, x: ArrayLike | None = None, level: float = 0.9) -> dict[str, np.ndarray]:
        """`mean`, `std`, `lower` and `upper` at `x`.

        By default they are of each training row given the others. On a small table the settings
        are fitted again without it, which takes a few times as long as the fit did.
        """
        with driver_precision():
            law = self._law(x)
        levels = as_values(as_probability(level, "level"), law.centre.shape)
        tail = (1 - np.asarray(levels, np.float64)) / 2
        lower, upper = law.quantile(np.asarray(tail)), law.quantile(np.asarray(1 - tail))
        summary = {"mean": law.mean, "std": law.std, "lower": lower, "upper": upper}
        return {name: np.asarray(values) for name, values in summary.items()}

    def predict(self, x: ArrayLike, return_std: bool = False) -> Any:
        """The predictive mean, and on request the standard deviation."""
        with driver_precision():
            law = self._law(x)
        return (law.mean, law.std) if return_std else law.mean

    def predict_interval(self, x: ArrayLike, level: float = 0.9) -> tuple[np.ndarray, np.ndarray]:
        """The ends of the central interval that holds an observation with probability `level`."""
        summary = self.summarise(x, level)
        return summary["lower"], summary["upper"]

    def log_predictive_density(self, x: ArrayLike, y: ArrayLike) -> np.ndarray:
        """The log density of each observation."""
        targets = as_data(self._inputs(x), y).y
        if targets.shape[1] != 1:
            raise JaxtpError(f"y must have one value per row, got shape {targets.shape}.")
        with driver_precision():
            return np.asarray(self._law(x).log_prob(np.asarray(targets[:, 0])))

    def sample(self, key: Key, x: ArrayLike, num_samples: int) -> np.ndarray:
        """Joint draws of observations, with shape (num_samples, rows)."""
        count, inputs = as_count(num_samples, "num_samples"), self._inputs(x)
        with driver_precision():
            random = random_source(as_key(key))
            chosen = [
                self._predictors[n] for n in random.permutation(len(self._predictors))[:count]
            ]
            share = math.ceil(count / len(chosen))
            draws = [
                each.joint(inputs, noisy=True).sample(folded(as_key(key), number), share)
                for number, each in enumerate(chosen)
            ]
        return self.y_scaling.undo(random.permutation(np.concatenate(draws))[:count])
