"""Reference answers, computed by other routes than the package takes."""

import json
from pathlib import Path

import numpy as np

import jaxtp

DATA = Path(__file__).parent / "data"
KERNELS = json.loads((DATA / "kernels.json").read_text())
EXPANSIONS = json.loads((DATA / "expansion.json").read_text())
POSTERIORS = json.loads((DATA / "posteriors.json").read_text())


def net_of(entry):
    return jaxtp.MLP(None, entry["activation"], entry["weight_var"], entry["bias_var"])


def problem(name):
    """(model, x, y, x_test) of a reference problem, or of `surface`."""
    if name == "surface":
        table = np.loadtxt(DATA / "surface.csv", delimiter=",", skiprows=1)
        model = jaxtp.Model(jaxtp.MLP(2, "erf", 2.0, 2.0), jaxtp.InverseGamma(3.0, 2.0, 0.01))
        return model, table[:, :3], table[:, 3], np.random.default_rng(0).uniform(-1, 1, (8, 3))
    entry = POSTERIORS[name]
    prior = (jaxtp.InverseGamma if "a" in entry["prior"] else jaxtp.Fixed)(**entry["prior"])
    return jaxtp.Model(net_of(entry), prior), *(np.array(entry[n]) for n in ("x", "y", "x_test"))


def entries(kind, least_width=1):
    """(problem name, entry) for each `finite` or `wide` reference."""
    return [
        (name, entry)
        for name, reference in POSTERIORS.items()
        for entry in reference.get(kind, [])
        if np.min(entry["width"]) >= least_width
    ]


def moments(draws):
    """The mean and standard deviation of f and E[σ²], each with its standard error."""
    f, sigma2, root = draws.f.astype(float), draws.sigma2.astype(float), draws.diagnostics.ess**0.5
    squares = (f - f.mean(0)) ** 2
    return {
        "mean": (f.mean(0), f.std(0) / root),
        "std": (f.std(0), squares.std(0) / (2 * f.std(0) * root)),
        "sigma2_mean": (sigma2.mean(), sigma2.std() / root + 1e-6),
    }


def worst_score(draws, entry):
    """The largest miss of a `finite` reference's moments, in combined standard errors."""
    return max(
        np.max(np.abs(value - entry[name]) / np.hypot(se, entry[f"{name}_se"]))
        for name, (value, se) in moments(draws).items()
    )


def worst_disagreement(first, second):
    """The same between two sets of draws."""
    pairs = zip(moments(first).values(), moments(second).values(), strict=True)
    return max(np.max(np.abs(a - b) / np.hypot(a_se, b_se)) for (a, a_se), (b, b_se) in pairs)
