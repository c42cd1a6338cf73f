"""Likelihoods from outside the package. Their closed form is noise of twice the variance."""

import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density

import jaxtp
from jaxtp.extend import Observations
from jaxtp.likelihoods import Gaussian
from tests.references import POSTERIORS, problem, worst_score

pytestmark = pytest.mark.filterwarnings("error::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = problem("sine")
WIDTH_8 = POSTERIORS["sine"]["finite"][2]
METHODS = [
    "importance",
    pytest.param("hmc", marks=pytest.mark.slow),
    pytest.param("gibbs", marks=pytest.mark.slow),
]


class Doubled(Gaussian):
    def noise_ratio(self, prior):
        return 2 * prior.noise_ratio


class HalfLatent(Doubled):
    """The second half of the noise is drawn by the samplers. It is for a fixed variance."""

    def shared_shapes(self, y_shape):
        return [y_shape]

    def observe(self, prior, y, shared):
        (drawn,) = shared
        return Observations(prior, y - jnp.sqrt(prior.noise_var) * drawn, prior.noise_ratio)


# With half of the reference problem's noise, it is the reference problem.
HALVED = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(3.0, 2.0, 0.05))
TOY = jaxtp.Model(HALVED.net, HALVED.prior, Doubled())


def test_the_limit():
    def figures(model):
        limit = jaxtp.condition(model, X[:5], Y[:5]).update(X[5:], Y[5:])
        return limit.predict(X_TEST, noisy=True).std, limit.loo().std, limit.log_evidence[None]

    np.testing.assert_allclose(np.hstack(figures(TOY)), np.hstack(figures(MODEL)), rtol=1e-12)
    expected = POSTERIORS["sine"]["limit"]["log_evidence"]
    assert jaxtp.condition(TOY, X, Y).log_evidence == pytest.approx(expected, abs=1e-7)
    assert abs(jaxtp.condition(HALVED, X, Y).log_evidence - expected) > 0.1


@pytest.mark.parametrize("method", METHODS)
def test_the_samplers(key, method):
    toy, halved = (
        jaxtp.sample_posterior(key, model, X, Y, X_TEST, width=8, method=method)
        for model in (TOY, HALVED)
    )
    assert worst_score(toy, WIDTH_8) < 4 < worst_score(halved, WIDTH_8)
    noise = toy.noisy_predictive.variance - toy.predictive.variance
    np.testing.assert_allclose(noise, 0.1 * toy.sigma2.mean(), rtol=0.05)


@pytest.mark.slow
def test_the_distance_and_its_term(key):
    gap = jaxtp.distance_to_limit(key, TOY, X, Y, X_TEST, width=8)
    error = np.hypot(gap.marginal.se, WIDTH_8["marginal_w1_se"])
    assert abs(gap.marginal.value - WIDTH_8["marginal_w1"]) < 4 * error

    toy, plain = (
        jaxtp.distance_to_limit(key, model, X, Y, X_TEST, width=256) for model in (TOY, MODEL)
    )
    for name in ("marginal", "joint_lower", "joint_upper"):
        assert getattr(toy, name) == pytest.approx(getattr(plain, name), rel=1e-4)
    toy, plain = (jaxtp.expand(key, model, X, Y, X_TEST) for model in (TOY, MODEL))
    assert toy.marginal == pytest.approx(plain.marginal, rel=1e-6)


def test_weight_space(key):
    weights = jaxtp.sample_weights(key, MODEL, width=4, in_size=1)
    assert jaxtp.log_density(TOY, weights, X, Y) == jaxtp.log_density(MODEL, weights, X, Y)
    sites = {"sigma2": jnp.exp(weights.log_sigma2)}
    for number, (w, b) in enumerate(weights.layers, 1):
        sites |= {f"w{number}": w, f"b{number}": b}
    toy, plain, halved = (
        log_density(jaxtp.numpyro_model(model, 4), (X, Y), {}, sites)[0]
        for model in (TOY, MODEL, HALVED)
    )
    assert toy == plain != halved


@pytest.mark.parametrize("method", METHODS)
def test_the_samplers_draw_shared_latents(key, method):
    def second_moments(noise_var, likelihood=None, method="importance"):
        model = jaxtp.Model(MODEL.net, jaxtp.Fixed(1.0, noise_var), likelihood)
        draws = jaxtp.sample_posterior(key, model, X[:3], Y[:3], X[:3], width=8, method=method)
        squares = (draws.f - Y[:3]) ** 2
        return squares.mean(axis=0), squares.std(axis=0) / np.sqrt(draws.diagnostics.ess)

    def miss(one, other):
        return np.max(np.abs(one[0] - other[0]) / np.hypot(one[1], other[1]))

    found = second_moments(0.2, HalfLatent(), method)
    assert miss(found, second_moments(0.4)) < 4 < miss(found, second_moments(0.2))


def test_what_cannot_take_it_says_so(key, tmp_path):
    latent = jaxtp.Model(MODEL.net, jaxtp.Fixed(1.0, 0.1), HalfLatent())
    with pytest.raises(jaxtp.JaxtpError, match=r"no closed form under HalfLatent\(\)"):
        jaxtp.distance_to_limit(key, latent, X, Y, X_TEST, width=8)
    with pytest.raises(jaxtp.JaxtpError, match=r"no closed form under HalfLatent\(\)"):
        jaxtp.expand(key, latent, X, Y, X_TEST)
    with pytest.raises(jaxtp.JaxtpError, match=r"only Gaussian noise, and not Doubled\(\)"):
        jaxtp.save(tmp_path / "model", TOY)
    with pytest.raises(jaxtp.JaxtpError, match="only Gaussian noise"):
        jaxtp.sweep(key, TOY, X, Y, X_TEST, widths=[8])
    with pytest.raises(jaxtp.JaxtpError, match="likelihood must be"):
        jaxtp.Model(MODEL.net, MODEL.prior, Gaussian)
