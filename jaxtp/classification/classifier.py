"""A fitted limit that gives the probabilities of a table's classes."""

import dataclasses
import functools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxtp._core.checks import as_inputs
from jaxtp._core.columns import Names, by_name
from jaxtp._core.precision import driver_precision, to_host
from jaxtp.distance.paired.tallies import probabilities_at
from jaxtp.limit.fitting.parameters import varies
from jaxtp.limit.process import Process, condition
from jaxtp.limit.stand_ins.variational import Sites, normal_nodes
from jaxtp.model.likelihoods.labels import Labels
from jaxtp.model.model import Model
from jaxtp.model.priors.conjugate import Fixed
from jaxtp.regression.scaling import Scaling

Probabilities = Float[np.ndarray, "rows classes"]

_NODES = 1024
_MOST_VALUES = 2**22  # Of f at once.


def as_regression(model: Model) -> Model:
    """The model whose noise variance is one, so that a stand-in's is its `noise_scale`."""
    return Model(model.net, Fixed(model.prior.mean, 1.0))


class Member(NamedTuple):
    """One draw of the hyperparameters, with its own stand-in."""

    model: Model
    sites: Sites


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Classifier:
    """What `jaxtp fit` saves for labels, and `jaxtp.load` returns.

    It predicts by the Gaussian stand-in of the limit's posterior. For the exact one, give its
    `model` and `standardised` inputs to `sample_posterior` with `width=math.inf`.

    Attributes:
        model: The fitted model, which works on standardised inputs.
        x: The training inputs, in their own units.
        y: Each training row's place among the `classes`.
        x_scaling: The `mean` and `scale` that standardise the inputs.
        classes: The labels, as text.
        sites: The stand-in.
        evidence_bound: A lower bound on ln p(y | x).
        features: The names of the inputs, if they had any.
        target: The name of the target.
        numbered: Whether the names are the numbers of the columns of a table with no header.
        labels: Those of a DataFrame's columns, where they are not names but, say, integers.
        members: If predictions average over the hyperparameters, a model and a stand-in for each
            draw of them.
    """

    model: Model
    x: np.ndarray
    y: np.ndarray
    x_scaling: Scaling
    classes: tuple[str, ...]
    sites: Sites
    evidence_bound: float
    features: tuple[str, ...] | None = None
    target: str | None = None
    numbered: bool = False
    labels: Names = None
    members: tuple[Member, ...] = ()

    def __getstate__(self) -> dict[str, object]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def _process_of(self, model: Model, sites: Sites) -> Process:
        own, x = as_regression(model), self.standardised(self.x)
        with driver_precision():
            return to_host(condition(own, x, sites.targets, noise_scale=1 / sites.precision))

    @functools.cached_property
    def _predictors(self) -> list[tuple[Process, Sites]]:
        members = self.members or [Member(self.model, self.sites)]
        return [(self._process_of(*each), each.sites) for each in members]

    @property
    def relevance(self) -> np.ndarray:
        """Each feature's share of the fitted input scales; zero for a constant feature."""
        scales = np.asarray(self.model.net.input_scale) * varies(self.x)
        return scales / (scales.sum() or 1)

    def standardised(self, x: Any) -> np.ndarray:
        """Inputs as the `model` takes them. A feature that was constant in training is zero."""
        x = as_inputs(by_name(x, self.features or self.labels, "x"), "x", like=self.x)
        return np.where(varies(self.x), self.x_scaling.apply(np.asarray(x)), 0)

    def _probabilities(self, loc: np.ndarray, scale: np.ndarray) -> Probabilities:
        likelihood, nodes = self.model.likelihood, normal_nodes(loc.shape[1], _NODES)
        assert isinstance(likelihood, Labels)
        blocks = np.array_split(np.arange(len(loc)), len(loc) * nodes.size // _MOST_VALUES + 1)
        means = [
            probabilities_at(likelihood, loc[rows, None] + scale[rows, None] * nodes).mean(axis=1)
            for rows in blocks
        ]
        return likelihood._by_class(np.concatenate(means))[:, 0]

    def predict_proba(self, x: ArrayLike) -> Probabilities:
        """The probability of each of the `classes`."""
        inputs = self.standardised(x)
        with driver_precision():
            laws = [to_host(process.predict(inputs)) for process, _ in self._predictors]
        each = [self._probabilities(np.asarray(law.loc), np.asarray(law.scale)) for law in laws]
        return np.mean(each, axis=0)

    def predict(self, x: ArrayLike) -> np.ndarray:
        """The most probable of the `classes`."""
        return np.array(self.classes)[self.predict_proba(x).argmax(axis=1)]

    def summarise(self, x: ArrayLike, level: float | None = None) -> dict[str, np.ndarray]:
        """The columns that `jaxtp predict` adds. Labels have no intervals, and so no `level`."""
        probabilities = self.predict_proba(x)
        columns = {
            f"probability_{name}": probabilities[:, n] for n, name in enumerate(self.classes)
        }
        return {"label": np.array(self.classes)[probabilities.argmax(axis=1)], **columns}

    def left_out(self) -> Probabilities:
        """Those of each training row, with its own part of the stand-in left out."""
        each = []
        for process, sites in self._predictors:
            with driver_precision():
                law = to_host(process.loo())
            variance = np.asarray(law.scale) ** 2 - 1 / sites.precision[:, None]
            each.append(self._probabilities(np.asarray(law.loc), np.sqrt(variance.clip(0))))
        return np.mean(each, axis=0)
