import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp.finite import records
from jaxtp.finite.run import store
from jaxtp.finite.samplers import proposals
from jaxtp.finite.samplers.chains import Move
from jaxtp.finite.samplers.hmc import Hmc
from tests.references import POSTERIORS, problem, worst_score

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = SINE = problem("sine")
sample = functools.partial(jaxtp.sample_posterior, jax.random.key(0))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["importance", "hmc", "gibbs"])
def test_kept_weights_reproduce_f_and_are_posterior_draws(method):
    draws = sample(*SINE, width=8, method=method, keep_weights=True, num_samples=1200)
    np.testing.assert_allclose(jaxtp.apply(MODEL.net, draws.weights, X_TEST), draws.f, atol=1e-10)
    assert worst_score(draws, POSTERIORS["sine"]["finite"][2]) < 4
    # Stein's identity: under the posterior, E[w ∂ ln p / ∂w] = −1 for each weight.
    scores = jax.jit(jax.vmap(jax.grad(lambda w: jaxtp.log_density(MODEL, w, X, Y))))(draws.weights)
    for (w, _), (score, _) in zip(draws.weights.layers, scores.layers, strict=True):
        products = np.mean(w * np.asarray(score), axis=(1, 2))
        assert abs(products.mean() + 1) < 4 * products.std() / draws.diagnostics.ess**0.5


@pytest.mark.slow
def test_a_frozen_chain_is_caught_although_f_looks_mixed(registries):
    class Frozen(Hmc):
        name = "frozen"

        @staticmethod
        def move(key, target, chain, clock):
            return Move(chain)

    with pytest.warns(jaxtp.SamplerWarning, match="chains disagree. Raise num_warmup"):
        draws = sample(*SINE, width=512, method="frozen", num_samples=1000, num_warmup=0)
    assert not draws.diagnostics.ok and draws.diagnostics.ess < 10
    assert jaxtp.compare(jax.random.key(1), draws.f, draws, num_chains=4).diagnostics.r_hat < 1.05


@pytest.mark.slow
def test_collapsed_weights_and_spent_budgets_are_reported():
    surface = problem("surface")
    with pytest.warns(jaxtp.SamplerWarning, match="collapsed.*method='hmc'"):
        draws = sample(*surface, width=16, method="importance", num_samples=400, budget=1e-4)
    assert not draws.diagnostics.ok and draws.diagnostics.ess < 20
    with pytest.warns(jaxtp.SamplerWarning, match="budget of work was spent"):
        draws = sample(*surface, width=16, budget=2e-4)
    assert draws.diagnostics.method == "hmc" and len(draws.f) < 4000
    assert "budget" in draws.diagnostics.problems[0] and len(draws.diagnostics.problems) > 1


@pytest.mark.slow
def test_auto_keeps_to_its_budget_with_importance_too():
    with pytest.warns(jaxtp.SamplerWarning, match="budget of work was spent"):
        draws = sample(*SINE, width=256, budget=2e-4)
    assert draws.diagnostics.method == "importance" and len(draws.f) < 4000


@pytest.mark.slow
def test_noise_below_the_precision_is_reported():
    model = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(3.0, 2.0, 1e-9))
    with pytest.warns(jaxtp.SamplerWarning, match="rounding biases"):
        sample(model, X, Y, X_TEST, width=64, method="importance", num_samples=50, budget=1e-5)


@pytest.mark.slow
def test_three_gibbs_chains_run_and_differ():
    draws = sample(*SINE, width=4, method="gibbs", num_chains=3, num_samples=31, num_warmup=10)
    chains = np.asarray(draws.to_arviz().posterior["f"])
    assert draws.f.shape == (31, 8) and chains.shape == (3, 10, 8)
    np.testing.assert_array_equal(chains[1, 0], draws.f[11])
    assert len(np.unique(chains[:, -1, 0])) == 3


def test_new_data_and_widths_do_not_recompile(compilations):
    sample(*SINE, width=8, num_samples=50)
    before = compilations()
    for shift in np.linspace(-2, 2, 40):
        draws = sample(MODEL, X, Y + shift, X_TEST, width=int(120 + 50 * shift), num_samples=50)
        assert abs(draws.f[:, 3:5].mean() - shift) < 0.3
    assert compilations() == before


