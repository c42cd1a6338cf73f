"""A fitted regressor in words."""

import textwrap

import numpy as np

from jaxtp.limit.fitting.copies import originals
from jaxtp.limit.fitting.runaway import describe_runaway
from jaxtp.model.expression import expression_of
from jaxtp.regression.regressor import Regressor
from jaxtp.regression.validation import needs_refits


def describe_fit(fitted: Regressor, loo: dict[str, np.ndarray]) -> str:
    """The model, the leave-one-out error and 90% coverage, and each feature's relevance."""
    rows = np.unique(originals(fitted.x, fitted.y))
    status = "converged" if fitted.converged else "not converged: these are the best settings found"
    lines = [f"Fitted {len(rows)} rows; log evidence {fitted.log_evidence:.2f} ({status})."]
    if copies := len(fitted.y) - len(rows):
        lines.append(f"Left out {copies} more, which repeat earlier rows in every column used.")
    lines += ["", "The model, for standardised data:", f"  {expression_of(fitted.model)}"]
    if fitted.members:
        lines.append(f"Predictions average over {len(fitted.members)} draws of its settings.")
    if fitted.runaway:
        lines += ["", textwrap.fill(describe_runaway(fitted.runaway), 100)]
    rmse = np.sqrt(np.mean((fitted.y - loo["mean"])[rows] ** 2))
    coverage = np.mean(((loo["lower"] <= fitted.y) & (fitted.y <= loo["upper"]))[rows])
    is_refitted = needs_refits(fitted.model, len(rows))
    lines += [
        "",
        "Leave-one-out, with settings fitted without the row:" if is_refitted else "Leave-one-out:",
        f"  {'RMSE':<20}{rmse:.4g} (the target's standard deviation is {fitted.y.std():.4g})",
        f"  {'90% coverage':<20}{coverage:.1%}",
        "",
        "Relevance of each feature:",
    ]
    names, relevance = fitted.features or range(fitted.x.shape[1]), fitted.relevance
    lines += [f"  {relevance[i]:6.1%}  {names[i]}" for i in np.argsort(-relevance, kind="stable")]
    return "\n".join(lines)
