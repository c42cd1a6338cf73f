"""A fitted regressor in words."""

import textwrap

import numpy as np

from jaxtp.model.model import describe_model
from jaxtp.process.runaway import describe_runaway
from jaxtp.regression.regressor import Regressor


def describe_fit(fitted: Regressor, loo: dict[str, np.ndarray]) -> str:
    """The settings, the leave-one-out error and 90% coverage, and each feature's relevance."""
    settings = describe_model(fitted.model)
    del settings["input_scale"]
    status = "converged" if fitted.converged else "not converged: these are the best settings found"
    lines = [f"Fitted {len(fitted.y)} rows; log evidence {fitted.log_evidence:.2f} ({status}).", ""]
    lines.append("Settings, for standardised data:")
    for name, value in settings.items():
        words = (
            each if isinstance(each, str) else f"{each:.4g}" for each in np.ravel(value).tolist()
        )
        lines.append(f"  {name:<20}{', '.join(words)}")
    if fitted.runaway:
        lines += ["", textwrap.fill(describe_runaway(fitted.runaway), 100)]
    rmse = np.sqrt(np.mean((fitted.y - loo["mean"]) ** 2))
    coverage = np.mean((loo["lower"] <= fitted.y) & (fitted.y <= loo["upper"]))
    lines += [
        "",
        "Leave-one-out, with these settings (a little optimistic, since all rows chose them):",
        f"  {'RMSE':<20}{rmse:.4g} (the target's standard deviation is {fitted.y.std():.4g})",
        f"  {'90% coverage':<20}{coverage:.1%}",
        "",
        "Relevance of each feature:",
    ]
    names, relevance = fitted.features or range(fitted.x.shape[1]), fitted.relevance
    lines += [f"  {relevance[i]:6.1%}  {names[i]}" for i in np.argsort(-relevance, kind="stable")]
    return "\n".join(lines)
