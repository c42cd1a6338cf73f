"""Linear networks, whose joint W₁ to the limit is known exactly.

With the identity activation and no biases, the prior is √Q times its limit, where Q is a product
of χ²(n) / n over the hidden layers. At orthogonal inputs of one length it is spherical, so the
joint W₁ is the one-dimensional W₁ between the two laws of ‖f‖.
"""

import numpy as np
from scipy import integrate, stats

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
    log_q = step * np.arange(-300, 61)
    weights = np.ones(1)
    for width in widths:
        one = stats.chi2.pdf(width * np.exp(log_q), width) * np.exp(log_q)
        weights = np.convolve(weights, one / one.sum())
    return len(widths) * log_q[0] + step * np.arange(len(weights)), weights


def exact_posterior(prior, widths, x, y, x_test):
    """The log evidence, and the mean, standard deviation and cdf of f; `widths=None` is the limit.

    The network has unit variances. The cdf is on a grid of shape (nodes, test points).
    """
    log_q, weights = law_of_log_q(widths) if widths else (np.zeros(1), np.ones(1))
    rows, both = len(x), np.vstack([x, x_test])
    kernel = np.exp(log_q)[:, None, None] * (both @ both.T / x.shape[1])
    inverse = np.linalg.inv(kernel[:, :rows, :rows] + prior.noise_ratio * np.eye(rows))
    cross = kernel[:, rows:, :rows]
    loc, quadratic = cross @ inverse @ y, inverse @ y @ y
    spread = np.einsum("qtt->qt", kernel[:, rows:, rows:] - cross @ inverse @ cross.swapaxes(1, 2))
    if isinstance(prior, jaxtp.Fixed):
        log_z = -quadratic / (2 * prior.variance)
        law = stats.norm(loc, np.sqrt(prior.variance * spread))
    else:
        a, b = prior.a + rows / 2, prior.b + quadratic / 2
        log_z = -a * np.log(b)
        law = stats.t(2 * a, loc, np.sqrt(b[:, None] / a * spread))
    weights = weights * np.exp(log_z + np.linalg.slogdet(inverse).logabsdet / 2)
    evidence, weights = weights.sum(), weights / weights.sum()
    mean = weights @ loc
    std = np.sqrt(weights @ (law.var() + (loc - mean) ** 2))
    return np.log(evidence), mean, std, weights @ law.cdf(GRID[:, None, None])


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
