"""What jaxtp asks of Slurm, and how it follows the jobs."""

import dataclasses
import errno
import io
import os
import signal
import sys
import time

import jax
import pytest

import jaxtp
from jaxtp._core.options.sampling import DistanceOptions
from jaxtp._core.options.sweeps import SlurmOptions
from jaxtp._core.progress import say
from jaxtp.cli.launch import launch
from jaxtp.sweeps.executors import slurm_jobs
from jaxtp.sweeps.executors.slurm import SlurmArray
from jaxtp.sweeps.executors.slurm_queue import largest_array, minutes_of, queued_jobs
from jaxtp.sweeps.plan.plan import make_plan
from jaxtp.sweeps.plan.rows import Split
from jaxtp.sweeps.plan.settings import overridden, read_settings
from jaxtp.sweeps.runner import run_plan, run_task
from jaxtp.sweeps.store.folder import Folder
from tests.cli.stand_in_slurm import StandIn
from tests.commands import start
from tests.references import problem

MODEL, *SINE = problem("sine")


def plan_of(seeds, num_samples=100):
    sampler = DistanceOptions(num_samples=num_samples)
    return make_plan(jax.random.key(0), MODEL, Split(*SINE, None), [8], seeds, sampler)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    return StandIn(tmp_path / "cluster", monkeypatch)


@pytest.fixture
def submit(slurm, tmp_path):
    def jobs_of(seeds, num_samples=100, **options):
        plan = plan_of(seeds, num_samples)
        folder = Folder(tmp_path / "sweep")
        folder.claim(plan.settings)
        array = SlurmArray(folder, SlurmOptions(**options))
        with array.batch():
            return [array.submit(run_task, task, folder) for task in plan.tasks]

    return jobs_of


@pytest.fixture
def clock(monkeypatch):
    """A list whose one entry is the time that the polling goes by."""
    now = [1000.0]
    stopped = dataclasses.make_dataclass("Clock", ["monotonic"])(lambda: now[0])
    monkeypatch.setattr("jaxtp.sweeps.executors.slurm_queue.time", stopped)
    monkeypatch.setattr(slurm_jobs, "time", stopped)
    return now


def seconds_until_done(job, clock, most=3600):
    for second in range(most):
        if job.done():
            return second
        clock[0] += 1
    return None


@pytest.mark.parametrize(
    ("limit", "minutes"),
    [
        *[(5, 5), ("90", 90), ("10:30", 11), ("02:30:00", 150), ("100:0:0", 6000)],
        *[("2-12", 3600), ("1-0:30", 1470), ("1-00:00:01", 1441), ("UNLIMITED", 0), (0, 0)],
    ],
)
def test_every_form_of_time_limit(limit, minutes):
    assert minutes_of(limit) == minutes


@pytest.mark.parametrize("limit", ["2h", "1:2:3:4", "", "1-", -5])
def test_other_time_limits_are_refused(limit):
    with pytest.raises(jaxtp.JaxtpError, match=r"slurm\.time"):
        minutes_of(limit)


def test_a_job_asks_for_requeueing_and_passes_its_cpus_on(slurm, submit):
    submit([0, 1], cpus=6, gpus=1, time="1-2")
    (script,) = slurm.scripts
    for flag in ("requeue", "cpus-per-task=6", "gres=gpu:1", "time=1560"):
        assert f"#SBATCH --{flag}\n" in script
    assert "--cpus-per-task=6" in script.partition("\nsrun ")[2]


def submitted_with(slurm):
    return {
        line.partition("=")[0] for line in (slurm.home / "submitted_with").read_text().split("\n")
    }


def test_the_settings_file_outranks_the_environment(slurm, submit, monkeypatch):
    decided = {"SBATCH_PARTITION", "SBATCH_ACCOUNT", "SBATCH_MEM_PER_CPU", "SBATCH_GPUS_PER_NODE"}
    never = {"SBATCH_TIMELIMIT", "SBATCH_JOB_NAME", "SBATCH_NO_REQUEUE", "SBATCH_WAIT"}
    of_an_enclosing_job = {"SLURM_NTASKS", "SLURM_MEM_PER_CPU", "SLURM_ARRAY_JOB_ID"}
    kept = {"SBATCH_QOS", "SBATCH_CONSTRAINT", "SLURM_CONF"}
    given = decided | never | of_an_enclosing_job | kept
    for name in given:
        monkeypatch.setenv(name, "1")
    submit([0], partition="gpu", account="lab", memory="8G", gpus=1)
    assert submitted_with(slurm) & given == kept
    submit([1])
    assert submitted_with(slurm) & given == kept | decided
    assert given <= os.environ.keys()


