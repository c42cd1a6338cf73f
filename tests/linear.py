"""Linear networks, whose joint W₁ to the limit is known exactly.

With the identity activation and no biases, the prior is √Q times its limit, where Q is a product
of χ²(n) / n over the hidden layers. At orthogonal inputs of one length it is spherical, so the
joint W₁ is the one-dimensional W₁ between the two laws of ‖f‖.
"""

import numpy as np
from scipy import integrate, stats

import jaxtp

PRIORS = {"student": jaxtp.InverseGamma(3.0, 2.0), "gaussian": jaxtp.Fixed(1.0, 0.1)}


def linear_problem(prior, dim, depth=1):
    """The model and the data: no training rows, and `dim` test points with a unit kernel."""
    net = jaxtp.MLP(depth, "identity", 1.0, 0.0, readout_weight_var=1.0, readout_bias_var=0.0)
    return jaxtp.Model(net, PRIORS[prior]), None, None, np.sqrt(dim) * np.eye(dim)


def exact_joint(prior, dim, width, depth=1):
    # ln Q on an even grid, on which the trapezoid rule is exact to rounding.
    step = 0.2 * min(np.sqrt(2 / width), 0.5)
    log_q = step * np.arange(-300, 61)
    one = stats.chi2.pdf(width * np.exp(log_q), width) * np.exp(log_q)
    weights = np.ones(1)
    for _ in range(depth):
        weights = np.convolve(weights, one / one.sum())
    log_q = depth * log_q[0] + step * np.arange(len(weights))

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
