"""Finite networks under a `ScaleMixture`, against brute force in weight space."""

import functools

import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import special, stats

import jaxtp
from jaxtp import Model, ScaleMixture
from jaxtp.distance.joint.axes import Frame
from jaxtp.model.laws.scale_mixtures.shapes import Shapes
from tests.calibration import misfit_score, simulate, uniformity
from tests.references import problem

pytestmark = pytest.mark.slow
CONJUGATE, *SINE = problem("sine")
NET, NOISE, WIDTH = jaxtp.MLP(1, "erf", 5.0, 1.0), 0.5, 8
X, Y, X_TEST = np.array([-0.8, 0.1, 0.7]), np.array([-1.5, 1.0, 0.2]), np.array([-0.3, 1.2])
PRIORS = {
    "light": (dist.Gamma(2.0, 3.0), stats.gamma(2.0, scale=1 / 3), "sigma2"),
    "heavy": (dist.HalfCauchy(1.0), stats.halfcauchy(), "sigma"),
}


def model_of(tail, net=NET, noise=NOISE):
    distribution, _, on = PRIORS[tail]
    return Model(net, ScaleMixture(distribution, noise, on=on))


@functools.cache
def brute_force(tail, count=4_000_000):
    """Whole networks and σ from the prior, in NumPy, with their likelihoods as weights."""
    random, (_, law, on) = np.random.default_rng(0), PRIORS[tail]
    sigma = law.rvs(count, random_state=random) ** (0.5 if on == "sigma2" else 1)
    points, g = np.append(X, X_TEST), random.normal(size=(count, 1))
    for _ in range(WIDTH):
        w, b, readout = random.normal(size=(3, count, 1))
        g = g + readout * special.erf(np.sqrt(5) * w * points + b) / np.sqrt(WIDTH)
    f, noise = sigma[:, None] * g, np.sqrt(NOISE) * sigma[:, None]
    weights = stats.norm.pdf(Y, f[:, :3], noise).prod(axis=1)
    return f[:, 3:], sigma**2, weights


def features(f, sigma2):
    """Bounded or light-tailed quantities, whose means have honest errors under either prior."""
    return np.column_stack([np.tanh(f), np.abs(f) > 1, np.abs(f) < 0.2, np.log(sigma2), sigma2 > 2])


def brute_means(tail):
    f, sigma2, weights = brute_force(tail)
    values, shares = features(f, sigma2), weights / weights.sum()
    mean = shares @ values
    return mean, np.sqrt(shares**2 @ (values - mean) ** 2)


@pytest.mark.parametrize("method", ["importance", "hmc", "gibbs"])
@pytest.mark.parametrize("tail", PRIORS)
def test_each_sampler_matches_brute_force(key, tail, method):
    options = {"width": WIDTH, "method": method, "num_samples": 20_000}
    draws = jaxtp.sample_posterior(key, model_of(tail), X, Y, X_TEST, **options)
    values = features(draws.f, draws.sigma2)
    own_se = values.std(axis=0) / np.sqrt(draws.diagnostics.ess)

    def worst(reference):
        mean, se = brute_means(reference)
        return np.max(np.abs(values.mean(axis=0) - mean) / np.hypot(se, own_se))

    (other,) = PRIORS.keys() - {tail}
    assert draws.diagnostics.ok and worst(tail) < 4 < worst(other)
    # The predictive law has each draw's own shape, and far less noise than the draws.
    mean, se = brute_means(tail)
    beyond = draws.predictive.cdf(-1.0) + 1 - draws.predictive.cdf(1.0)
    assert np.all(np.abs(beyond - mean[2:4]) < 4 * np.hypot(se, own_se / 3)[2:4])
    np.testing.assert_allclose(draws.predictive.cdf(draws.predictive.quantile(0.99)), 0.99)
    if method == "importance":
        weights = brute_force(tail)[2]
        error = np.hypot(draws.log_evidence.se, stats.sem(weights) / weights.mean())
        assert abs(draws.log_evidence.value - np.log(weights.mean())) < 4 * error


@pytest.mark.parametrize("method", ["importance", "hmc", "gibbs"])
@pytest.mark.parametrize("tail", PRIORS)
def test_simulation_based_calibration(tail, method):
    found = simulate(method, 150, num_samples=60, model=model_of(tail, CONJUGATE.net, 0.1))
    assert uniformity(found.ranks) > 0.005
    assert abs(misfit_score(found)) < 3.5


def test_an_inverse_gamma_gives_the_conjugate_distances(key):
    general = Model(CONJUGATE.net, ScaleMixture(dist.InverseGamma(3.0, 2.0), 0.1))
    models = general, CONJUGATE
    found, expected = (jaxtp.distance_to_limit(key, each, *SINE, width=128) for each in models)
    # The hidden draws are the same. The laws' units differ, and so do the nodes of ∫ |F − F′|.
    for name in ("marginal", "max_marginal", "mean_error", "spread_error"):
        own, other = getattr(found, name), getattr(expected, name)
        assert abs(own.value - other.value) < other.se / 5
    for name in ("joint_lower", "joint_upper", "coupling", "sinkhorn"):
        own, other = getattr(found, name), getattr(expected, name)
        assert abs(own.value - other.value) < 4 * np.hypot(own.se, other.se) < 0.25 * other.value
    own, other = found.sinkhorn_signed, expected.sinkhorn_signed  # Its clouds add their own noise.
    assert abs(own.value - other.value) < 2 * np.hypot(own.se, other.se) < 0.25 * other.value
    found, expected = (jaxtp.expand(key, each, *SINE) for each in models)
    assert abs(found.marginal.value - expected.marginal.value) < expected.marginal.se / 5
    np.testing.assert_allclose(found.std_shift, expected.std_shift, rtol=1e-3)


