"""The choice of `auto`, and what is said of a run before and while it goes."""

import contextlib
import warnings

import numpy as np
import pytest

import jaxtp
from jaxtp._core import progress
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp.finite import posterior
from jaxtp.finite.cost.choice import forecast_of
from jaxtp.finite.cost.job import Job, Survey
from jaxtp.finite.cost.shortfall import shortfall_of, within_budget
from jaxtp.finite.problem import build_problem
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.samplers.importance import Importance, Resampled, Weighted
from tests.references import problem

SINE = problem("sine")


def job(name, width, for_distance=False, **options):
    options = SamplerOptions(**options)
    checked = build_problem(*problem(name), width, np.dtype(float), options)
    return Job.of(checked, options, for_distance)


def best(job, survey):
    return forecast_of(job, Importance, survey)


def test_auto_weighs_the_work_and_the_error():
    uneven = Survey(efficiency=0.02, variance=4.0)
    assert best(job("surface", 512), uneven).method is Hmc
    uneven = Survey(efficiency=0.005, variance=5.0)
    assert best(job("sine", 16), uneven).method is Resampled  # Compiling would take longer.
    assert best(job("sine", 16, num_samples=10**6), uneven).method is Hmc
    assert best(job("sine", 4, num_samples=10**5), uneven).method is Resampled  # It may have modes.
    wide = job("surface", 4096, for_distance=True)
    assert best(wide, Survey(0.98, 0.02)).method is Weighted
    controlled = best(wide, Survey(0.3, 1.2))
    assert controlled.held and controlled.variance < 0.1


@pytest.mark.slow
def test_a_budget_that_will_not_suffice_is_announced_before_any_draw(key, monkeypatch):
    monkeypatch.setattr(posterior, "start_run", None)
    with (
        warnings.catch_warnings(action="error", category=jaxtp.SamplerWarning),
        pytest.raises(jaxtp.SamplerWarning, match=r"probably not suffice.*jaxtp expand"),
    ):
        jaxtp.sample_posterior(key, *SINE, width=10**7)


def test_a_named_search_is_cut_by_the_budget_and_gets_advice_that_works():
    named = job("surface", 512, method="importance", budget=0.01)
    costly, hopeless = (Importance.forecast(named, Survey(share, 9.0)) for share in (0.01, 0.0))
    assert "Raise budget" in shortfall_of(costly, named.options)
    assert "budget" not in shortfall_of(hopeless, named.options).split(":")[1]
    assert within_budget(hopeless, named.options).work == pytest.approx(
        within_budget(costly, named.options).work
    )
    assert within_budget(costly, named.options).work < costly.work / 10


@pytest.mark.slow
def test_a_warm_up_that_the_budget_cut_short_is_the_first_cause(key):
    with pytest.warns(jaxtp.SamplerWarning):
        draws = jaxtp.sample_posterior(
            key, *problem("surface"), width=16, budget=1e-5, num_chains=16, num_samples=64
        )
    assert len(draws.f) == 64
    assert draws.diagnostics.problems[0].startswith("The budget of work was spent")


def test_the_time_remaining_follows_the_latest_pace(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    with progress.show_progress("Sampling") as report:
        report(0.0, "pilot run")
        for step in range(1, 11):  # After two minutes of compiling, 1% takes 4 s.
            clock[0] = 120.0 + 4 * step
            report(step / 100, "hmc")
    assert capsys.readouterr().err.splitlines()[-1] == "Sampling: 9% hmc, about 6 min left"


def test_progress_moves_while_proposals_are_weighed(key, monkeypatch):
    seen = []
    bar = contextlib.nullcontext(lambda *report: seen.append(report))
    monkeypatch.setattr(posterior, "show_progress", lambda *_: bar)
    jaxtp.sample_posterior(key, *SINE, width=8)
    assert list(dict.fromkeys(note for _, note in seen)) == [
        "pilot run",
        "importance, weighing",
        "importance",
    ]
    assert len({done for done, note in seen if "weighing" in note}) > 1
