"""The problems of data/likelihoods.json, whose answers come from weighted draws of the prior."""

import json
import math
from pathlib import Path

import numpy as np

import jaxtp
from jaxtp.likelihoods import Bernoulli, Categorical, Poisson, StudentT

ANSWERS = json.loads((Path(__file__).parent / "data" / "likelihoods.json").read_text())


def problem(name):
    """The model, x, y and x_test."""
    entry = ANSWERS[name]
    net = jaxtp.MLP(
        len(entry["activation"]), entry["activation"], entry["weight_var"], entry["bias_var"]
    )
    likelihood = {
        "bernoulli": Bernoulli,
        "categorical": lambda: Categorical(entry["classes"]),
        "poisson": Poisson,
        "student_t": lambda: StudentT(entry["df"]),
    }[entry["likelihood"]]()
    prior = jaxtp.Fixed(entry["variance"], entry["scale"] ** 2 if "scale" in entry else None)
    data = (np.array(entry[part]) for part in ("x", "y", "x_test"))
    return jaxtp.Model(net, prior, likelihood), *data


def answer(name, width):
    if width == math.inf:
        return ANSWERS[name]["limit"]
    return next(each for each in ANSWERS[name]["finite"] if each["width"] == width)


def scores(draws, expected):
    """Each figure's misses, in standard errors of the draws and the answer together."""
    std, ess = np.array(expected["std"]), draws.diagnostics.ess
    # The error of a standard deviation grows with the kurtosis.
    kurtosis = np.mean(((draws.f - draws.f.mean(axis=0)) / std) ** 4, axis=0)
    found = {
        "mean": (draws.predictive.mean, std / math.sqrt(ess)),
        "std": (draws.predictive.std, std * np.sqrt((kurtosis - 1) / (4 * ess))),
    }
    if "probability" in expected:
        found["probability"] = draws.probabilities, draws.probabilities_se
    if draws.log_evidence is not None:
        found["log_evidence"] = draws.log_evidence
    return {
        name: np.ravel((value - np.array(expected[name])) / np.hypot(se, expected[f"{name}_se"]))
        for name, (value, se) in found.items()
    }
