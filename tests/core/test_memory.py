"""The host's memory, under control groups whose files are a dictionary."""

from pathlib import Path

import pytest

import jaxtp
from jaxtp._core import memory

V1, V2 = "/sys/fs/cgroup/memory", "/sys/fs/cgroup"
LAYOUTS = {
    "a job of Slurm, version 2": {
        "/proc/self/cgroup": "0::/slurm/job_7/step_0/task_0\n",
        f"{V2}/slurm/job_7/step_0/task_0/memory.max": "max\n",
        f"{V2}/slurm/job_7/step_0/memory.max": "2000000\n",
        f"{V2}/slurm/job_7/memory.max": "1000000\n",
        f"{V2}/slurm/job_8/memory.max": "5\n",
    },
    "a job of Slurm, version 1": {
        "/proc/self/cgroup": "5:cpu,cpuacct:/other\n4:memory:/slurm/job_7/step_0\n0::/\n",
        f"{V1}/slurm/job_7/step_0/memory.limit_in_bytes": "9223372036854771712\n",
        f"{V1}/slurm/job_7/memory.limit_in_bytes": "1000000\n",
        f"{V1}/other/memory.limit_in_bytes": "5\n",
    },
    "a container, whose group is mounted as the root": {
        "/proc/self/cgroup": "4:memory:/docker/abc\n",
        f"{V1}/memory.limit_in_bytes": "1000000\n",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_least_limit_above_this_process_counts(monkeypatch, layout):
    def read_text(path):
        if path.as_posix() not in LAYOUTS[layout]:
            raise FileNotFoundError(path)
        return LAYOUTS[layout][path.as_posix()]

    with monkeypatch.context() as patched:
        patched.setattr(Path, "read_text", read_text)
        found = memory._machine_bytes.__wrapped__()
    assert found == 1_000_000


@pytest.mark.parametrize("text", ["8G", "nan", "0", "-1"])
def test_an_allowance_that_is_no_size_is_refused(monkeypatch, text):
    monkeypatch.setenv("JAXTP_MEMORY_GB", text)
    with pytest.raises(jaxtp.JaxtpError, match="JAXTP_MEMORY_GB must be a number"):
        memory.available_memory(host=True)
