"""Models with priors on their fields: what is refused, files, flags, and the most probable."""

import jax
import numpy as np
import pytest
from numpyro import distributions
from numpyro.distributions import Gamma, LogNormal
from numpyro.infer import Predictive
from scipy import optimize, stats

import jaxtp
from jaxtp.cli.flags import given_tables
from jaxtp.cli.sweep import _table_flags
from jaxtp.layers import Dense, LayerNorm, Residual
from jaxtp.likelihoods import Bernoulli
from jaxtp.model.description import describe_model, describes_priors
from jaxtp.model.expression import expression_of
from jaxtp.model.unknowns.tails import tail_order
from jaxtp.model.unknowns.unknowns import Unknowns
from tests.hyperpriors.problems import answer, other_problems, problem, worst
from tests.references import DATA

MODEL, X, Y, X_TEST = problem("weights_and_noise")
VAGUE, NOISY = "inverse_gamma(0.25, 1)", jaxtp.Fixed(1.0, 0.1)


@pytest.mark.parametrize(
    "call",
    [
        lambda: jaxtp.kernel(MODEL.net, X),
        lambda: jaxtp.condition(MODEL, X, Y),
        lambda: jaxtp.sample_weights(jax.random.key(0), MODEL, width=2, in_size=1),
    ],
)
def test_what_needs_one_kernel_names_the_way_forward(call):
    with pytest.raises(ValueError, match=r"weight_var.*sample_posterior.*fit\(model"):
        call()


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (distributions.Poisson(2.0), "discrete"),
        (distributions.Normal(1.0, 0.1), "below zero"),
        (LogNormal(np.zeros(2), 1.0), "batched"),
        ("lognormal(0, 1)", "log_normal"),
        ("gamma(2)", r"gamma\(concentration, rate\)"),
        ("uniform(2, 1)", "low must be below"),
    ],
)
def test_a_bad_prior_is_refused_with_its_field(prior, message):
    with pytest.raises(ValueError, match=f"bias_var: .*{message}"):
        jaxtp.MLP(2, bias_var=[1.0, prior])


@pytest.mark.parametrize("prior", ["inverse_gamma(0.25, 0.000625)", "uniform(1, 3)", "gamma(2, 5)"])
def test_the_scores_give_a_value_its_prior(prior):
    model = jaxtp.Model(jaxtp.MLP(1, weight_var=prior), jaxtp.Fixed(1.0, 1.0))
    scores = np.linspace(-7, 7, 7001)
    found = jax.vmap(Unknowns.of(model, 1).at)(scores[:, None])
    masses = np.exp(found.log_densities[:, 0]) * (scores[1] - scores[0])
    exact = model.net.weight_var.entries[0].cdf(np.exp(found.log_values[:, 0]))
    np.testing.assert_allclose(np.cumsum(masses) - masses / 2, exact, atol=1e-4)


@pytest.mark.parametrize("name", other_problems())
def test_a_model_is_saved_and_written_with_its_priors(name, tmp_path):
    model = other_problems()[name][0]
    jaxtp.save(tmp_path / "model.npz", model)
    for same in (jaxtp.load(tmp_path / "model.npz"), eval(expression_of(model))):
        assert repr(same) == repr(model)
    assert describes_priors(describe_model(model))


def test_a_prior_of_no_family_is_not_saved(tmp_path):
    model = jaxtp.Model(jaxtp.MLP(1, weight_var=distributions.Weibull(1.0, 2.0)), MODEL.prior)
    with pytest.raises(ValueError, match=r"weight_var, Weibull.*cannot be saved"):
        jaxtp.save(tmp_path / "model.npz", model)


def test_the_stored_samples_open():
    folder = DATA / "hyperpriors-v2"
    assert repr(jaxtp.load(folder / "model.npz")) == repr(MODEL)
    assert worst(jaxtp.load(folder / "draws.npz"), answer("weights_and_noise", 8)) < 4.5
    regressor = jaxtp.load(folder / "regressor.npz")
    assert len(regressor.members) == 32 and np.corrcoef(regressor.predict(X), Y)[0, 1] > 0.9


def test_a_flag_takes_a_list_of_numbers_and_priors():
    flags = _table_flags()
    values = dict.fromkeys(each.argument for each in flags)
    given = {"model_weight_var": "log_normal(0.7, 1), 2", "model_noise_var": "gamma(2,20)"}
    assert given_tables(flags, values | given)["model"] == {
        "weight_var": ["log_normal(0.7, 1)", 2.0],
        "noise_var": "gamma(2,20)",
    }


