"""The options that describe a model: the tables `[model]` and `[grid]`.

The defaults are those of a sweep, not of `MLP`: the settings of the paper's Figure 2, and the
fixed prior of its Figure 3.
"""

from typing import Any, ClassVar, Protocol

from jaxtp._core.options.limits import MAX_CLASSES, MAX_DEPTH
from jaxtp._core.options.option import Option
from jaxtp._core.registry import Registry

# Text is a prior, such as "log_normal(0.7, 1)".
SETTING = float | str
SETTINGS = float | str | list[float | str]

NETWORK = (
    Option("depth", int, 2, "The number of hidden layers.", most=MAX_DEPTH),
    Option("activation", str | list[str], "erf", "The activation: one, or one per layer."),
    Option(
        "weight_var",
        SETTINGS,
        5.0,
        "The hidden weights' variance: one, or one per layer. Like the other variances, the noise, "
        "input_scale and df, it may be a prior such as 'log_normal(0.7, 1)'.",
    ),
    Option("bias_var", SETTINGS, 5.0, "The hidden biases' variance: one, or one per layer."),
    Option(
        "readout_weight_var", SETTING, 1.0, "The readout weights' variance, divided by sigma^2."
    ),
    Option("readout_bias_var", SETTING, 1.0, "The readout bias's variance, divided by sigma^2."),
    Option("input_scale", SETTINGS, 1.0, "Multiplies the inputs: one, or one per feature."),
)
_NOISE_RATIO = Option("noise_ratio", SETTING, 0.1, "The noise variance, divided by sigma^2.")
INVERSE_GAMMA = (
    Option("a", float, 3.0, "The shape of the prior inverse_gamma."),
    Option("b", float, 2.0, "The scale of the prior inverse_gamma."),
    _NOISE_RATIO,
)
FIXED = (
    Option("variance", SETTING, 2.0, "The value of sigma^2, with --prior fixed."),
    Option("noise_var", SETTING, 0.1, "The noise variance, with --prior fixed."),
)
_SCALE = Option(
    "scale",
    float,
    1.0,
    "The scale of the priors half_normal, half_cauchy and burr_xii. For log_normal, the standard "
    "deviation of the logarithm.",
)
FAMILY_PARAMETERS = {
    "log_normal": (
        Option("loc", float, 0.0, "The mean of the logarithm, with --prior log_normal."),
        _SCALE,
    ),
    "gamma": (
        Option("concentration", float, 2.0, "The shape of the prior gamma."),
        Option("rate", float, 2.0, "The rate of the prior gamma."),
    ),
    "half_normal": (_SCALE,),
    "half_cauchy": (_SCALE,),
    "burr_xii": (
        Option("c", float, 2.0, "The inner power of the prior burr_xii."),
        Option("k", float, 2.0, "The outer power of the prior burr_xii."),
        _SCALE,
    ),
}
_ON = Option(
    "on",
    str,
    "sigma2",
    f"What the prior is the law of: sigma2 or sigma. For {', '.join(FAMILY_PARAMETERS)}.",
)
FAMILY_OPTIONS = {name: (*own, _NOISE_RATIO, _ON) for name, own in FAMILY_PARAMETERS.items()}
LIKELIHOOD_OPTIONS = {
    "gaussian": (),
    "bernoulli": (Option("link", str, "logit", "The link of bernoulli: logit or probit."),),
    "categorical": (
        Option(
            "classes",
            int,
            None,
            "The number of classes of categorical. Default: those that the target has.",
            most=MAX_CLASSES,
        ),
    ),
    "poisson": (),
    "student_t": (Option("df", SETTING, 4.0, "The degrees of freedom of the student_t noise."),),
}
LIKELIHOOD = (
    Option(
        "likelihood",
        str,
        None,
        f"How y comes from f: {', '.join(LIKELIHOOD_OPTIONS)}. Default: labels for a target of "
        "text, and otherwise gaussian.",
    ),
    Option("temperature", float, 1.0, "The likelihood is raised to the power 1 / temperature."),
)
LAYERS = Option("layers", list[str | dict[str, Any]], None, "The layers of a Sequential network.")
READOUT_SCALING = Option(
    "readout_scaling",
    str,
    "standard",
    "standard, or mean_field to divide readout_weight_var by the last width. Each width is then "
    "measured to the limit of its own variances.",
)
SAVED_MODEL = Option(
    "path", str, None, "A model from jaxtp fit. Its table is the data.", flags=("--model",)
)


class DescribedPrior(Protocol):
    """As much of a `ScalePrior` as can be known without JAX."""

    name: ClassVar[str]
    options: ClassVar[tuple[Option, ...]]

    @classmethod
    def from_options(cls, **values: Any) -> Any: ...


PRIORS = Registry[DescribedPrior]("prior")


def prior_options() -> dict[str, tuple[Option, ...]]:
    """Each prior's options. The built-in classes need JAX, so they may not be registered yet."""
    built_in: dict[str, tuple[Option, ...]] = {"inverse_gamma": INVERSE_GAMMA, "fixed": FIXED}
    return built_in | FAMILY_OPTIONS | {name: PRIORS[name].options for name in PRIORS}


def model_options() -> tuple[Option, ...]:
    """The options of the network, and of every prior and likelihood. Priors may share one."""
    priors = prior_options()
    choice = Option("prior", str, "inverse_gamma", f"The prior on sigma^2: {', '.join(priors)}.")
    by_name: dict[str, Option] = {}
    for options in (NETWORK, (choice,), *priors.values(), LIKELIHOOD, *LIKELIHOOD_OPTIONS.values()):
        for each in options:
            by_name.setdefault(each.name, each)
    return tuple(by_name.values())
