"""The limit under a `ScaleMixture`."""

import json
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from numpyro.infer.util import log_density
from scipy import stats

import jaxtp
from jaxtp import Model, ScaleMixture
from jaxtp.model.description import describe_model
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.models import model_from
from jaxtp.sweeps.plan.settings import read_settings
from tests.references import DATA, problem

SLOW = pytest.mark.slow
CONJUGATE, X, Y, X_TEST = problem("sine")
NET = CONJUGATE.net


def general(a=3.0, b=2.0):
    return Model(NET, ScaleMixture(dist.InverseGamma(a, b), 0.1))


def assert_same(found, expected, rtol=1e-8):
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, rtol=rtol), found, expected)


def test_the_process_is_the_conjugate_one():
    def figures(model):
        limit = jaxtp.condition(model, X, Y)
        law, left_out = limit.predict(X_TEST, noisy=True), limit.loo()
        return limit.log_evidence, law.std, law.cdf(0.1), left_out.log_prob(Y), left_out.std

    assert_same(figures(general()), figures(CONJUGATE))


@SLOW
def test_updates_masks_outputs_and_the_joint_law_are_the_conjugate_ones(key):
    y = np.column_stack([Y, X])

    def figures(model):
        limit = jaxtp.condition(model, X[:6], y[:6], mask=np.arange(6) != 2).update(X[6:], y[6:])
        joint = limit.joint(X_TEST[:3], noisy=True)
        densities = joint.log_prob(y[:3]), joint.to_numpyro().log_prob(y[:3].ravel())
        return limit.sigma2.mean, joint.covariance, densities, limit.loo().interval(0.9)

    assert_same(figures(general()), figures(CONJUGATE))
    joint, exact = (
        jaxtp.condition(each, None, None).joint(X[:1]) for each in (general(), CONJUGATE)
    )
    draws = np.ravel(joint.to_numpyro().sample(key, (20_000,)))
    unit = float(exact.marginals.scale[0])
    assert stats.kstest(draws / unit, stats.t(6).cdf).pvalue > 1e-3
    assert stats.kstest(draws / unit, stats.t(4).cdf).pvalue < 1e-3


@SLOW
def test_gradients_under_jit_are_the_conjugate_ones():
    def slopes(prior_of):
        def loss(a, b, y):
            limit = jaxtp.condition(Model(NET, prior_of(a, b)), X, y)
            law = limit.predict(X_TEST[:2])
            return limit.log_evidence + jnp.sum(law.std + law.cdf(0.2) + law.quantile(0.9))

        return jax.jit(jax.grad(loss, (0, 1, 2)))(3.0, 2.0, Y)

    with jax.numpy_rank_promotion("raise"):
        found = slopes(lambda a, b: general(a, b).prior)
    assert_same(found, slopes(lambda a, b: jaxtp.InverseGamma(a, b, 0.1)), rtol=1e-7)


@SLOW
def test_the_gradient_in_the_end_of_a_support():
    @jax.jit
    def evidence(high):
        prior = ScaleMixture(dist.Uniform(0.1, high), 0.1)
        return jaxtp.condition(Model(NET, prior), X, Y).log_evidence

    difference = (evidence(1.0001) - evidence(0.9999)) / 0.0002
    np.testing.assert_allclose(jax.grad(evidence)(1.0), difference, rtol=1e-6)


@SLOW
def test_float32():
    def figures(model):
        limit = jaxtp.condition(model, X, Y)
        law = limit.predict(X_TEST)
        return limit.log_evidence, law.std, law.cdf(0.1), law.quantile(0.99), law.df

    expected = jax.tree.map(np.asarray, figures(CONJUGATE))
    with jax.enable_x64(False):
        assert_same(figures(general()), expected, rtol=2e-3)


@SLOW
def test_an_integral_that_has_not_converged_is_refused_and_the_remedy_works():
    def model(**options):
        kinked = dist.TransformedDistribution(
            dist.Laplace(0.0, 1.0), dist.transforms.ExpTransform()
        )
        return Model(NET, ScaleMixture(kinked, 0.1, **options))

    with pytest.raises(jaxtp.NumericalError, match=r"not converged.*num_nodes"):
        jaxtp.condition(model(), X, Y)
    assert not jax.jit(jaxtp.condition)(model(), X, Y).ok
    assert jaxtp.condition(model(num_nodes=16_384), X, Y).ok


@SLOW
def test_mass_that_rounding_loses_at_an_end_is_refused():
    assert jaxtp.condition(Model(NET, ScaleMixture(dist.Beta(0.5, 0.5), 0.1)), X, Y).ok
    with pytest.raises(jaxtp.NumericalError, match="infinite at an end"):
        jaxtp.condition(Model(NET, ScaleMixture(dist.Beta(2.0, 0.3), 0.1)), X, Y)


@pytest.mark.parametrize("scale", [1e-6, 0.01, 1e4])
def test_a_tail_is_seen_in_float32_at_any_scale(scale):
    law = ScaleMixture(dist.HalfCauchy(scale), on="sigma").law
    with jax.enable_x64(False):
        assert law.tail_order(np.dtype(np.float32)) == 1


def test_classes_that_cannot_serve_are_named():
    class Forgetful(dist.Distribution):
        support = dist.constraints.positive

        def __init__(self, rate):
            self.rate = rate
            super().__init__()

        def log_prob(self, value):
            return jnp.log(self.rate) - self.rate * value

    with pytest.raises(jaxtp.JaxtpError, match="loses its attribute 'rate'"):
        ScaleMixture(Forgetful(2.0))
    with pytest.raises(jaxtp.JaxtpError, match="improper"):
        ScaleMixture(dist.ImproperUniform(dist.constraints.positive, (), ()))


