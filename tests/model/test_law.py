import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxtp.model.laws.cdf_table import CdfTable
from jaxtp.model.laws.law import Components, Law
from jaxtp.model.laws.standard import StandardNormal
from jaxtp.model.laws.student import StandardT

WEIGHTS = np.array([0.2, 0.5, 0.3])
LOC = np.array([[-1.0, 0.0], [0.5, 4.0], [2.0, 1.0]])
SCALE = np.array([[0.3, 1.0], [2.0, 0.1], [1.0, 1.0]])
VALUES = np.array([[-3.0], [0.2], [4.1]])
STANDARD = {5.0: StandardT(np.array(5.0)), np.inf: StandardNormal()}


@pytest.mark.parametrize("df", STANDARD)
def test_a_mixture_in_blocks_against_scipy(df):
    blocks = [Components(WEIGHTS[rows], LOC[rows], SCALE[rows]) for rows in ([0], [1, 2])]
    law = Law(STANDARD[df], blocks, count=3)
    parts = stats.t(df, LOC, SCALE)
    np.testing.assert_allclose(law.mean, WEIGHTS @ LOC)
    np.testing.assert_allclose(law.variance, WEIGHTS @ (parts.var() + LOC**2) - law.mean**2)
    np.testing.assert_allclose(law.cdf(VALUES), WEIGHTS @ parts.cdf(VALUES[:, None]))
    np.testing.assert_allclose(law.log_prob(VALUES), np.log(WEIGHTS @ parts.pdf(VALUES[:, None])))
    levels = np.array([[0.0], [0.01], [0.6], [1.0]])
    np.testing.assert_allclose(law.cdf(law.quantile(levels)), levels * np.ones(2), atol=1e-9)


@pytest.mark.parametrize("df", STANDARD)
@pytest.mark.parametrize("xp", [np, jnp], ids=["numpy", "jax"])
def test_one_component_in_either_library_and_a_point(df, xp):
    law = Law.single(STANDARD[df], xp.array([1.0, 0.2]), xp.array([2.0, 0.0]))
    values, exact = xp.asarray(VALUES), stats.t(df, 1, 2)
    assert isinstance(law.cdf(values), xp.ndarray)
    np.testing.assert_allclose(law.cdf(values), np.c_[exact.cdf(VALUES), [0, 1, 1]])
    np.testing.assert_allclose(
        law.log_prob(values), np.c_[exact.logpdf(VALUES), [-np.inf, np.inf, -np.inf]]
    )
    np.testing.assert_allclose(law.quantile(xp.array(0.9)), [exact.ppf(0.9), 0.2])
    np.testing.assert_allclose(law.std, [exact.std(), 0])


@pytest.mark.parametrize("df", STANDARD)
def test_the_table_is_the_laws_distribution_function(df):
    z = np.append(np.linspace(-8, 8, 1001), [-1e9, 1e300])
    table = CdfTable(STANDARD[df])
    np.testing.assert_allclose(table.cdf(z), stats.t.cdf(z, df), atol=2e-9)
    np.testing.assert_allclose(table.density(z[:-2]), stats.t.pdf(z[:-2], df), atol=1e-4)
