import arviz
import numpy as np
import pytest
from scipy import stats

import jaxtp
from tests.references import problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")


@pytest.mark.slow
@pytest.mark.parametrize("width", [3, 12], ids=["feature space", "Gram space"])
def test_the_log_likelihood_is_that_of_each_row_given_the_others(key, width):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(2, 7, 2))
    model = jaxtp.Model(jaxtp.MLP(1, "relu", 2.0, 0.5), jaxtp.InverseGamma(3.0, 2.0, 0.5))
    options = {"width": width, "num_samples": 20, "keep_weights": True, "method": "importance"}
    draws = jaxtp.sample_posterior(key, model, x, y, x[:2], **options)
    data = draws.to_arviz()
    np.testing.assert_array_equal(data.observed_data["y"], y)
    np.testing.assert_array_equal(data.constant_data["x"], x)

    w, b = (each[5] for each in draws.weights.layers[0])
    features = np.maximum(x @ w + np.sqrt(0.5) * b, 0)
    matrix = features @ features.T / width + 1 + 0.5 * np.eye(7)

    def evidence(rows):
        shape = 2 / 3 * np.kron(matrix[np.ix_(rows, rows)], np.eye(2))
        return stats.multivariate_t(shape=shape, df=6).logpdf(y[rows].ravel())

    every = np.arange(7)
    expected = [evidence(every) - evidence(np.delete(every, row)) for row in every]
    np.testing.assert_allclose(data.log_likelihood["y"][0, 5], expected, rtol=1e-7)
    np.testing.assert_allclose(data.sample_stats["log_evidence"][0, 5], evidence(every))


def test_loo_of_a_wide_network_is_the_limits(key):
    model, x, y, x_test = problem("sine")
    draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=2048, num_samples=1000)
    found = arviz.loo(draws.to_arviz(), pointwise=True)
    pointwise = found.loo_i if hasattr(found, "loo_i") else found.elpd_i
    np.testing.assert_allclose(pointwise, jaxtp.condition(model, x, y).loo().log_prob(y), atol=0.02)