def test_a_saved_model_keeps_its_nodes_and_a_noise_ratio_means_the_inverse_gamma():
    saved = Model(NET, ScaleMixture.named("log_normal", loc=np.float32(0.5), num_nodes=512))
    assert model_from({"scale": 2.0}, describe_model(saved)).prior.law.num_nodes == 512
    fixed = describe_model(Model(NET, jaxtp.Fixed(1.0, 0.1)))
    assert isinstance(model_from({"noise_ratio": 0.2}, fixed).prior, jaxtp.InverseGamma)


@SLOW
def test_a_vague_prior_serves_only_with_data():
    exact = jaxtp.condition(Model(NET, jaxtp.InverseGamma(1e-3, 1e-3, 0.1)), X, Y)
    assert_same(jaxtp.condition(general(1e-3, 1e-3), X, Y).log_evidence, exact.log_evidence)
    with pytest.raises(jaxtp.NumericalError, match="very vague prior"):
        jaxtp.condition(general(1e-3, 1e-3), None, None)


@SLOW
@pytest.mark.filterwarnings("ignore::jaxtp.FitWarning")
def test_fit_holds_the_distribution_and_reaches_the_conjugate_evidence():
    found, expected = (
        jaxtp.fit(model, X, Y, fixed=(*held, "noise_ratio"), magnifications=(), max_steps=20)
        for model, held in [(general(), ()), (CONJUGATE, ("a", "b"))]
    )
    assert found.log_evidence == pytest.approx(expected.log_evidence, abs=1e-4)
    assert found.log_evidence > jaxtp.condition(CONJUGATE, X, Y).log_evidence + 1
    assert describe_model(found.model)["distribution"] == describe_model(general())["distribution"]


def test_the_weight_space_densities(key):
    model = Model(NET, ScaleMixture(dist.HalfCauchy(2.0), 0.1, on="sigma"))
    weights = jaxtp.sample_weights(key, CONJUGATE, width=3, in_size=1)
    sigma = jnp.exp(weights.log_sigma2 / 2)
    sites = {"sigma": sigma}
    for number, (w, b) in enumerate(weights.layers, 1):
        sites |= {f"w{number}": w, f"b{number}": b}
    in_sigma, trace = log_density(jaxtp.numpyro_model(model, 3), (X, Y), {}, sites)
    assert_same(jaxtp.log_density(model, weights, X, Y), in_sigma + jnp.log(sigma / 2))
    assert_same(trace["sigma2"]["value"], sigma**2)


def test_a_distance_that_does_not_exist_is_refused(key):
    model = Model(NET, ScaleMixture(dist.HalfCauchy(2.0), on="sigma"))
    with pytest.raises(jaxtp.JaxtpError, match="With 1 degrees of freedom there is no mean"):
        jaxtp.distance_to_limit(key, model, None, None, X_TEST, width=8)


def experiment_of(tmp_path, text):
    (tmp_path / "priors.toml").write_text(text)
    return build_experiment(read_settings(tmp_path / "priors.toml"))


def test_the_families_in_a_grid_are_saved_by_name(tmp_path):
    names = ["log_normal", "gamma", "half_normal", "half_cauchy", "burr_xii"]
    text = f'[model]\nscale = 2\nrate = 3\nc = 1.5\non = "sigma"\n[grid]\nprior = {names}'
    models = experiment_of(tmp_path, text).models.values()
    assert [repr(model.prior).partition(", noise")[0] for model in models] == [
        "ScaleMixture(LogNormal(loc=0, scale=2)",
        "ScaleMixture(Gamma(concentration=2, rate=3)",
        "ScaleMixture(HalfNormal(scale=2)",
        "ScaleMixture(HalfCauchy(scale=2)",
        "ScaleMixture(BurrXII(c=1.5, k=2, scale=2)",
    ]
    for model in models:
        jaxtp.save(tmp_path / "model", model)
        for same in (jaxtp.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
            assert describe_model(same) == describe_model(model) and same.prior.on == "sigma"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("scale = 2", "Choose the prior with --prior"),
        ('prior = "gamma"\nscale = 2', "scale would have no effect"),
        ('prior = "half_normal"\nscale = -1', "scale must be finite and positive"),
        ('prior = "log_normal"\non = "sd"', "Choose from: sigma2, sigma"),
        ('prior = "scale_mixture"', "Unknown prior"),
    ],
)
def test_mistakes_in_a_family_are_named(tmp_path, text, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        experiment_of(tmp_path, f"[model]\n{text}")


def test_another_distribution_is_told_apart_but_not_saved(tmp_path):
    assert describe_model(general()) == describe_model(general()) != describe_model(general(b=2.1))
    with pytest.raises(jaxtp.JaxtpError, match="not one of the families"):
        jaxtp.save(tmp_path / "model", general())
    with pytest.raises(jaxtp.JaxtpError, match="posterior cannot be a model's prior"):
        Model(NET, general().prior.updated(1, 1.0))


def test_what_was_saved_in_format_version_1_opens():
    stored = DATA / "mixtures-v1"
    expected = json.loads((stored / "expected.json").read_text())
    model, draws, term = (jaxtp.load(stored / f"{n}.npz") for n in ("model", "draws", "expansion"))
    assert repr(model.prior) == expected.pop("prior")
    found = {
        "interval": np.ravel(draws.noisy_predictive.interval(0.9)),
        "std": draws.predictive.std,
        "marginal": term.marginal,
        "std_shift": term.std_shift,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, rtol=1e-6)
