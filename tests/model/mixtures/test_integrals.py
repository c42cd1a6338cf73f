"""The integrals over σ², against the conjugate answers and against SciPy."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions as dist
from scipy import integrate, special, stats

import jaxtp
from jaxtp import ScaleMixture
from jaxtp.model.laws.scale_mixtures.shapes import Shapes

SLOW = pytest.mark.slow
Z = np.array([-30.0, -2.0, 0.0, 1e-3, 0.7, 6.0])
LEVELS = np.array([0.0, 1e-6, 0.05, 0.5, 0.6, 0.999])


def answers(prior, count, quadratic):
    """All that the data decide, for f = σ z."""
    after = prior.updated(count, quadratic)
    law, unit = after.standard_law, np.sqrt(after.scale)
    return {
        "evidence": prior.log_marginal(count, np.array(quadratic)),
        "sigma2": after.mean,
        "variance": law.variance * unit**2,
        "df": law.df,
        "quantile": law.quantile(jnp.array(LEVELS)) * unit,
    }, lambda f: {
        "cdf": law.cdf(jnp.array(f / unit)),
        "log_prob": law.log_prob(jnp.array(f / unit) ** 2) - np.log(unit),
        "in_20": law.log_prob(jnp.array(f / unit) ** 2, 20) - 20 * np.log(unit),
    }


@pytest.mark.parametrize(("a", "b"), [(3.0, 2.0), (0.6, 0.01), (200.0, 100.0)])
def test_an_inverse_gamma_gives_the_conjugate_answers(a, b):
    conjugate, general = jaxtp.InverseGamma(a, b), ScaleMixture(dist.InverseGamma(a, b))
    for count, size in itertools.product([0, 1, 8, 5000], [1e-3, 1.0, 1e3]):
        quadratic = count * size**2 * b / a
        (expected, expected_at), (found, found_at) = (
            answers(prior, count, quadratic) for prior in (conjugate, general)
        )
        f = Z * np.sqrt(conjugate.updated(count, quadratic).scale)
        for name, value in (expected | expected_at(f)).items():
            own = (found | found_at(f))[name]
            atol = 1e-8 if name in ("evidence", "log_prob", "in_20") else 1e-14 * (name != "cdf")
            message = f"{name}, {count} values of size {size}"
            np.testing.assert_allclose(own, value, rtol=1e-8, atol=atol, err_msg=message)


# Each with SciPy's law of the same variable, and whether that is σ.
PRIORS = {
    "log_normal": (lambda: dist.LogNormal(0.5, 1.5), stats.lognorm(1.5, scale=np.exp(0.5)), False),
    "half_cauchy": (lambda: dist.HalfCauchy(2.0), stats.halfcauchy(scale=2.0), True),
    "uniform": (lambda: dist.Uniform(0.2, 3.0), stats.uniform(0.2, 2.8), False),
    "gamma": (lambda: dist.Gamma(0.7, 2.0), stats.gamma(0.7, scale=0.5), False),
    "half_normal": (lambda: dist.HalfNormal(1.0), stats.halfnorm(), True),
    "burr": (
        lambda: ScaleMixture.named("burr_xii", c=1.5, k=2.0, scale=3.0).distribution,
        stats.burr12(1.5, 2.0, scale=3.0),
        False,
    ),
    "beta": (lambda: dist.Beta(0.5, 0.7), stats.beta(0.5, 0.7), True),
    "pareto": (lambda: dist.Pareto(0.5, 1.5), stats.pareto(1.5, scale=0.5), False),
    "truncated": (
        lambda: dist.TruncatedNormal(1.0, 0.5, low=0.0),
        stats.truncnorm(-2, np.inf, 1.0, 0.5),
        False,
    ),
    "narrow": (lambda: dist.LogNormal(0.0, 1e-3), stats.lognorm(1e-3), False),
}
QUICK = ("half_cauchy", "uniform")


def by_scipy(law, on_sigma, count, quadratic):
    """The evidence, and a function that takes posterior means, by adaptive quadrature in ln x."""
    power = 2 if on_sigma else 1

    def log_integrand(t):
        s = np.exp(power * t)
        return law.logpdf(np.exp(t)) + t - (count * np.log(2 * np.pi * s) + quadratic / s) / 2

    with np.errstate(all="ignore"):
        low, high = np.log(law.support()).clip(-60, 60)
        grid = np.linspace(low, high, 400_001)[1:-1]
        values = log_integrand(grid)
    peak, near = values.max(), grid[values > values.max() - 60]
    step = 2 * (grid[1] - grid[0])
    edges = np.linspace(max(near[0] - step, low), min(near[-1] + step, high), 4)

    def integral(fn):
        def integrand(t):
            return np.exp(log_integrand(t) - peak) * fn(np.exp(power * t))

        pieces = itertools.pairwise(edges)
        return sum(integrate.quad(integrand, *ends, epsabs=0, epsrel=1e-8)[0] for ends in pieces)

    mass = integral(np.ones_like)
    return peak + np.log(mass), lambda fn: integral(fn) / mass


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=SLOW) for name in PRIORS]
)
def test_other_priors_match_scipy(name):
    make, law, on_sigma = PRIORS[name]
    prior = ScaleMixture(make(), on="sigma" if on_sigma else "sigma2")
    for count, quadratic in [(0, 0.0), (1, 1e-4), (2, 3.0), (8, 400.0), (5000, 2000.0)]:
        evidence, mean_of = by_scipy(law, on_sigma, count, quadratic)
        found, found_at = answers(prior, count, quadratic)
        f = np.array([-3.0, 0.05, 1.0]) * np.sqrt(prior.updated(count, quadratic).scale)
        found |= found_at(f)
        close = {"rtol": 1e-6, "err_msg": f"{count} values"}
        np.testing.assert_allclose(found["evidence"], evidence, rtol=0, atol=1e-6)
        if found["df"] > 2:
            np.testing.assert_allclose(found["sigma2"], mean_of(lambda s: s), **close)
        for index, value in enumerate(f):
            cdf = mean_of(lambda s, value=value: special.ndtr(value / np.sqrt(s)))
            density = mean_of(lambda s, value=value: stats.norm.pdf(value, scale=np.sqrt(s)))
            np.testing.assert_allclose(found["cdf"][index], cdf, **close)
            np.testing.assert_allclose(np.exp(found["log_prob"][index]), density, **close)
        level = mean_of(lambda s, z=float(found["quantile"][2]): special.ndtr(z / np.sqrt(s)))
        np.testing.assert_allclose(level, LEVELS[2], **close)


def test_moments_that_do_not_exist():
    prior = ScaleMixture(dist.HalfCauchy(2.0), on="sigma")
    laws = [prior.updated(count, 1.0 * count).standard_law for count in (0, 1, 2)]
    assert [float(law.df) for law in laws] == [1, 2, 3]
    np.testing.assert_array_equal([law.mean for law in laws], [np.nan, 0, 0])
    np.testing.assert_array_equal([law.variance for law in laws[:2]], [np.nan, np.inf])
    assert prior.mean == np.inf and np.isfinite(laws[2].variance)
    assert ScaleMixture(dist.LogNormal(0.0, 5.0)).standard_law.df == np.inf


def test_draws_of_sigma2_have_its_law():
    after = ScaleMixture(dist.InverseGamma(3.0, 2.0)).updated(1, 5.0)
    levels = jnp.array([1e-6, 0.01, 0.3, 0.5, 0.9, 1 - 1e-6])
    found = stats.invgamma(3.5, scale=4.5).cdf(np.exp(jax.vmap(after.log_quantile)(levels)))
    np.testing.assert_allclose(found, levels, atol=2e-7)


def test_the_samplers_tables_agree_with_the_integrals():
    prior = ScaleMixture(dist.LogNormal(0.5, 1.5), 0.1)
    quick = prior.for_sampling([8], 80.0, np.dtype(np.float64))
    for quadratic in map(np.array, [1e-5, 0.37, 12.3, 80.0]):
        assert abs(quick.log_marginal(8, quadratic) - prior.log_marginal(8, quadratic)) < 1e-8
        scales = (each.updated(8, quadratic).scale for each in (quick, prior))
        np.testing.assert_allclose(*scales, rtol=1e-8)
    assert "while" not in str(jax.make_jaxpr(lambda q: quick.log_marginal(8, q))(1.0))


def test_a_draws_own_law_agrees_with_the_integrals():
    prior, z = ScaleMixture(dist.Uniform(0.2, 3.0)), np.array([-4.0, -1.0, 0.3, 2.0])
    base = prior.updated(2, 1.0).standard_law.tabulated()
    shapes = Shapes(prior.shape_grid(2, 0.0, -2.0, 3.0), base)
    exact = prior.updated(2, np.exp(2.2)).standard_law
    change = np.abs(exact.cdf(jnp.array(z)) - base.cdf(z)).max()
    assert change > 3e-3
    np.testing.assert_allclose(shapes.cdf(2.2, z, base.cdf(z)), exact.cdf(z), atol=1e-3 * change)
    np.testing.assert_allclose(shapes.variance(2.2), exact.variance, rtol=1e-5)
    for dim in (1, 6):
        found = base.log_prob(z * z, dim) + shapes.log_ratio(dim).at(np.array(2.2), np.abs(z))
        np.testing.assert_allclose(found, exact.log_prob(z * z, dim), atol=2e-4)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: dist.Poisson(2.0), "discrete"),
        (lambda: dist.Delta(2.0), "use Fixed"),
        (lambda: dist.LogNormal(np.zeros(3)), r"batched, with the shape \(3,\)"),
        (lambda: dist.Dirichlet(np.ones(2)), "batched"),
        (lambda: dist.Normal(10.0, 1.0), "below zero"),
        (lambda: dist.Uniform(-1.0, 1.0), "below zero"),
        (lambda: dist.LogNormal, "must be a NumPyro distribution"),
        (lambda: stats.lognorm(1.0), "must be a NumPyro distribution"),
    ],
)
def test_a_distribution_that_cannot_serve_is_refused(make, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        ScaleMixture(make())


def test_a_density_without_unit_mass_is_refused():
    class Doubled(dist.Exponential):
        def log_prob(self, value):
            return super().log_prob(value) + np.log(2)

    with pytest.raises(jaxtp.JaxtpError, match="integrates to 2,"):
        ScaleMixture(Doubled())
