"""Sweeps whose model follows the width, and the alignment that shows features being learnt."""

import functools
import math
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import integrate

import jaxtp
from jaxtp._core.options.sweeps import TOP
from jaxtp.cli import launch
from jaxtp.extend import Observable
from jaxtp.sweeps.plan.settings import read_settings
from tests import linear
from tests.references import DATA, problem

MODEL, X, Y, X_TEST = problem("sine")
sweep = functools.partial(
    jaxtp.sweep, jax.random.key(0), marginals_only=True, expansion=False, progress=False
)


def readout(variance):
    return jaxtp.Model(jaxtp.MLP(2, "erf", 5.0, 5.0, readout_weight_var=variance), MODEL.prior)


def mean_field(width):
    return readout(1 / np.ravel(width)[-1])


def alignment(kernel, y):
    centring = np.eye(len(y)) - 1 / len(y)
    first, second = (centring @ each @ centring for each in (kernel, y @ y.T))
    return np.sum(first * second) / np.linalg.norm(first) / np.linalg.norm(second)


def command(out, widths, **model):
    tables = read_settings(None)
    tables[TOP] |= {"widths": widths, "out": out and str(out)}
    tables["model"] |= model
    launch.launch(tables, shard=None, dry_run=False)


def test_each_cell_has_the_model_of_its_width(unsampled, no_report, tmp_path, capsys):
    widths = [4, [8, 16]]
    sweep({"own": mean_field}, X, Y, X_TEST, widths=widths)
    command(tmp_path, widths, readout_scaling="mean_field", readout_weight_var=2.0)
    variances = [float(task.problem.model.net.readout_weight_var) for task in unsampled]
    assert variances == [1 / 4, 1 / 16, 2 / 4, 2 / 16]
    assert "divided by the last width" in capsys.readouterr().out
    assert not jaxtp.load(tmp_path).predicted
    with pytest.raises(jaxtp.JaxtpError, match="no one limit"):
        jaxtp.load(tmp_path).width_for(0.1)


def test_a_folder_resumes_with_the_same_scaling_alone(unsampled, no_report, tmp_path):
    run = functools.partial(sweep, x=X, y=Y, x_test=X_TEST, out=tmp_path)
    run(mean_field, widths=[4, 8])
    assert run(mean_field, widths=[16, 8]).table.width.tolist() == [4, 8, 16]
    assert len(unsampled) == 3
    for other, reason in [
        (lambda width: readout(2 / width), "readout_weight_var at width"),
        (mean_field(4), "was function and is now standard"),
    ]:
        with pytest.raises(jaxtp.JaxtpError, match=reason):
            run(other, widths=[32])
    assert len(run({32: mean_field(32)}.__getitem__, widths=[32]).table) == 4


def test_a_cell_of_another_function_is_left_out(unsampled, no_report, tmp_path, capsys):
    sweep(mean_field, X, Y, X_TEST, widths=[4], out=tmp_path / "own")
    sweep(lambda width: readout(2 / width), X, Y, X_TEST, widths=[4], out=tmp_path / "other")
    shutil.copytree(tmp_path / "other" / "cells", tmp_path / "own" / "cells", dirs_exist_ok=True)
    assert jaxtp.load(tmp_path / "own").table.empty
    assert "from another sweep" in capsys.readouterr().err


