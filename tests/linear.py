"""Linear networks, whose joint W₁ to the limit is known exactly.

With the identity activation and no biases, the prior is √Q times its limit, where Q is a product
of χ²(n) / n over the hidden layers. At orthogonal inputs of one length it is spherical, so the
joint W₁ is the one-dimensional W₁ between the two laws of ‖f‖.
"""

from typing import NamedTuple

import numpy as np
from scipy import integrate, stats
from scipy.special import gammaln, logsumexp

import jaxtp

GRID = np.linspace(-12, 12, 801)
PRIORS = {"student": jaxtp.InverseGamma(3.0, 2.0), "gaussian": jaxtp.Fixed(1.0, 0.1)}


def linear_problem(prior, dim, depth=1):
    """The model and the data: no training rows, and `dim` test points with a unit kernel."""
    net = jaxtp.MLP(depth, "identity", 1.0, 0.0, readout_weight_var=1.0, readout_bias_var=0.0)
    return jaxtp.Model(net, PRIORS[prior]), None, None, np.sqrt(dim) * np.eye(dim)


def law_of_log_q(widths):
    """An even grid of ln Q, on which the trapezoid rule is exact to rounding, and its weights."""
    step = 0.2 * min(np.sqrt(2 / max(widths)), 0.5)
    log_q = step * np.arange(-300, 201)
    weights = np.ones(1)
    for width in widths:
        one = stats.chi2.pdf(width * np.exp(log_q), width) * np.exp(log_q)
        weights = np.convolve(weights, one / one.sum())
    return len(widths) * log_q[0] + step * np.arange(len(weights)), weights


class Exact(NamedTuple):
    """The log evidence, E[σ²], and the law of f. Its cdf is on a grid, (nodes, test points)."""

    log_evidence: float
    sigma2: float
    mean: np.ndarray
    std: np.ndarray
    cdf: np.ndarray


def exact_posterior(prior, widths, x, y, x_test):
    """That of a network with unit variances; `widths=None` is the limit."""
    log_q, weights = law_of_log_q(widths) if widths else (np.zeros(1), np.ones(1))
    q, (rows, features) = np.exp(log_q)[:, None], x.shape
    values, vectors = np.linalg.eigh(x @ x.T / features)
    y, cross = vectors.T @ y, vectors.T @ x @ x_test.T / features
    inverse = 1 / (q * values + prior.noise_ratio)
    loc, quadratic = q * (inverse * y) @ cross, inverse @ y**2
    spread = q * np.mean(x_test**2, axis=1) - q**2 * inverse @ cross**2
    log_z = (np.log(inverse).sum(axis=1) - rows * np.log(2 * np.pi)) / 2
    if isinstance(prior, jaxtp.Fixed):
        sigma2 = np.full(len(q), prior.variance)
        log_z -= (quadratic / sigma2 + rows * np.log(sigma2)) / 2
        law = stats.norm(loc, np.sqrt(prior.variance * spread))
    else:
        a, b = prior.a + rows / 2, prior.b + quadratic / 2
        sigma2 = b / (a - 1)
        log_z += prior.a * np.log(prior.b) - a * np.log(b) + gammaln(a) - gammaln(prior.a)
        law = stats.t(2 * a, loc, np.sqrt(b[:, None] / a * spread))
    log_evidence = logsumexp(log_z, b=weights)
    weights = weights * np.exp(log_z - log_evidence)
    mean = weights @ loc
    std = np.sqrt(weights @ (law.var() + (loc - mean) ** 2))
    return Exact(log_evidence, weights @ sigma2, mean, std, weights @ law.cdf(GRID[:, None, None]))


def table_problem(rows, features, depth):
    """A network and data whose signal is several times the prior's, so that Q has to grow."""
    random = np.random.default_rng(0)
    x, x_test = np.split(random.normal(size=(rows + 4, features)), [rows])
    y = x @ random.normal(size=features) * 2 / np.sqrt(features) + random.normal(size=rows)
    net = linear_problem("student", 1, depth)[0].net
    return jaxtp.Model(net, jaxtp.InverseGamma(3.0, 2.0, 2.0)), x, y, x_test


def wide_table(rows, features, noise):
    """(x, y, x_test) with more features than rows, a linear signal of size one, and this noise."""
    random = np.random.default_rng(1)
    x, x_test = np.split(random.normal(size=(rows + 4, features)), [rows])
    signal = x @ random.normal(size=features) / np.sqrt(features)
    return x, signal + noise * random.normal(size=rows), x_test


def scores(draws, exact):
    """Each figure's errors in standard errors, from 20 batches of the draws."""

    def score(values, expected):
        groups = np.array([part.mean(axis=0) for part in np.array_split(values, 20)])
        return np.ravel((groups.mean(axis=0) - expected) / stats.sem(groups))

    quartiles = [np.interp([0.25, 0.75], cdf, GRID) for cdf in exact.cdf.T]
    below = draws.f[:, :, None] < np.array(quartiles)
    return {
        "mean": score(draws.f, exact.mean),
        "variance": score((draws.f - exact.mean) ** 2, exact.std**2),
        "quartiles": score(below, np.array([0.25, 0.75])),
        "sigma2": score(draws.sigma2, exact.sigma2),
    }


def misses(draws, exact):
    """By how many standard errors `draws` miss each figure, at worst."""
    worst = {name: np.abs(each).max() for name, each in scores(draws, exact).items()}
    value, se = draws.log_evidence
    return worst | {"log_evidence": abs(value - exact.log_evidence) / se}


def exact_joint(prior, dim, width, depth=1):
    log_q, weights = law_of_log_q([width] * depth)
    if prior == "gaussian":
        square = stats.chi2(dim)
    else:
        a, b = PRIORS[prior].a, PRIORS[prior].b
        square = stats.f(dim, 2 * a, scale=dim * b / a)
    log_r = np.linspace(-8, 7, 1501)
    finite = square.cdf(np.exp(2 * log_r[:, None] - log_q)) @ weights
    return integrate.trapezoid(
        np.abs(finite - square.cdf(np.exp(2 * log_r))) * np.exp(log_r), log_r
    )