def test_filters_in_the_environment_hide_no_job(slurm, submit, monkeypatch, clock):
    monkeypatch.setenv("SQUEUE_PARTITION", "another")
    monkeypatch.setenv("SCANCEL_STATE", "RUNNING")
    submit([0])
    (job,) = submit([0])
    assert slurm.queue == ["100"] and seconds_until_done(job, clock, most=300) is None
    job.cancel()
    assert not slurm.queue


def test_jobs_are_looked_for_on_the_cluster_that_they_went_to(slurm, monkeypatch):
    monkeypatch.setenv("SBATCH_CLUSTERS", "other")
    (slurm.home / "squeue").write_text('#!/bin/sh\n[ "$SLURM_CLUSTERS" != other ] || echo 7\n')
    assert queued_jobs() == {"7"}


def wait_for_a_signal(task, folder):
    print(f"waiting as {os.getpid()}", file=sys.stderr, flush=True)
    time.sleep(10)


@pytest.mark.parametrize(
    ("account", "requeued"),
    [
        ("JobState=RUNNING PreemptTime=2026-01-02T03:04:05", ["100"]),  # With a time of grace
        ("JobState=COMPLETING PreemptTime=2026-01-02T03:04:05", ["100"]),  # Without
        ("JobState=COMPLETING PreemptTime=None", []),  # Cancelled
    ],
)
def test_sigterm_requeues_a_job_unless_it_is_cancelled(slurm, tmp_path, account, requeued):
    plan, folder = plan_of([0]), Folder(tmp_path / "sweep")
    folder.claim(plan.settings)
    array = SlurmArray(folder, SlurmOptions())
    with array.batch():
        job = array.submit(wait_for_a_signal, plan.tasks[0], folder)
    (slurm.home / "job").write_text(account)
    (slurm.home / "requeued").touch()
    process = slurm.start("100")
    waiting = next(line for line in process.stderr if line.startswith("waiting as"))
    os.kill(int(waiting.split()[-1]), signal.SIGTERM)
    process.communicate()
    assert (slurm.home / "requeued").read_text().split() == requeued
    assert not job.job.paths.result_pickle.exists()


def test_arrays_keep_to_the_clusters_limit_and_run_in_turn(slurm, submit):
    assert largest_array() == 1001
    (slurm.home / "config").write_text("MaxArraySize            = 3\nMaxJobCount = 2\n")
    jobs = submit(range(7), max_parallel=2)
    assert [job.job.job_id for job in jobs] == slurm.queue and len(jobs) == 7
    first, second, third = slurm.scripts
    assert "--array=0-2%2" in first and "dependency" not in first
    assert "--dependency=afterany:100" in second and "--dependency=afterany:101" in third


def test_only_the_same_call_that_is_still_queued_is_adopted(slurm, submit):
    submit([0, 1, 2])
    slurm.remove("100_1")
    assert [job.job.job_id for job in submit([0, 1, 2, 3])] == ["100_0", "101_0", "100_2", "101_1"]
    assert [job.job.job_id for job in submit([0], num_samples=200)] == ["102"]


def test_nothing_is_submitted_while_the_queue_cannot_be_seen(slurm, submit):
    submit([0])
    (slurm.home / "down").touch()
    with pytest.raises(jaxtp.JaxtpError, match="squeue does not answer"):
        submit([0])
    assert len(slurm.scripts) == 1


def test_a_refusal_is_passed_on(slurm, submit):
    (slurm.home / "refusal").write_text("sbatch: error: invalid partition specified: gpu")
    with pytest.raises(jaxtp.JaxtpError, match=r"Slurm refused .* invalid partition"):
        submit([0, 1])


def test_an_answer_without_a_job_number_is_an_error(slurm, submit):
    (slurm.home / "sbatch").write_text("#!/bin/sh\necho 4711\n")
    with pytest.raises(jaxtp.JaxtpError, match="cannot be followed"):
        submit([0, 1])


def test_a_refusal_leaves_the_adopted_jobs_in_the_queue(slurm, submit, tmp_path):
    submit([0, 1])
    (slurm.home / "refusal").write_text("sbatch: error: QOSMaxSubmitJobPerUserLimit")
    folder = Folder(tmp_path / "sweep")
    array = SlurmArray(folder, SlurmOptions())
    with pytest.raises(jaxtp.JaxtpError, match=r"stay in the queue \(2 in all\)"):
        run_plan(plan_of([0, 1, 2]), array, folder, progress=False, expansion=False)
    assert slurm.queue == ["100_0", "100_1"]


