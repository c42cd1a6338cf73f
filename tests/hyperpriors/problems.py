"""The problems of data/hyperpriors.json, whose answers come from weighted draws of the prior."""

import json
import math

import numpy as np
from numpyro.distributions import LogNormal

import jaxtp
from tests.likelihoods.problems import scores as scores_of_f
from tests.references import DATA

ANSWERS = json.loads((DATA / "hyperpriors.json").read_text())


def _setting(value):
    if isinstance(value, list):
        return [_setting(each) for each in value]
    return LogNormal(*value["log_normal"]) if isinstance(value, dict) else value


def problem(name):
    """The model, x, y and x_test."""
    entry = ANSWERS[name]
    fields = {key: _setting(entry[key]) for key in ("weight_var", "bias_var", "readout_weight_var")}
    net = jaxtp.MLP(activation=entry["activation"], **fields)
    model = jaxtp.Model(net, jaxtp.Fixed(1.0, _setting(entry["noise_var"])))
    return model, *(np.array(entry[part]) for part in ("x", "y", "x_test"))


def answer(name, width):
    if width == math.inf:
        return ANSWERS[name]["limit"]
    return next(each for each in ANSWERS[name]["finite"] if each["width"] == width)


def scores(draws, expected):
    """Each figure's misses, in standard errors of the draws and the answer together."""
    found = scores_of_f(draws, expected)
    for name in ("weight_var", "noise_var"):
        logs = np.log(draws.hyperparameters[name])
        error = logs.std(axis=0) / math.sqrt(draws.diagnostics.ess)
        miss = logs.mean(axis=0) - expected[f"log_{name}"]
        found[name] = np.ravel(miss / np.hypot(error, expected[f"log_{name}_se"]))
    return found


def worst(draws, expected):
    return max(np.abs(each).max() for each in scores(draws, expected).values())