def test_the_default_folder_depends_on_the_scaling_and_not_the_widths(
    unsampled, no_report, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("jaxtp.sweeps.runner.predict", lambda *_: [])
    for widths, scaling in [([4], "mean_field"), ([8], "mean_field"), ([4], "standard")]:
        command(None, widths, readout_scaling=scaling)
    assert sorted(len(jaxtp.load(each).table) for each in tmp_path.iterdir()) == [1, 2]


def test_a_scaling_that_cannot_be_had_is_refused(tmp_path):
    with pytest.raises(jaxtp.JaxtpError, match="At width 4, the function gave no model"):
        sweep(lambda width: MODEL.net, X, Y, X_TEST, widths=[4])
    with pytest.raises(jaxtp.JaxtpError, match="mean_field"):
        command(tmp_path, [4], readout_scaling="meanfield")
    with pytest.raises(jaxtp.JaxtpError, match="not a prior"):
        command(tmp_path, [4], readout_scaling="mean_field", readout_weight_var="gamma(2, 2)")


def test_a_stored_folder_opens_and_resumes(unsampled, no_report, tmp_path):
    shutil.copytree(DATA / "sweep-v1-scaled", tmp_path, dirs_exist_ok=True)
    stored = pd.read_csv(tmp_path / "results" / "results.csv", dtype={"layer_widths": str})
    tables = read_settings(tmp_path / "scaled.toml")
    launch.launch(tables, shard=None, dry_run=False)
    table = jaxtp.load(tmp_path / "results").table
    assert not unsampled
    pd.testing.assert_frame_equal(table[stored.columns], stored, check_dtype=False)


class Own(Observable):
    """The alignment as a user would write it."""

    name = "own"

    def observe(self, key, draw):
        rows = draw.points.train
        *_, last = (each for each in draw.layers if each is not None)
        centring = jnp.eye(rows) - 1 / rows
        kernel, y = centring @ last.after.matrix[-1, :rows, :rows] @ centring, centring @ Y
        return y @ kernel @ y / jnp.linalg.norm(kernel) / (y @ y)


@pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
@pytest.mark.parametrize(
    "options", [{"method": "importance"}, pytest.param({"method": "hmc"}, marks=pytest.mark.slow)]
)
def test_the_alignment_is_that_of_the_last_hidden_kernel(options):
    study = sweep(
        mean_field, X, Y, X_TEST, widths=[3], observables=[Own()], num_samples=200, **options
    )
    (row,) = study.table.itertuples()
    assert (row.alignment, row.alignment_se) == pytest.approx((row.own, row.own_se), rel=1e-5)
    expected = alignment(np.asarray(jaxtp.kernel(MODEL.net, X)), Y[:, None])
    assert row.limit_alignment == pytest.approx(expected)


@pytest.mark.slow
def test_the_limits_alignment_with_classes_and_with_priors():
    labels = np.arange(len(X)) // 3
    model = jaxtp.Model(MODEL.net, jaxtp.Fixed(2.0), jaxtp.likelihoods.Categorical(3))
    expected = alignment(np.asarray(jaxtp.kernel(MODEL.net, X)), np.eye(3)[labels])
    assert sweep(model, X, labels, X_TEST, widths=[8]).table.limit_alignment[0] == pytest.approx(
        expected
    )
    model = jaxtp.Model(jaxtp.MLP(1, "erf", "log_normal(0, 1.5)", 1.0), MODEL.prior)
    (row,) = sweep(model, X, Y, X_TEST, widths=[64]).table.itertuples()
    logs = np.linspace(-6, 7, 40)
    given = [model.given({"weight_var": math.exp(each)}) for each in logs]
    weights = np.exp([jaxtp.condition(each, X, Y).log_evidence for each in given] - logs**2 / 4.5)
    each = [alignment(np.asarray(jaxtp.kernel(own.net, X)), Y[:, None]) for own in given]
    error = math.sqrt(row.alignment_shift_se**2 - row.alignment_se**2)
    assert abs(row.limit_alignment - np.average(each, weights=weights)) < 4 * error < 0.02


@pytest.mark.slow
def test_a_linear_network_under_mean_field_is_the_mixture_over_q():
    prior, (x, y, x_test) = jaxtp.Fixed(1.0, 0.02), linear.wide_table(6, 12, 0.1)

    def scaled(width):
        net = jaxtp.MLP(2, "identity", 1.0, 0.0, readout_weight_var=1 / width, readout_bias_var=0)
        return jaxtp.Model(net, prior)

    for row in sweep(scaled, x, y, x_test, widths=[16, 128]).table.itertuples():

        def exact(gain, width=row.width):
            finite, limit = (
                linear.exact_posterior(prior, widths, gain * x, y, gain * x_test).cdf
                for widths in ([width, width], None)
            )
            return integrate.trapezoid(np.abs(finite - limit), linear.GRID, axis=0).mean()

        assert row.resolved
        assert abs(row.marginal - exact(row.width**-0.5)) < 4 * row.marginal_se
        assert abs(row.marginal - exact((1.5 * row.width) ** -0.5)) > 4 * row.marginal_se


@pytest.mark.slow
def test_erf_learns_features_at_every_width_under_mean_field_alone():
    def scaled(readout):
        net = jaxtp.MLP(1, "erf", 2.0, 1.0, readout_weight_var=readout, readout_bias_var=0)
        return jaxtp.Model(net, jaxtp.Fixed(1.0, 0.001))

    models = {"standard": scaled(1.0), "mean_field": lambda width: scaled(1 / width)}
    study = sweep(models, X, Y, X_TEST, widths=[16, 512], num_samples=2000, method="hmc")
    (narrow, wide), learning = (study.pooled(name).alignment_shift for name in models)
    assert study.table.alignment_resolved.all() and study.table.alignment_se.max() < 0.002
    assert 0 < wide < narrow / 3 and learning.min() > 0.05
