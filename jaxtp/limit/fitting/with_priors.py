"""The most probable values of a model that has priors on its fields, or no closed form."""

from collections.abc import Set
from typing import NamedTuple

import jax
import numpy as np

from jaxtp._core.cores import serial_blas
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.precision import fresh
from jaxtp._core.trees import array_fields, take_rows
from jaxtp._core.types import Array
from jaxtp._distributions.uncertain import as_setting, filled, priors_of
from jaxtp.limit.fitting.probable import Data, Landscape
from jaxtp.limit.process import condition
from jaxtp.limit.stand_ins.variational import Fitter, Rows, features_of
from jaxtp.model.model import Model, has_gaussian_noise, shape_of_field
from jaxtp.model.unknowns.unknowns import SIGMA2, Unknowns
from jaxtp.nn.moments import relative_jitter
from jaxtp.nn.network import SETTINGS

_WEAK = 1.5  # The spread in the logarithm of a field that comes with no prior.
_WEAK_FOR_SCALES = 0.7
_STARTS = 4
_FEW_ROWS = 128  # With more, a second peak seldom matters.


class Probable(NamedTuple):
    """As the fields of `Fit`."""

    model: Model
    log_evidence: float
    converged: bool


def _with_weak_priors(model: Model, held: Set[str], features: int) -> Model:
    """Each number of the network and of the noise becomes the median of a log-normal prior."""
    free = {*SETTINGS, *([model.prior.noise_field] if model.likelihood._needs_noise else [])} - held

    def weak(path: jax.tree_util.KeyPath[jax.tree_util.GetAttrKey], value: Array) -> Array:
        if (name := path[-1].name) not in free:
            return value
        spread = _WEAK_FOR_SCALES if name == "input_scale" else _WEAK
        shape = shape_of_field(model, name, features)
        entries = [
            f"log_normal({np.log(each)}, {spread})" if each else 0.0
            for each in np.broadcast_to(value, shape).ravel()
        ]
        return as_setting(entries if shape else entries[0], name, vector=True)

    return jax.tree.map_with_path(weak, model)


def _log_evidence(model: Model, sigma2: float, data: Data) -> float:
    """With no closed form, the stand-in's lower bound on it at this σ²."""
    x, y, noise_scale = data
    if has_gaussian_noise(model):
        return float(condition(model, x, y, noise_scale=noise_scale).log_evidence)
    rows = Rows(model, y, noise_scale)
    _, bound = Fitter(rows, features_of(model.net, x), relative_jitter(x.dtype)).fit(sigma2)
    return bound


def most_probable(
    model: Model,
    data: Data,
    rows: np.ndarray,
    held: Set[str],
    random: np.random.Generator,
    num_restarts: int,
    max_steps: int,
) -> Probable:
    """The peak of the limit's posterior over the values' logarithms, given these `rows`."""
    features, given = data.x.shape[-1], priors_of(model)
    known = {*array_fields(model.net, model.prior), *given}
    for name in sorted(held - known - {"a", "df"}):
        raise unknown("parameter", name, known)
    if clash := sorted(held & given.keys()):
        raise JaxtpError(f"{clash[0]} has a prior, so it cannot be fixed. Give it a number.")
    if not given:
        model = _with_weak_priors(model, held, features)
    if not priors_of(model):
        return Probable(model, _log_evidence(model, float(model.prior.scale), data), True)
    unknowns = Unknowns.of(model, features, with_sigma2=not has_gaussian_noise(model))
    landscape = Landscape(unknowns, take_rows(data, rows), of_logs=True)
    restarts = num_restarts + (_STARTS if len(rows) <= _FEW_ROWS and max_steps else 0)
    starts = np.vstack([np.zeros(unknowns.count), random.normal(size=(restarts, unknowns.count))])
    with serial_blas():
        (peak, converged), *_ = landscape.peaks(starts, max_steps)
    _, values = landscape.prior_at(peak.scores)
    fitted = filled(model, values)
    sigma2 = float(values.get(SIGMA2, fitted.prior.scale))
    return Probable(fresh(fitted), float(_log_evidence(fitted, sigma2, data)), converged)
