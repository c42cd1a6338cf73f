"""A network with its prior and its likelihood."""

from collections.abc import Mapping

import equinox as eqx
import numpy as np
from numpy.typing import ArrayLike

from jaxtp._core.checks import MAX_WIDTH, as_count, as_noise_scale, as_parameter
from jaxtp._core.errors import JaxtpError, unknown
from jaxtp._core.precision import is_traced
from jaxtp._core.types import Array, PerPoint, Scalar, Shape, Targets
from jaxtp._distributions.uncertain import filled, priors_of, refuse_priors
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.likelihoods.noise import Gaussian
from jaxtp.model.priors.base import ScalePrior
from jaxtp.model.priors.scale_mixture import ScaleMixture
from jaxtp.nn.foreign import converter_hint
from jaxtp.nn.network import Sequential, check_net

PER_LAYER = ("weight_var", "bias_var")
LISTED = (*PER_LAYER, "input_scale")


class Model(eqx.Module):
    """The Bayesian network f = σ g(x), by default observed as y = f + N(0, noise_ratio × σ²).

    Args:
        net: The network g.
        prior: The law of σ² and the size of the noise: `InverseGamma`, `Fixed` or `ScaleMixture`.
        likelihood: How y comes from f: one of `jaxtp.likelihoods`. `None` means Gaussian noise.
    """

    net: Sequential
    prior: ScalePrior
    likelihood: Likelihood

    def __init__(
        self, net: Sequential, prior: ScalePrior, likelihood: Likelihood | None = None
    ) -> None:
        check_net(net)
        if not isinstance(prior, ScalePrior):
            raise JaxtpError(
                f"prior must be InverseGamma, Fixed or another ScalePrior, got {prior!r}. "
                "A NumPyro distribution goes inside ScaleMixture."
            )
        if isinstance(prior, ScaleMixture) and prior.is_posterior:
            raise JaxtpError(
                "A ScaleMixture's posterior cannot be a model's prior. Use Process.update."
            )
        if not isinstance(likelihood, Likelihood | None):
            raise JaxtpError(
                f"likelihood must be one such as jaxtp.likelihoods.Bernoulli(), got {likelihood!r}."
            )
        self.net = net
        self.prior = prior
        self.likelihood = Gaussian() if likelihood is None else likelihood
        if self.likelihood._needs_noise and not prior.has_noise:
            raise JaxtpError(
                f"{self.likelihood!r} needs a noise variance: give Fixed(variance, noise_var). "
                "For labels or counts, give the Model a likelihood from jaxtp.likelihoods."
            )
        if not self.likelihood._needs_noise and prior.noise_field in priors_of(prior):
            raise JaxtpError(
                f"{prior.noise_field} has a prior, but {self.likelihood!r} has no noise."
            )

    def __repr__(self) -> str:
        own = "" if self.likelihood == Gaussian() else f", likelihood={self.likelihood!r}"
        return f"Model(net={self.net!r}, prior={self.prior!r}{own})"

    def given(self, values: Mapping[str, ArrayLike]) -> "Model":
        """The same model with these numbers in the fields that have priors.

        `values` has an entry for each such field, as one draw of `Draws.hyperparameters` does.
        """
        fields = priors_of(self)
        for name in values.keys() - fields.keys():
            raise unknown("field with a prior,", name, fields)
        if lacking := [name for name in fields if name not in values]:
            raise JaxtpError(f"values lacks {' and '.join(lacking)}.")
        numbers = {name: as_parameter(values[name], name, vector=name in LISTED) for name in fields}
        for name in numbers.keys() & PER_LAYER:
            if numbers[name].shape not in ((), (self.net.depth,)):
                raise JaxtpError(f"{name} must have one value, or one for each hidden layer.")
        return filled(self, numbers)


def shape_of_field(model: Model, name: str, features: int) -> Shape:
    """That of a field's values, if it has a prior and the inputs have this many features."""
    if name in PER_LAYER:
        return (model.net.depth,)
    return (features,) if name in LISTED else ()


def has_gaussian_noise(model: Model) -> bool:
    """Whether f and σ² can be integrated out, given the kernel."""
    return type(model.likelihood) is Gaussian


def check_closed_form(model: Model, name: str) -> None:
    """Refuse a model that has none, for the function of this name."""
    if not has_gaussian_noise(model):
        raise JaxtpError(
            f"{name} needs Gaussian noise: under {model.likelihood!r} the limit has no closed "
            "form. sample_posterior(..., width=math.inf) draws from it exactly."
        )


def noise_of(model: Model) -> Scalar:
    """The variance over σ² of the Gaussian noise that a training row is conditioned with."""
    return model.likelihood.temperature * model.prior.noise_ratio


def count_outputs(model: Model, y: Targets) -> int:
    """The network's, for these targets."""
    return model.likelihood._count_outputs(y.shape[1])


def outputs_wanted(model: Model, out_size: object) -> int:
    """The same with no targets, from a caller's `out_size`. Classes decide it if there are any."""
    size, least = as_count(out_size, "out_size", most=MAX_WIDTH), model.likelihood._count_outputs(1)
    if least > 1 and size not in (1, least):
        raise JaxtpError(f"out_size is {size}, but {model.likelihood!r} has {least} outputs.")
    return max(size, least)


def log_likelihoods(
    model: Model, y: Targets, f: Targets, sigma2: Scalar, noise_scale: PerPoint | None = None
) -> PerPoint:
    """ln p(y | f) of each training row, over the temperature."""
    noise_var: Array = sigma2 * model.prior.noise_ratio
    if noise_scale is not None:
        noise_var = noise_var * noise_scale[:, None]
    return model.likelihood._of_rows(y, f, noise_var) / model.likelihood.temperature


def check_model(model: object, numbers_for: str | None = None) -> None:
    """Refuse anything but a `Model`. The function that is named takes no priors on its fields."""
    if not isinstance(model, Model):
        raise JaxtpError(
            f"model must be a jaxtp.Model(net, prior), got {type(model).__name__}."
            + converter_hint(model)
        )
    if numbers_for is not None:
        refuse_priors(model, numbers_for)


def check_noisy(model: Model) -> None:
    """Refuse zero noise, under which the weights of a finite network have no density."""
    if priors_of(model.prior):
        model = filled(model, dict.fromkeys(priors_of(model), np.ones(())))
    if model.likelihood._needs_noise and not is_traced(noise := noise_of(model)) and noise == 0:
        raise JaxtpError(
            "A finite network cannot be conditioned on noise-free data. "
            "Give a positive noise_ratio or noise_var."
        )


def as_row_noise(model: Model, noise_scale: ArrayLike | None, rows: int) -> PerPoint | None:
    """A caller's `noise_scale`, for a model with no closed form or a finite network."""
    if noise_scale is None:
        return None
    if not model.likelihood._needs_noise:
        raise JaxtpError(f"noise_scale multiplies the noise, and {model.likelihood!r} has none.")
    scale = as_noise_scale(noise_scale, rows)
    if (exact := np.flatnonzero(scale == 0)).size:
        raise JaxtpError(
            f"noise_scale is zero in row {exact[0]} (counting from 0), but only a limit in "
            "closed form can be conditioned on noise-free data."
        )
    return scale
