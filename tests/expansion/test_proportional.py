"""The proportional limit, against a direct minimisation and the exact linear network."""

import numpy as np
import pytest
from scipy import optimize

import jaxtp
from tests.linear import exact_posterior
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")


def rescaled(prior, scale):
    return jaxtp.Model(jaxtp.MLP(2, "erf", 5.0, 5.0, readout_weight_var=scale), prior)


@pytest.mark.parametrize("prior", [MODEL.prior, jaxtp.Fixed(0.1, 0.02)])
def test_the_scales_minimise_the_action(prior):
    widths = np.array([3, 12])

    def action(log_scales):
        evidence = jaxtp.condition(rescaled(prior, np.exp(log_scales.sum())), X, Y).log_evidence
        return widths @ (np.exp(log_scales) - log_scales) / 2 - float(evidence)

    best = np.exp(optimize.minimize(action, np.zeros(2)).x)
    found = jaxtp.proportional_limit(rescaled(prior, 1.0), X, Y, width=widths)
    np.testing.assert_allclose(found.scales, best, rtol=1e-4)
    assert found.scales[0] > 1.1
    expected = jaxtp.condition(rescaled(prior, found.scales.prod()), X, Y).predict(X_TEST)
    np.testing.assert_allclose(found.predict(X_TEST).mean, expected.mean)
    np.testing.assert_allclose(found.predict(X_TEST).std, expected.std)


def test_it_is_nearly_exact_for_a_linear_network():
    random = np.random.default_rng(0)
    x, x_test = random.normal(size=(40, 80)), random.normal(size=(3, 80))
    y, prior = 3 * random.normal(size=40), jaxtp.Fixed(1.0, 1.0)
    model = jaxtp.Model(jaxtp.MLP(2, "identity", 1.0, 0.0, readout_bias_var=0.0), prior)
    found = jaxtp.proportional_limit(model, x, y, width=[40, 60]).predict(x_test)
    exact, limit = (exact_posterior(prior, w, x, y, x_test) for w in ([40, 60], None))
    for moment in ("mean", "std"):
        own, right, wrong = (getattr(law, moment) for law in (found, exact, limit))
        assert np.all(np.abs(own - right) < 0.05 * np.abs(wrong - right))


def test_no_data_and_a_huge_width_give_the_limit():
    assert jaxtp.proportional_limit(MODEL, None, None, width=4).scales.tolist() == [1, 1]
    np.testing.assert_allclose(jaxtp.proportional_limit(MODEL, X, Y, width=10**9).scales, 1, 1e-6)


def test_several_outputs_are_refused():
    with pytest.raises(jaxtp.JaxtpError, match="for one output"):
        jaxtp.proportional_limit(MODEL, X, np.column_stack([Y, Y]), width=8)
