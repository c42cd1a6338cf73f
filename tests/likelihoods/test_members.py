"""Each likelihood against SciPy's, its refusals, and the model in weight space."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.infer.util import log_density
from scipy import special, stats

import jaxtp
from jaxtp.likelihoods import Bernoulli, Categorical, Gaussian, Likelihood, Poisson, StudentT

NET = jaxtp.MLP(1, "erf", 2.0, 0.5)
X = np.linspace(-1, 1, 4)
LABELS = np.array([0, 1, 1, 0])


class Exponential(Likelihood):
    def log_prob(self, y, f):
        return jnp.where(y >= 0, -f - y * jnp.exp(-f), -jnp.inf)


CASES = {
    "logit": (Bernoulli, LABELS, lambda y, f: stats.bernoulli.logpmf(y, special.expit(f))),
    "probit": (
        lambda **options: Bernoulli("probit", **options),
        LABELS,
        lambda y, f: stats.bernoulli.logpmf(y, special.ndtr(f)),
    ),
    "classes": (
        lambda **options: Categorical(3, **options),
        np.array([2, 0, 2, 2]),
        lambda y, f: special.log_softmax(f, axis=1)[range(4), y],
    ),
    "counts": (Poisson, np.array([0, 7, 1, 2]), lambda y, f: stats.poisson.logpmf(y, np.exp(f))),
    "student": (
        lambda **options: StudentT(3, **options),
        X,
        lambda y, f: stats.t.logpdf(y, 3, f, 0.5),
    ),
    "gaussian": (Gaussian, X, lambda y, f: stats.norm.logpdf(y, f, 0.5)),
    "own": (Exponential, X + 2, lambda y, f: stats.expon.logpdf(y, scale=np.exp(f))),
}


@pytest.mark.parametrize("name", CASES)
def test_the_tempered_density_in_weight_space_is_scipys(key, name):
    make, y, expected = CASES[name]
    model = jaxtp.Model(NET, jaxtp.Fixed(2.0, 0.25), make(temperature=0.5))
    weights = jaxtp.sample_weights(key, model, width=3, in_size=1)
    f = np.asarray(jaxtp.apply(NET, weights, X))
    whole = jaxtp.log_density(model, weights, X, y)
    of_prior = jaxtp.log_density(model, weights, None, None)
    assert whole - of_prior == pytest.approx(2 * expected(y, f).sum(), rel=1e-10)

    sites = {}
    for number, (w, b) in enumerate(weights.layers, 1):
        sites |= {f"w{number}": w, f"b{number}": b}
    in_numpyro, _ = log_density(jaxtp.numpyro_model(model, 3), (X, y), {}, sites)
    assert in_numpyro == pytest.approx(float(whole), rel=1e-10)


@pytest.mark.parametrize(
    ("likelihood", "y", "message"),
    [
        (Bernoulli(), [0, 1, -1, 1], r"y has -1 in row 2 .* are 0 and 1"),
        (Bernoulli(), [0, 0.5, 1, 1], r"y has 0.5 in row 1"),
        (Categorical(3), [0, 1, 2, 3], r"y has 3 in row 3 .* from 0 to 2"),
        (Categorical(2), np.eye(2)[LABELS], "one-hot"),
        (Poisson(), [0, -2, 1, 1], "y has -2 in row 1"),
        (Poisson(), [0, 2, 1.5, 1], "y has 1.5 in row 2"),
        (Exponential(), [1, 2, 3, -4], r"y has -4 in row 3 .* Exponential\(\) cannot give"),
    ],
)
def test_a_bad_target_is_refused_with_its_row(key, likelihood, y, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        jaxtp.sample_posterior(
            key, jaxtp.Model(NET, jaxtp.Fixed(1.0), likelihood), X, y, X, width=4
        )


LABELLED = jaxtp.Model(NET, jaxtp.Fixed(1.0), Bernoulli())
KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: jaxtp.Model(NET, jaxtp.Fixed(1.0)), "needs a noise variance"),
        (lambda: jaxtp.Model(NET, jaxtp.Fixed(1.0), StudentT(4)), "needs a noise variance"),
        (lambda: jaxtp.Model(NET, jaxtp.Fixed(1.0), Bernoulli), "likelihood must be"),
        (lambda: Bernoulli("cloglog"), "link"),
        (lambda: Categorical(1), "classes must be"),
        (lambda: StudentT(0), "df must be"),
        (lambda: Poisson(temperature=0), "temperature must be"),
        (lambda: jaxtp.condition(LABELLED, X, LABELS), r"width=math\.inf"),
        (lambda: jaxtp.proportional_limit(LABELLED, X, LABELS, width=4), "no closed form"),
        (
            lambda: jaxtp.sample_posterior(KEY, LABELLED, X, LABELS, X, width=4, noise_scale=X + 2),
            "has none",
        ),
        (
            lambda: jaxtp.sample_posterior(
                KEY, LABELLED, X, LABELS, X, width=math.inf, keep_weights=True
            ),
            "no weights",
        ),
        (lambda: jaxtp.distance_to_limit(KEY, LABELLED, X, LABELS, X, width=math.inf), "finite"),
    ],
)
def test_what_does_not_suit_says_so(mistake, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        mistake()


def test_a_model_keeps_its_likelihood_in_a_file(tmp_path):
    model = jaxtp.Model(NET, jaxtp.Fixed(2.0), Bernoulli("probit", temperature=0.5))
    jaxtp.save(tmp_path / "model.npz", model)
    assert repr(jaxtp.load(tmp_path / "model.npz")) == repr(model)
    assert "Bernoulli(link='probit', temperature=0.5)" in repr(model)
    with pytest.raises(jaxtp.JaxtpError, match="is code"):
        jaxtp.save(tmp_path / "own.npz", jaxtp.Model(NET, jaxtp.Fixed(1.0), Exponential()))


def test_a_subclass_predicts_by_its_own_law():
    class Flipped(Bernoulli):
        def log_prob(self, y, f):
            return jnp.log(0.3 + 0.4 * jnp.exp(super().log_prob(y, f)))

    class Shrunk(Categorical):
        def log_prob(self, y, f):
            return super().log_prob(y, f / 2)

    np.testing.assert_allclose(Flipped().probabilities(X), 0.3 + 0.4 * special.expit(X))
    np.testing.assert_allclose(Shrunk(4).probabilities(X), special.softmax(X / 2))
    assert Flipped().to_numpyro(X, 1.0) is None
