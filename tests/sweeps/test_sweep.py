import errno
import functools
import json
import os
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import pandas as pd
import pytest

import jaxtp
from jaxtp.finite.run.driver import Run
from jaxtp.sweeps.executors.workers import Workers
from jaxtp.sweeps.store import checkpoints
from tests.references import problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
MODEL, X, Y, X_TEST = SINE = problem("sine")
sweep = functools.partial(
    jaxtp.sweep, jax.random.key(0), num_samples=1000, num_transport_samples=32, expansion=False
)


def numbers(study):
    return study.table.drop(columns="seconds")


@pytest.mark.slow
def test_rates_pool_seeds_and_answer_how_wide(tmp_path):
    # At width 64 the distances are a tenth below their line, which the joint bounds can tell.
    study = sweep(*SINE, widths=[128, 512, 2048], seeds=[0, 1], out=tmp_path)
    rates = study.rates["default"]
    assert rates["marginal"].slope == pytest.approx(-1, abs=0.1)
    assert rates["coupling"].slope == pytest.approx(-0.5, abs=0.03)
    assert "floor" in rates["sinkhorn"].reason
    for name in ("joint_lower", "joint_upper", "sinkhorn_signed"):
        assert rates[name].slope == pytest.approx(-1, abs=0.15)
    needed, enough = (study.width_for(0.01, distance=f"joint_{end}") for end in ("lower", "upper"))
    assert 64 < needed.width < enough.width < 1.5 * needed.width
    answer = study.width_for(0.001)
    assert (
        answer.low < 510 < answer.high
        and not answer.extrapolated
        and study.width_for(1e-5).extrapolated
    )
    assert study.table.marginal.nunique() == 6
    for _, _, picture in study.results:  # A wide network's curves fill the limit's 90% band.
        inside = (picture.lower < picture.f) & (picture.f < picture.upper)
        assert picture.f.shape == (40, 80) and 0.8 < inside.mean() < 0.98

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["format_version"] == 1
    assert summary["rates"]["default"]["marginal"]["widths"] == [128, 512, 2048]
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "results.csv"), study.table)
    for name in ("convergence.png", "convergence.pdf", "posteriors.png", "posteriors.pdf"):
        assert (tmp_path / name).stat().st_size > 10_000


def test_a_cell_depends_on_its_identity_alone():
    alone = sweep(*SINE, widths=[64], seeds=[3])
    models = {"other": problem("sine_unit_noise")[0], "default": MODEL}
    with ThreadPoolExecutor(2) as executor, jax.enable_x64(False):
        among = sweep(models, X, Y, X_TEST, widths=[128, [64, 64]], seeds=[3, 0], executor=executor)
    pd.testing.assert_frame_equal(
        numbers(among).iloc[[5]].reset_index(drop=True), numbers(alone), check_exact=True
    )
    with pytest.raises(jaxtp.JaxtpError, match="several settings"):
        among.width_for(0.01)


def test_shards_additions_and_damage_compute_only_what_is_missing(tmp_path, computed, no_report):
    sweep(*SINE, widths=[64, 128], out=tmp_path, shard=(1, 2))
    whole = sweep(*SINE, widths=[64, 128], out=tmp_path)
    assert [cell.widths[0] for cell in computed] == [128, 64]
    path = next(tmp_path.glob("cells/*w128*"))
    path.write_bytes(path.read_bytes().replace(b"i\0\0\0m\0\0\0p", b"e\0\0\0x\0\0\0p"))
    assert len(jaxtp.load(tmp_path).table) == 1
    pd.testing.assert_frame_equal(
        numbers(sweep(*SINE, widths=[64, 128], out=tmp_path)), numbers(whole)
    )
    assert len(computed) == 3

    other = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(3.0, 2.5, 0.1))
    for arguments, options, message in [
        ((other, X, Y, X_TEST), {}, "b in 'default' was 2.0 and is now 2.5"),
        ((MODEL, X, Y + 1e-6, X_TEST), {}, "the values of y"),
        (SINE, {"num_samples": 99}, "num_samples was 1000 and is now 99"),
    ]:
        with pytest.raises(jaxtp.JaxtpError, match=message):
            sweep(*arguments, widths=[64], out=tmp_path, **options)


def test_other_peoples_files_and_nameless_functions_are_refused(tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    with pytest.raises(jaxtp.JaxtpError, match="holds other files"):
        sweep(*SINE, widths=[4], out=tmp_path)
    with pytest.raises(jaxtp.JaxtpError, match="named activations"):
        sweep(
            jaxtp.Model(jaxtp.MLP(1, jnp.cos), MODEL.prior),
            X,
            Y,
            X_TEST,
            widths=[4],
            out=tmp_path / "new",
        )
    assert [path.name for path in tmp_path.iterdir()] == ["results.csv"]


def test_a_failed_cell_is_recorded_and_retried(tmp_path, monkeypatch, no_report):
    monkeypatch.setenv("JAXTP_MEMORY_GB", "0.0001")
    with pytest.warns(jaxtp.SamplerWarning, match="failed.*memory"):
        assert len(sweep(*SINE, widths=[64, 128], out=tmp_path).failures) == 2
    assert len(jaxtp.load(tmp_path).failures) == 2
    monkeypatch.delenv("JAXTP_MEMORY_GB")
    study = sweep(*SINE, widths=[64, 128], out=tmp_path)
    assert len(study.table) == 2 and not study.failures


@pytest.mark.parametrize(
    "options",
    [
        {"widths": [2], "rtol": 0.01},
        pytest.param({"widths": [64], "rtol": 0.025}, marks=pytest.mark.slow),
        pytest.param(
            {"widths": [8], "method": "hmc", "num_samples": 500, "num_warmup": 70},
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"widths": [4], "method": "gibbs", "num_samples": 500, "num_chains": 32},
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_full_disk_at_any_checkpoint_resumes_to_the_same_numbers(tmp_path, monkeypatch, options):
    unbroken = sweep(*SINE, **options)
    monkeypatch.setattr(checkpoints, "CHECKPOINT_SECONDS", 0)
    writes, breaks, fsync = 0, 0, os.fsync

    def fill_up(descriptor):
        nonlocal writes
        writes += 1
        if writes > 7:
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", fill_up)
    for _ in range(30):  # Only progress that is kept can finish within this many attempts.
        writes = 0
        try:
            study = sweep(*SINE, **options, out=tmp_path)
            break
        except OSError:
            breaks += 1
    assert 2 <= breaks < 30
    pd.testing.assert_frame_equal(numbers(study), numbers(unbroken), check_exact=True)
    assert not [*tmp_path.glob("checkpoints/*"), *tmp_path.rglob("*.tmp")]


def test_a_draw_that_is_not_finite_fails_its_cell_alone(monkeypatch):
    draw = Run.draw

    def spoil(run, *arguments):
        y = run.sampler.problem.y
        first = y[0].copy()
        if run.sampler.problem.width_tuple[0] == 64:
            y[0] = float("nan")
        try:
            draw(run, *arguments)
        finally:
            y[0] = first  # The widths share it.

    monkeypatch.setattr(Run, "draw", spoil)
    study = sweep(*SINE, widths=[64, 128])
    assert study.table.width.tolist() == [128] and "not finite" in next(
        iter(study.failures.values())
    )


def test_a_dead_worker_is_replaced():
    with Workers(1) as workers:
        dying, following = workers.submit(os._exit, 1), workers.submit(abs, -3)
        assert "worker died" in str(dying.exception()) and following.result() == 3
