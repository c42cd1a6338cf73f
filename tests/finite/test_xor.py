"""The evidence of Matthews et al. (2018), Gaussian process behaviour in wide deep networks."""

import math

import numpy as np
import pytest

import jaxtp

X = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
Y = -X[:, 0] * X[:, 1]
PUBLISHED = jaxtp.Estimate(-11.740, 0.018)  # At width 50.


def test_the_evidence_of_xor(key):
    net = jaxtp.MLP(3, "relu", [0.8, 1.6, 1.6], 0.2, readout_weight_var=1.6, readout_bias_var=0.2)
    model = jaxtp.Model(net, jaxtp.Fixed(1.0, 0.1))
    found = jaxtp.sample_posterior(
        key, model, X, Y, X[:1], width=50, log_evidence=True
    ).log_evidence
    error = math.hypot(found.se, PUBLISHED.se)
    limit = float(jaxtp.condition(model, X, Y).log_evidence)
    assert limit == pytest.approx(-11.897, abs=1e-3)
    assert abs(found.value - PUBLISHED.value) < 3 * error < abs(limit - PUBLISHED.value)
