import functools
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import jaxtp
from jaxtp.finite.run.driver import Run
from jaxtp.io.files import read_archive, write_archive
from jaxtp.sweeps.store import checkpoints
from tests.references import DATA, problem

pytestmark = [
    pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning"),
    pytest.mark.usefixtures("no_report"),
]
SINE = problem("sine")
sweep = functools.partial(
    jaxtp.sweep, jax.random.key(0), *SINE, num_samples=500, marginals_only=True, expansion=False
)


def numbers(study):
    return study.table.drop(columns="seconds")


def widths_of(computed):
    found = [cell.widths[0] for cell in computed]
    computed.clear()
    return found


@pytest.mark.slow
def test_more_draws_give_what_a_new_folder_would_and_a_kill_loses_nothing(
    tmp_path, monkeypatch, computed
):
    before = sweep(widths=[64, 128], out=tmp_path)
    advance, steps = Run.advance, []

    def killed(run):
        steps.append(run.tally.drawn)
        if run.problem.width_tuple[0] == 128 and run.tally.drawn > 1000:
            raise KeyboardInterrupt
        advance(run)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Run, "advance", killed)
        patch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
        sweep(widths=[64, 128], out=tmp_path, num_samples=4000)
    between = jaxtp.load(tmp_path).table
    assert between.num_samples.tolist() == [4000, 500]
    pd.testing.assert_series_equal(between.iloc[1], before.table.iloc[1])
    assert len(list(tmp_path.glob("checkpoints/*"))) == 1

    computed.clear()
    sweep(widths=[64, 128], out=tmp_path)  # The first command still finds nothing to do.
    after = sweep(widths=[64, 128], out=tmp_path, num_samples=4000)
    assert widths_of(computed) == [128] and after.settings["sampler"]["num_samples"] == 4000
    pd.testing.assert_frame_equal(
        numbers(after), numbers(sweep(widths=[64, 128], num_samples=4000))
    )


def test_a_higher_budget_is_for_the_cells_that_ran_out(tmp_path, computed):
    first = sweep(widths=[64, 4096], out=tmp_path, budget=3e-4).table
    assert first.num_samples[0] == 500 > first.num_samples[1]
    computed.clear()
    sweep(widths=[4096], out=tmp_path, budget=3e-4, num_samples=501)
    assert not computed
    table = sweep(widths=[64, 4096], out=tmp_path, budget=1).table
    assert widths_of(computed) == [4096] and table.resolved.all()


def test_a_tighter_rtol_is_for_the_cells_that_miss_it(tmp_path, computed):
    table = sweep(widths=[1, 128], out=tmp_path).table
    errors = table.marginal_se / table.marginal
    rtol = np.sqrt(errors.prod())
    computed.clear()
    table = sweep(widths=[1, 128], out=tmp_path, rtol=rtol).table
    assert widths_of(computed) == [table.width[errors.idxmax()]]
    assert (table.marginal_se / table.marginal <= rtol).all()
    sweep(widths=[1, 128], out=tmp_path, rtol=rtol, num_samples=600)
    assert not computed


@pytest.mark.slow
def test_scores_and_the_evidence_are_added_and_then_kept(tmp_path):
    held_out = SINE[3], np.sin(np.pi * SINE[3])
    plain = sweep(widths=[64], out=tmp_path).table
    scored = sweep(widths=[64], out=tmp_path, held_out=held_out, log_evidence=True).table
    assert scored.marginal[0] == plain.marginal[0] and scored.nll_resolved[0]
    more = sweep(widths=[64], out=tmp_path, held_out=held_out, num_samples=2000).table
    assert more.log_evidence_se[0] < scored.log_evidence_se[0]
    with pytest.raises(jaxtp.JaxtpError, match="8 rows were held out"):
        sweep(widths=[64], out=tmp_path)
    with pytest.raises(jaxtp.JaxtpError, match="the values of y_held_out"):
        sweep(widths=[64], out=tmp_path, held_out=(SINE[3], SINE[3]))


def test_a_top_up_that_fails_says_so_and_keeps_the_cell(tmp_path, monkeypatch):
    before = sweep(widths=[64], out=tmp_path)
    monkeypatch.setenv("JAXTP_MEMORY_GB", "0.0001")
    with pytest.warns(jaxtp.SamplerWarning, match="failed.*memory"):
        after = sweep(widths=[64], out=tmp_path, num_samples=1000)
    pd.testing.assert_frame_equal(after.table, before.table)


def test_a_top_up_that_runs_out_of_budget_keeps_the_cell(tmp_path):
    before = sweep(widths=[64], out=tmp_path, budget=3e-4)
    with pytest.warns(jaxtp.SamplerWarning, match="the earlier result is kept"):
        after = sweep(widths=[64], out=tmp_path, budget=3e-4, rtol=1e-4)
    assert after.table.resolved[0]
    pd.testing.assert_frame_equal(after.table, before.table)


def test_less_warm_up_than_the_default_is_no_top_up(tmp_path):
    path = shutil.copytree(DATA / "sweep-v1", tmp_path / "sweep")
    options = {"marginals_only": False, "num_transport_samples": 32, "num_samples": 1000}
    with pytest.raises(jaxtp.JaxtpError, match="now 50, but a top-up cannot ask for less"):
        sweep(widths=[64], out=path, num_warmup=50, **options)
    sweep(widths=[64], out=path, num_warmup=100, **options)


def test_a_folder_of_the_release_tops_up(tmp_path, computed):
    path = shutil.copytree(DATA / "sweep-v1", tmp_path / "sweep")
    stored = jaxtp.load(path).table
    again = functools.partial(sweep, out=path, marginals_only=False, num_transport_samples=32)
    again(widths=[4, 64], num_samples=1000, budget=2)
    assert not computed
    table = again(widths=[64], num_samples=2000).table
    assert table.num_samples.tolist() == [1000, 2000] and table.joint_upper_resolved[1]
    assert table.marginal[0] == stored.marginal[0] and table.marginal_se[1] < stored.marginal_se[1]
    computed.clear()
    again(widths=[4, 64], num_samples=2000)  # The folder says 2,000 now, but that cell has 1,000.
    assert widths_of(computed) == [4]


def as_the_release_stored(folder):
    """Its reasons were sentences alone."""
    (path,) = folder.glob("cells/*")
    header, arrays = read_archive(path)
    del header["causes"]
    write_archive(path, header, arrays)


@pytest.mark.slow
def test_collapsed_weights_are_not_taken_for_a_spent_budget(tmp_path, computed):
    """Their reason has the word "budget" in it, though no budget would mend them."""
    model, *data = problem("surface")
    precise = jaxtp.Model(model.net, jaxtp.InverseGamma(3.0, 2.0, 1e-5))
    options = {"widths": [16], "method": "importance", "marginals_only": True, "expansion": False}
    run = functools.partial(jaxtp.sweep, jax.random.key(0), precise, *data, out=tmp_path, **options)
    reason = run(num_samples=100).results[0].figures["reasons"][0]
    assert reason.code == "few_proposals" and "budget" in reason and not reason.remedies
    computed.clear()
    run(num_samples=100, budget=2)
    as_the_release_stored(tmp_path)
    assert run(num_samples=100, budget=3).results[0].figures["reasons"][0].code == "few_proposals"
    assert not computed


def test_a_spent_budget_that_the_release_stored_is_topped_up(tmp_path, computed):
    sweep(widths=[4096], out=tmp_path, budget=3e-4)
    as_the_release_stored(tmp_path)
    assert sweep(widths=[4096], out=tmp_path, budget=1).table.resolved[0] and len(computed) == 2