# One row, and a prior with a long left tail: the law of σ² changes its shape fast with the kernel.
SHIFTING = Model(
    jaxtp.MLP(1, "identity", 1.0, 0.0, readout_bias_var=0.0),
    ScaleMixture(dist.Gamma(0.6, 1.0), noise_ratio=0.05),
)
ONE_ROW = np.array([1.0]), np.array([0.2]), np.array([1.0])


def exact_distance(width):
    """The network is √Q times its limit, with Q = χ²(n) / n, so f's law is a double integral."""
    sigma2 = np.geomspace(1e-5, 60, 600)[:, None]
    grid = 0.19 + 0.02 * np.sinh(np.linspace(-6, 6, 1201))

    def cdf(kernels, weights):
        spread = kernels + 0.05
        posterior = weights * stats.gamma.pdf(sigma2, 0.6) * sigma2
        posterior = posterior * stats.norm.pdf(0.2, 0, np.sqrt(sigma2 * spread))
        loc, scale = 0.2 * kernels / spread, np.sqrt(sigma2 * 0.05 * kernels / spread)
        below = [np.sum(posterior * special.ndtr((value - loc) / scale)) for value in grid]
        return np.array(below) / posterior.sum()

    nodes, weights = special.roots_hermitenorm(30)
    kernels = stats.chi2.isf(special.ndtr(-nodes.clip(-7, 7)), width) / width
    return np.trapezoid(np.abs(cdf(kernels, weights) - cdf(np.ones(1), np.ones(1))), grid)


@pytest.fixture
def by_flux(monkeypatch):
    """The bounds at one point come from the flux, as at several, and not from `marginal`."""
    monkeypatch.setattr(Frame, "is_line", False)


def misses(key, width):
    """At one test point every W₁ is the same. This is how far each figure is from it, in errors."""
    options = {"width": width, "num_samples": 20_000, "num_transport_samples": 512}
    gap, exact = jaxtp.distance_to_limit(key, SHIFTING, *ONE_ROW, **options), exact_distance(width)
    assert gap.coupling.value > exact
    figures = gap.marginal, gap.joint_lower, gap.joint_upper, gap.sinkhorn_signed
    return np.array([abs(figure.value - exact) / figure.se for figure in figures])


@pytest.mark.parametrize("width", [8, 512])
def test_every_distance_is_exact_at_one_point(key, width, by_flux):
    assert misses(key, width).max() < 4


def test_leaving_out_the_shapes_would_be_noticed(key, monkeypatch, by_flux):
    surface = Shapes._surface
    monkeypatch.setattr(Shapes, "_surface", lambda *both: surface(both[0], 0 * both[1], both[2]))
    assert misses(key, 512).min() > 4


def test_the_expansion_is_exact_at_one_point_and_is_saved(key, tmp_path, by_flux):
    term, exact = jaxtp.expand(key, SHIFTING, *ONE_ROW, rtol=0.005), 4096 * exact_distance(4096)
    for figure in (term.marginal, term.joint_lower, term.joint_upper):
        assert abs(figure.value - exact) < 4 * figure.se < 0.25 * exact
    jaxtp.save(tmp_path / "term", term)
    same = jaxtp.load(tmp_path / "term")
    assert (same.marginal, same.joint_upper) == (term.marginal, term.joint_upper)


def test_the_expansion_matches_sampling_at_several_points(key):
    model, width = model_of("light"), 256
    term = jaxtp.expand(key, model, X, Y, X_TEST, rtol=0.01).at(width)
    gap = jaxtp.distance_to_limit(key, model, X, Y, X_TEST, width=width, num_samples=40_000)
    for name in ("marginal", "joint_lower", "joint_upper"):
        own, other = getattr(term, name), getattr(gap, name)
        assert abs(own.value - other.value) < 4 * np.hypot(own.se, other.se) < 0.3 * other.value
    errors = np.hypot(term.std_shift_se, gap.std_shift_se)
    assert np.all(np.abs(term.std_shift - gap.std_shift) < 4 * errors)


def test_draws_are_saved_scored_and_compared(key, tmp_path):
    model = model_of("heavy")
    draws = jaxtp.sample_posterior(key, model, X, Y, X_TEST, width=WIDTH, num_samples=2000)
    jaxtp.save(tmp_path / "draws", draws)
    same, held = jaxtp.load(tmp_path / "draws"), np.array([0.5, -8.0])
    nll = -draws.noisy_predictive.log_prob(held)
    np.testing.assert_array_equal(-same.noisy_predictive.log_prob(held), nll)
    assert draws.to_arviz().log_likelihood["y"].shape == (1, 2000, 3)

    f, _, weights = (each[:400_000] for each in brute_force("heavy"))
    chosen = np.random.default_rng(1).choice(len(f), 1000, p=weights / weights.sum())
    assert not jaxtp.compare(key, f[chosen], same).resolved
    assert jaxtp.compare(key, 1.5 * f[chosen], jaxtp.condition(model, X, Y).joint(X_TEST)).resolved

    options = {"widths": [WIDTH], "held_out": (X_TEST, held), "out": tmp_path / "sweep"}
    (row,) = jaxtp.sweep(key, model, X, Y, X_TEST, **options).table.itertuples()
    assert abs(row.nll - nll.mean()) < 4 * np.sqrt(3) * row.nll_se < 0.1
