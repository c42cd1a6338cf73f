"""Answers for any small model, from weighted draws of the prior of its `numpyro_model`."""

import math

import jax
import numpy as np
from numpyro import handlers
from scipy import special

import jaxtp


def _figures(f, hyperparameters, sigma2):
    """Bounded or light-tailed functions of each draw, in columns."""
    logs = [np.log(hyperparameters[name]) for name in sorted(hyperparameters)]
    columns = [np.tanh(f), np.tanh(f) ** 2, np.log(sigma2), *logs]
    return np.hstack([each.reshape(len(f), -1) for each in columns])


def miss(draws, model, x, y, width, count=400_000):
    """The worst difference in a figure's posterior mean, in standard errors of both sides."""
    network, names = jaxtp.numpyro_model(model, width), list(draws.hyperparameters)

    def draw(key):
        seeded = handlers.seed(network, key)
        sites = handlers.trace(seeded).get_trace(x, y)
        values = {name: site["value"] for name, site in sites.items() if name not in ("f", "y")}
        tested = handlers.trace(handlers.substitute(seeded, values)).get_trace(draws.x_test)
        log_weight = sites["y"]["fn"].log_prob(sites["y"]["value"]).sum()
        return log_weight, tested["f"]["value"], {n: values[n] for n in names}, values["sigma2"]

    keys = jax.random.split(jax.random.key(1), count)
    log_weights, *drawn = jax.device_get(jax.jit(lambda: jax.lax.map(draw, keys, batch_size=500))())
    weights, theirs = special.softmax(log_weights), _figures(*drawn)
    mean = weights @ theirs
    ours = _figures(draws.f, draws.hyperparameters, draws.sigma2)
    errors = np.hypot(
        np.sqrt(weights**2 @ (theirs - mean) ** 2),
        ours.std(axis=0) / math.sqrt(draws.diagnostics.ess),
    )
    misses = np.abs(ours.mean(axis=0) - mean) / (errors + 1e-9)
    if draws.log_evidence is None:
        return misses.max()
    evidence = special.logsumexp(log_weights) - math.log(count)
    error = math.hypot(draws.log_evidence.se, math.sqrt(weights @ weights))
    return max(misses.max(), abs(draws.log_evidence.value - evidence) / error)