@pytest.mark.slow
def test_drivers_use_float64_whatever_jaxs_setting_and_any_batch_size(monkeypatch):
    expected = sample(*SINE, width=8, num_samples=300)
    monkeypatch.setattr(proposals, "batch_size", lambda *_: 7)
    with jax.enable_x64(False):
        draws = sample(*SINE, width=8, num_samples=300)
    assert isinstance(draws.f, np.ndarray) and draws.f.dtype == np.float64
    np.testing.assert_allclose(draws.f, expected.f, atol=1e-6)


def test_a_model_that_a_float32_jit_has_closed_over_still_works_in_a_driver():
    model, x, y, x_test = problem("sine")
    with jax.enable_x64(False):
        loss = jax.jit(lambda s: s * jaxtp.condition(model, x, y).log_evidence + model.prior.a)
        loss(1.0)
        assert sample(model, x, y, x_test, width=8, num_samples=300).f.dtype == np.float64


@pytest.mark.slow
def test_marginals_only_is_right_and_independent_of_chunks_and_spilling(monkeypatch):
    options = {"width": 8, "num_samples": 2000, "marginals_only": True}
    few, entry = sample(*SINE, **options), POSTERIORS["sine"]["finite"][2]
    assert few.f is None
    np.testing.assert_allclose(few.predictive.std, entry["std"], rtol=0.03)
    monkeypatch.setattr(records, "CHUNK_POINTS", 8)
    monkeypatch.setattr(store, "_BLOCK_BYTES", 10_000)
    monkeypatch.setattr(store, "_MEMORY_BYTES", 0)
    many = pickle.loads(
        pickle.dumps(sample(MODEL, X, Y, np.append([9, 0.5, 2], X_TEST), **options))
    )
    np.testing.assert_allclose(many.predictive.std[3:], few.predictive.std, rtol=1e-7)


def test_the_predictive_mixture_agrees_with_the_draws():
    draws = sample(*SINE, width=2)
    law, root = draws.predictive, draws.diagnostics.ess**0.5
    lower, upper = law.interval(0.8)
    np.testing.assert_allclose(law.cdf(np.stack([lower, upper])), [[0.1] * 8, [0.9] * 8], atol=1e-9)
    assert np.abs((draws.f < lower).mean(0) - 0.1).max() < 4 * 0.3 / root
    slope = (law.cdf(upper + 1e-6) - law.cdf(upper - 1e-6)) / 2e-6
    np.testing.assert_allclose(np.exp(law.log_prob(upper)), slope, rtol=1e-6)


@pytest.mark.slow
def test_the_prior_on_a_dense_grid_with_two_outputs():
    model, grid = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(a=3, b=8)), np.linspace(-2, 2, 200)
    draws = sample(model, None, None, grid, width=1, out_size=2, num_samples=1000)
    assert draws.f.shape == (1000, 200, 2) and draws.diagnostics.ok
    assert abs(draws.sigma2.mean() - 4) < 4 * 4 / 1000**0.5
    assert np.median(np.abs(np.diff(draws.f, 2, axis=1))) < 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 0}, "width must be a whole number of at least 1"),
        ({"width": 2.5}, "width must be a whole number"),
        ({"width": [4, 4, 4]}, "width has 3 entries"),
        ({"width": 10**9}, "past the limit.*8.0 GB.*condition"),
        (
            {"width": 1400, "keep_weights": True},
            "weights would need about 125.* GB.*keep_weights=False",
        ),
        ({"width": 50_000, "method": "gibbs"}, "GB of memory.*method='importance'"),
        ({"width": 8, "method": "nuts"}, "Unknown method 'nuts'"),
        ({"width": 8, "dtype": "float16"}, "Unknown dtype"),
        ({"width": 8, "layer": 2}, "layer= is for the prior"),
    ],
)
def test_bad_requests_are_refused_before_anything_compiles(
    options, message, compilations, monkeypatch
):
    monkeypatch.setenv("JAXTP_MEMORY_GB", "24")
    jnp.zeros(())
    before = compilations()
    with pytest.raises(jaxtp.JaxtpError, match=message):
        sample(*SINE, **options)
    assert compilations() == before


def test_an_unknown_option_is_a_type_error_with_a_hint():
    with pytest.raises(TypeError, match=r"'num_sample'\. Did you mean 'num_samples'"):
        sample(*SINE, width=8, num_sample=10)


def test_a_driver_inside_jit_says_so():
    with pytest.raises(jaxtp.JaxtpError, match="cannot be called inside jit"):
        jax.jit(lambda y: sample(MODEL, X, y, X_TEST, width=4))(Y)
