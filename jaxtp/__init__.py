"""Wide Bayesian neural networks: the exact limit, the exact finite posterior, and their distance.

Each name loads on first use, so that importing jaxtp is quick and changes no JAX setting.
"""

import importlib
from typing import TYPE_CHECKING

from jaxtp._version import __version__

if TYPE_CHECKING:
    from jaxtp import datasets, layers, plot
    from jaxtp._load import load
    from jaxtp._runtime.errors import (
        FitWarning,
        JaxtpError,
        NumericalError,
        PrecisionWarning,
        SamplerWarning,
        TooLargeError,
    )
    from jaxtp.distance.compare import compare
    from jaxtp.distance.limit import distance_to_limit
    from jaxtp.distance.transport import wasserstein
    from jaxtp.expansion.expand import expand
    from jaxtp.expansion.proportional import proportional_limit
    from jaxtp.expansion.results import Expansion
    from jaxtp.finite.posterior import sample_posterior
    from jaxtp.finite.random_kernel import sample_kernel
    from jaxtp.io.saved import save
    from jaxtp.kernels.kernel import kernel, kernel_diag
    from jaxtp.layers.activations import Activation, leaky_relu
    from jaxtp.model.model import Model
    from jaxtp.model.network import MLP
    from jaxtp.model.numpyro_model import numpyro_model
    from jaxtp.model.priors import Fixed, InverseGamma
    from jaxtp.model.scale_mixture import ScaleMixture
    from jaxtp.model.sequential import Sequential
    from jaxtp.model.weights import Weights, apply, log_density, sample_weights
    from jaxtp.process.fit import fit
    from jaxtp.process.process import condition
    from jaxtp.process.theorem import theorem_conditions
    from jaxtp.sweeps.sweep import sweep

_MODULES = {
    "_runtime.errors": (
        "FitWarning",
        "JaxtpError",
        "NumericalError",
        "PrecisionWarning",
        "SamplerWarning",
        "TooLargeError",
    ),
    "_load": ("load",),
    "distance.compare": ("compare",),
    "distance.limit": ("distance_to_limit",),
    "distance.transport": ("wasserstein",),
    "expansion.expand": ("expand",),
    "expansion.proportional": ("proportional_limit",),
    "expansion.results": ("Expansion",),
    "finite.posterior": ("sample_posterior",),
    "finite.random_kernel": ("sample_kernel",),
    "io.saved": ("save",),
    "kernels.kernel": ("kernel", "kernel_diag"),
    "layers.activations": ("Activation", "leaky_relu"),
    "model.model": ("Model",),
    "model.network": ("MLP",),
    "model.numpyro_model": ("numpyro_model",),
    "model.priors": ("Fixed", "InverseGamma"),
    "model.scale_mixture": ("ScaleMixture",),
    "model.sequential": ("Sequential",),
    "model.weights": ("Weights", "apply", "log_density", "sample_weights"),
    "process.fit": ("fit",),
    "process.process": ("condition",),
    "process.theorem": ("theorem_conditions",),
    "sweeps.sweep": ("sweep",),
}

__all__ = [
    "MLP",
    "Activation",
    "Expansion",
    "FitWarning",
    "Fixed",
    "InverseGamma",
    "JaxtpError",
    "Model",
    "NumericalError",
    "PrecisionWarning",
    "SamplerWarning",
    "ScaleMixture",
    "Sequential",
    "TooLargeError",
    "Weights",
    "__version__",
    "apply",
    "compare",
    "condition",
    "datasets",
    "distance_to_limit",
    "expand",
    "fit",
    "kernel",
    "kernel_diag",
    "layers",
    "leaky_relu",
    "load",
    "log_density",
    "numpyro_model",
    "plot",
    "proportional_limit",
    "sample_kernel",
    "sample_posterior",
    "sample_weights",
    "save",
    "sweep",
    "theorem_conditions",
    "wasserstein",
]


def __getattr__(name: str) -> object:
    if name in ("datasets", "extend", "layers", "plot", "sklearn"):
        return importlib.import_module(f"jaxtp.{name}")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = getattr(importlib.import_module(f"jaxtp.{module}"), name)
            return globals()[name]
    raise AttributeError(f"module 'jaxtp' has no attribute {name!r}")


def __dir__() -> list[str]:
    return list(__all__)
