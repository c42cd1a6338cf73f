"""The 1/n term in tiles, against whole matrices and against the references."""

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._core.options.expansion import ExpansionOptions
from jaxtp._core.progress import silent
from jaxtp.expansion import cost
from jaxtp.expansion.expand import problem_of
from jaxtp.expansion.preparation import prepare
from jaxtp.expansion.sources import Means
from jaxtp.expansion.steps import Fluctuation
from jaxtp.expansion.tiles import grid
from jaxtp.expansion.tiles.preparation import tiled_sources
from tests.expansion.test_references import misses
from tests.references import problem
from tests.sampled import agreement


@pytest.fixture(autouse=True)
def small_tiles(monkeypatch):
    monkeypatch.setattr(cost, "LONGEST_SIDE", 6)
    monkeypatch.setattr(grid, "LONGEST_SIDE", 6)
    monkeypatch.setattr(grid, "_SIDE_STEP", 3)


@pytest.mark.parametrize(("activation", "bias_var"), [("erf", 0.3), ("relu", 0.0)])
def test_the_same_neurons_have_the_same_effect_as_in_whole_matrices(activation, bias_var):
    random = np.random.default_rng(0)
    x = random.normal(size=(14, 3))
    x[1:5] = np.outer([1, -1, 3, 0], x[0])  # Repeated, opposite, parallel and zero.
    net = jaxtp.MLP(4, activation, [2.0, 1.5, 2.5, 1.8], bias_var, readout_weight_var=1.3)
    model = jaxtp.Model(net, jaxtp.InverseGamma(3.0, 2.0, 0.1))
    checked = problem_of(model, x[:11], x[:11, 0], x[11:], x.dtype, ExpansionOptions())
    given = checked, checked.observations(), np.eye(3), silent
    whole, (sources, _, steepness) = prepare(*given), tiled_sources(*given)
    assert steepness == pytest.approx(whole.steepness)

    columns = random.normal(size=(14, 5))
    factors, tilts = random.normal(size=(2, 3)), random.normal(size=6)
    for layer, (source, other) in enumerate(zip(sources, whole.sources, strict=True)):
        law, tiles = other.neurons, source.grid
        values = np.asarray(law.activation(law.leading @ random.normal(size=(14, 6))))
        deltas = np.einsum("in,jn->nij", values, values) - np.asarray(other.moments)
        ell = np.sum(deltas * other.gradient, axis=(1, 2))
        own_ell = jax.jit(type(source)._uncentred)(source, tiles.banded(values)) - source.centre
        np.testing.assert_allclose(own_ell, ell, rtol=1e-5, atol=1e-6)

        probes = np.einsum("pn,pnij->pij", factors, deltas.reshape(2, 3, 14, 14))
        fluctuation = Fluctuation.of(probes, np.tensordot(tilts, deltas, 1))
        *_, mean = whole.carrier.mean_changes(layer, Means([], fluctuation, None))
        expected = np.array([*map(other.to_kernel.of, probes), mean]) @ columns
        found = jax.jit(type(source)._changed)(
            source, tiles.banded(values), factors, tilts, tiles.banded(columns)
        )
        products = jax.vmap(tiles.unbanded)(found.products)
        np.testing.assert_allclose(products, expected, rtol=1e-5, atol=1e-5)
        by_mean = float(np.sum(whole.carrier.gradient * mean))
        assert float(found.by_curvature + tilts @ ell) == pytest.approx(by_mean, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        ("sine", "float64"),
        pytest.param("sine", "float32", marks=pytest.mark.slow),
        pytest.param("mixed_two_outputs", "float64", marks=pytest.mark.slow),
    ],
)
def test_it_matches_the_references(key, name, dtype):
    tiled = jaxtp.expand(key, *problem(name), rtol=0.02, keep_kernels=False, dtype=dtype)
    assert tiled.resolved and max(misses(tiled, name)) < 4
    whole = jaxtp.expand(key, *problem(name), rtol=0.02)
    assert tiled.marginal != whole.marginal
    for figure in ("log_evidence_shift", "joint_upper"):
        assert agreement(getattr(tiled, figure), getattr(whole, figure)).miss < 4


def test_many_rows_keep_no_kernels_unless_asked(key, monkeypatch):
    monkeypatch.setattr("jaxtp.expansion.expand.KERNEL_ROWS", 7)
    assert jaxtp.expand(key, *problem("sine")).kernel_shift is None
    assert jaxtp.expand(key, *problem("sine"), keep_kernels=True).kernel_shift.shape == (2, 8, 8)


def test_the_blanks_that_fill_the_last_tile_are_not_points():
    """An input of zero would be nearer to these points than they are to each other."""
    x = np.sqrt(14) * np.eye(14)
    model = jaxtp.Model(jaxtp.MLP(2, "erf", 20.0, 20.0), jaxtp.Fixed(1.0, 0.1))
    checked = problem_of(model, x[:11], x[:11, 0], x[11:], x.dtype, ExpansionOptions())
    given = checked, checked.observations(), np.eye(3), silent
    _, _, steepness = tiled_sources(*given)
    assert steepness == pytest.approx(prepare(*given).steepness)