def test_fit_gives_the_peak_of_the_logarithms():
    def model(weight_var, noise_var):
        return jaxtp.Model(
            jaxtp.MLP(1, "erf", weight_var, 0.5), jaxtp.InverseGamma(3, 2, noise_var)
        )

    def loss(logs):
        evidence = jaxtp.condition(model(*np.exp(logs)), X, Y).log_evidence
        of_noise = stats.gamma.logpdf(np.exp(logs[1]), 2, scale=0.1) + logs[1]
        return -float(evidence) - stats.norm.logpdf(logs[0], 0.7) - of_noise

    peak = optimize.minimize(loss, [0, -2], method="Nelder-Mead").x
    best = jaxtp.fit(model(LogNormal(0.7, 1.0), Gamma(2.0, 10.0)), X, Y)
    found = best.model.net.weight_var[0], best.model.prior.noise_ratio
    np.testing.assert_allclose(np.log(found), peak, atol=2e-3)
    assert best.converged and best.model.net.bias_var == 0.5 and best.model.prior.b == 2
    assert best.log_evidence == pytest.approx(jaxtp.condition(best.model, X, Y).log_evidence)


@pytest.mark.slow
def test_fit_finds_the_feature_that_decides_a_label():
    x = np.random.default_rng(0).normal(size=(80, 2))
    start = jaxtp.Model(jaxtp.MLP(1, "erf"), jaxtp.Fixed(4.0), Bernoulli())
    best = jaxtp.fit(start, x, x[:, 0] > 0, fixed=["bias_var"])
    assert best.model.net.input_scale[0] > 3 * best.model.net.input_scale[1]
    assert best.model.net.bias_var == 1
    assert best.log_evidence > jaxtp.fit(start, x, x[:, 0] > 0, max_steps=0).log_evidence + 3


def test_the_plot_has_each_prior_and_both_posteriors():
    draws = jaxtp.load(DATA / "hyperpriors-v2" / "draws.npz")
    figure = jaxtp.plot.hyperparameters(MODEL, draws, draws)
    assert [ax.get_xlabel() for ax in figure.axes] == [
        "weight_var[0]",
        "weight_var[1]",
        "noise_var",
    ]
    along, height = figure.axes[-1].collections[0].get_paths()[0].vertices.T
    prior = MODEL.prior.noise_var.entries[0]
    expected = stats.norm.pdf(np.log(along), prior.loc, prior.scale)
    np.testing.assert_allclose(height[height > 0], expected[height > 0], atol=2e-3)
    assert len(figure.axes[-1].lines) == 2
    with pytest.raises(ValueError, match="another model"):
        jaxtp.plot.hyperparameters(problem("every_variance")[0], draws)


@pytest.mark.parametrize(
    ("layers", "input_scale", "order"),
    [
        ([Dense(VAGUE, 1), "relu"], 1.0, 3.5),
        ([Dense(VAGUE, 1), LayerNorm(), "relu"], 1.0, np.inf),
        ([Dense(VAGUE, 1), "erf", Dense(1, 1), Residual("relu", Dense(1, 1)), "relu"], 1, np.inf),
        ([Dense(1, 1), Residual("erf", Dense(VAGUE, 1)), "relu"], 1.0, 3.5),
        ([Dense(1, 1), "relu"], [VAGUE, 1.0], 3.25),
        ([Dense(1, 1), "relu"], [1.0, VAGUE], 0.25),
    ],
)
def test_the_order_of_the_tail_on_three_rows_whose_second_feature_is_zero(
    layers, input_scale, order
):
    model = jaxtp.Model(jaxtp.Sequential(*layers, Dense(1, 1), input_scale=input_scale), NOISY)
    found = tail_order(Unknowns.of(model, 2), np.tile([1.0, 0.0], (3, 1)), np.ones((3, 1)))
    assert found == pytest.approx(order, abs=0.01)


@pytest.mark.slow
def test_fit_takes_a_model_that_was_traced_in_float32(key):
    model = jaxtp.Model(jaxtp.MLP(1, weight_var=Gamma(3.0, 2.0)), NOISY)
    with jax.enable_x64(False):
        Predictive(jaxtp.numpyro_model(model, 4), num_samples=3)(key, X)
        assert jaxtp.fit(model, X, Y).converged
