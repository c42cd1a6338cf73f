"""The problems of data/hyperpriors.json, whose answers come from weighted draws of the prior."""

import json
import math

import numpy as np
from numpyro.distributions import Gamma, HalfCauchy, LogNormal, Uniform

import jaxtp
from jaxtp.layers import AvgPool, Conv, Dense, Flatten
from jaxtp.likelihoods import Bernoulli, Categorical, Poisson, StudentT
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


def _rows(*shape):
    return np.random.default_rng(0).normal(size=shape)


def other_problems():
    """Between them, a prior on each kind of field, under each likelihood and each prior on σ²."""
    spread, x = LogNormal(0.3, 0.7), _rows(8, 2)
    images, numbers = _rows(7, 4, 1), np.sin(2 * x[:5, 0])
    scaled = jaxtp.MLP(1, "tanh", 2.0, Gamma(2.0, 4.0), input_scale=[HalfCauchy(1.0), spread])
    deep = jaxtp.MLP(2, "relu", [spread, 1.5], 0.3, readout_bias_var=Uniform(0.1, 2.0))
    pooled = jaxtp.Sequential(
        *(Conv(2, spread, 0.2), "erf", AvgPool(2), Conv(1, 2.0, spread), "erf"),
        *(Flatten(), Dense(spread, 0.5)),
    )
    student = StudentT(Gamma(4.0, 0.8))
    mixture = jaxtp.ScaleMixture(HalfCauchy(1.0), LogNormal(-1.0, 0.5), on="sigma")
    cases = {
        "labels": (scaled, jaxtp.InverseGamma(3.0, 9.0), Bernoulli(), x, 1 * (numbers > 0)),
        "classes": (deep, jaxtp.Fixed(2.0), Categorical(3), x, np.array([0, 1, 2, 1, 0])),
        "counts": (scaled, jaxtp.Fixed(1.0), Poisson(), x, np.array([0, 3, 1, 0, 2])),
        "outliers": (deep, jaxtp.Fixed(1.0, LogNormal(-1.0, 0.5)), student, x, numbers),
        "mixture": (scaled, mixture, None, x, numbers),
        "images": (pooled, jaxtp.Fixed(1.0, LogNormal(-1.0, 0.5)), None, images, numbers),
    }
    return {
        name: (jaxtp.Model(net, prior, likelihood), inputs[:5], y, inputs[5:])
        for name, (net, prior, likelihood, inputs, y) in cases.items()
    }