def test_a_closed_connection_does_not_stop_the_work(monkeypatch):
    read, write = os.pipe()
    os.close(read)
    with io.TextIOWrapper(io.FileIO(write, "w"), write_through=True) as closed:
        with pytest.raises(BrokenPipeError):
            print("Lost", file=closed)
        monkeypatch.setattr("sys.stderr", closed)
        say("Nobody hears this.")


@pytest.mark.parametrize("setting", [{"time": "2h"}, {"max_parallel": 0}, {"cpus": -1}])
def test_a_dry_run_checks_the_table_of_slurm(setting):
    tables = overridden(read_settings(None), {"run": {"executor": "slurm"}, "slurm": setting})
    with pytest.raises(jaxtp.JaxtpError, match=f"{next(iter(setting))} must be"):
        launch(tables, None, dry_run=True)


def test_polling_backs_off(slurm, submit, clock):
    (job,) = submit([0])
    assert seconds_until_done(job, clock) is None
    assert 30 <= len((slurm.home / "asked").read_text()) <= 45  # In an hour.


def test_a_later_batch_neither_waits_for_the_first_nor_is_taken_for_lost(slurm, tmp_path, clock):
    plan, folder = plan_of([0, 1]), Folder(tmp_path / "sweep")
    folder.claim(plan.settings)
    array = SlurmArray(folder, SlurmOptions(file_delay=1))
    for task in plan.tasks:
        with array.batch():
            job = array.submit(run_task, task, folder)
        assert seconds_until_done(job, clock, most=600) is None
    assert "dependency" not in slurm.scripts[1]


def test_a_result_may_come_a_minute_after_its_job_has_gone(slurm, submit, clock):
    late, lost = submit([0, 1])
    slurm.remove("100_0")
    slurm.remove("100_1")
    assert seconds_until_done(late, clock, most=70) is None
    late.job.paths.result_pickle.touch()
    assert seconds_until_done(late, clock) <= 15
    assert 90 <= seconds_until_done(lost, clock) <= 200
    lost.job.paths.stderr.write_text("slurmstepd: error: Detected 1 oom_kill event in step 7.0.\n")
    with pytest.raises(jaxtp.JaxtpError, match=r"without a result: Detected 1 oom_kill.*_log.err"):
        lost.result()


def test_the_cause_is_the_last_exception():
    frames = '  File "a.py", line 1, in f\n    f()\n' * 100
    trace = "".join(
        f"Traceback (most recent call last):\n{frames}{error}\n\n"
        for error in ("KeyError: 1", "XlaRuntimeError: RESOURCE_EXHAUSTED:\n  Out of memory.")
    )
    failure = f"Job failed with trace:\n-----\n{trace}----------\nYou can check full logs"
    assert slurm_jobs._cause(failure) == "XlaRuntimeError: RESOURCE_EXHAUSTED: Out of memory"


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.05)


@pytest.mark.slow
def test_a_rerun_adopts_a_job_which_then_fails_for_want_of_its_gpu(slurm, tmp_path):
    (tmp_path / "gpu.toml").write_text('widths = [8]\nout = "sweep"\n[slurm]\ngpus = 1\n')
    arguments = "sweep", tmp_path / "gpu.toml", "--executor", "slurm"
    # Tests that run under nohup would pass on their deafness to a hang-up.
    dropped = start(*arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL))
    wait_for(lambda: slurm.queue, dropped)
    dropped.send_signal(signal.SIGHUP)
    dropped.communicate()

    rerun = start(*arguments)
    wait_for((slurm.home / "asked").exists, rerun)
    slurm.run("100")
    error = rerun.communicate()[1]
    assert rerun.returncode == 1 and len(slurm.scripts) == 1 and "an earlier run left" in error
    assert "Slurm job 100 failed: JAX finds no gpu here" in error and "100_0_log.err" in error


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_file_system_without_flock_is_refused(tmp_path, monkeypatch, key, code):
    def flock(*arguments):
        raise OSError(code, "Not here")

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(jaxtp.JaxtpError, match=r"locks do not work .*flock: Not here"):
        jaxtp.sweep(key, MODEL, *SINE, widths=[8], out=tmp_path)
