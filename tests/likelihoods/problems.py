"""The problems of data/likelihoods.json, whose answers come from weighted draws of the prior."""

import json
import math

import numpy as np
from scipy import special, stats

import jaxtp
from jaxtp.likelihoods import Bernoulli, Categorical, Gaussian, Poisson, StudentT
from tests.references import DATA

ANSWERS = json.loads((DATA / "likelihoods.json").read_text())


class Sampled(Gaussian):
    """Gaussian noise as a user's own, so that the closed form can check what is sampled."""


def sampled(model, **options):
    return jaxtp.Model(model.net, model.prior, Sampled(**options))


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
    # The error of a standard deviation grows with the kurtosis. A few thousand draws understate
    # that of a heavy tail, which the answer's own error shows, from its millions.
    kurtosis = np.mean(((draws.f - draws.f.mean(axis=0)) / std) ** 4, axis=0)
    relative = np.array(expected["std_se"]) / std
    kurtosis = np.maximum(kurtosis, 1 + 4 * expected.get("effective_draws", 0) * relative**2)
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


def worst(draws, expected):
    return max(np.abs(each).max() for each in scores(draws, expected).values())


def linear_problem(width, inputs=100, repeats=3):
    """A linear network on orthogonal inputs, each with several labels, and its exact answer.

    It is √Q times its limit, with Q = χ²(width) / width. Given Q the inputs' f are independent.
    """
    random, variance = np.random.default_rng(0), 2.0
    chances = special.expit(2.5 * random.normal(size=(inputs, 1)))
    labels = (random.random((inputs, repeats)) < chances).astype(int)
    features = inputs * repeats + 20
    distinct = math.sqrt(features) * np.eye(inputs, features)
    counts = labels.sum(axis=1)
    shown = [np.flatnonzero(counts == count)[0] for count in range(repeats + 1)]
    net = jaxtp.MLP(1, "identity", 1.0, 0.0, readout_bias_var=0.0)
    model = jaxtp.Model(net, jaxtp.Fixed(variance), Bernoulli())

    q, log_prior = np.ones(1), np.zeros(1)
    if width < math.inf:
        q = np.geomspace(0.02, 30, 4000)
        log_prior = special.log_softmax(
            stats.gamma.logpdf(q, width / 2, scale=2 / width) + np.log(q)
        )
    z, weights = special.roots_hermitenorm(200)
    f = np.sqrt(variance * q)[:, None, None] * z
    ones = np.arange(repeats + 1)[:, None]
    joint = (
        weights / weights.sum() * special.expit(f) ** ones * special.expit(-f) ** (repeats - ones)
    )
    log_posterior = log_prior + np.log(joint.sum(axis=2))[:, counts].sum(axis=1)

    def mean(values):
        return special.softmax(log_posterior) @ ((joint * values).sum(axis=2) / joint.sum(axis=2))

    exact = {
        "mean": mean(f),
        "std": np.sqrt(mean(f**2) - mean(f) ** 2),
        "probability": mean(special.expit(f)),
        "log_evidence": special.logsumexp(log_posterior),
    }
    exact |= {f"{name}_se": 0.0 for name in exact}
    return (model, distinct.repeat(repeats, axis=0), labels.ravel(), distinct[shown]), exact
