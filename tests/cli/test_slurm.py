"""A sweep through a real Slurm, which the test starts in namespaces of its own."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import jaxtp
from tests.commands import run, start

UNSHARE = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
SETTINGS = """
widths = [64, 128]
[sampler]
num_samples = 500
num_transport_samples = 32
[slurm]
partition = "test"
time = "10:00"
file_delay = 2
"""


def cancel_and_resume(folder):
    arguments = (
        "sweep",
        folder / "experiment.toml",
        "--out",
        folder / "slurm",
        "--executor",
        "slurm",
    )
    # Both jobs hold their cells' locks before one is cancelled, so the kill does not race a launch.
    process, cells = start(*arguments), folder / "slurm"
    while process.poll() is None and len(list(cells.glob("locks/default_*.lock"))) < 2:
        time.sleep(0.1)
    running = subprocess.check_output(["squeue", "-hr", "-t", "R", "-o", "%i"], text=True).split()
    assert running and "_" in running[0], process.communicate()[1]
    subprocess.run(["scancel", "--signal=KILL", running[0]], check=True)
    error = process.communicate()[1]
    study = jaxtp.load(folder / "slurm")
    assert process.returncode == 1 and len(study.table) == 1, error
    assert "ended without a result" in next(iter(study.failures.values()))
    assert "1 of 2 cells are done" in run(*arguments).stderr


@pytest.mark.slow
def test_a_cancelled_job_is_resumed(tmp_path):
    if not all(map(shutil.which, ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"))):
        pytest.skip("Slurm is not installed")
    if subprocess.run([*UNSHARE, "true"], capture_output=True).returncode:
        pytest.skip("starting Slurm needs root, for its namespaces")
    (tmp_path / "experiment.toml").write_text(SETTINGS)
    run("sweep", tmp_path / "experiment.toml", "--out", tmp_path / "serial")
    script = Path(__file__).with_name("slurm.sh")
    run(
        tmp_path / "c",  # The paths of its sockets may have only 107 characters.
        sys.executable,
        "-m",
        __name__,
        tmp_path,
        command=[*UNSHARE, "bash", script],
    )
    tables = (
        jaxtp.load(tmp_path / name).table.drop(columns="seconds") for name in ("slurm", "serial")
    )
    pd.testing.assert_frame_equal(*tables)


if __name__ == "__main__":
    cancel_and_resume(Path(sys.argv[1]))
