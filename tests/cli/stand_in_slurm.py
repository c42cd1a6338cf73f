"""Slurm's commands as shell scripts, with a queue that is a file. Jobs run only when told to."""

import os
import subprocess

from tests.commands import environment

COMMANDS = {
    "sbatch": r"""
        if [ -e refusal ]; then cat refusal >&2; exit 1; fi
        number=$((100 + $(ls scripts | wc -l)))
        cp "$1" "scripts/$number"
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        if [ -n "$last" ]; then seq -f "${number}_%g" 0 "$last"; else echo $number; fi >>queue
        echo "Submitted batch job $number"
    """,
    "squeue": "echo >>asked; [ ! -e down ] && cat queue",
    "scancel": 'grep -vx "$1" queue >rest; mv rest queue',
    "scontrol": "cat config",
    "sacct": "exit 1",
    "srun": """
        while [ "${1#--}" != "$1" ]; do
          case $1 in --output | --error) shift ;; esac
          shift
        done
        exec "$@"
    """,
}


class StandIn:
    def __init__(self, home, monkeypatch):
        self.home = home
        (home / "scripts").mkdir(parents=True)
        (home / "queue").touch()
        for name, body in COMMANDS.items():
            (home / name).write_text(f"#!/bin/sh\ncd '{home}'\n{body}\n")
            (home / name).chmod(0o755)
        monkeypatch.setenv("PATH", f"{home}{os.pathsep}{os.environ['PATH']}")

    @property
    def queue(self):
        return (self.home / "queue").read_text().split()

    @property
    def scripts(self):
        return [path.read_text() for path in sorted((self.home / "scripts").iterdir())]

    def remove(self, job):
        subprocess.run(["scancel", job], check=False)

    def run(self, job):
        """Run a job that is in no array, on a node that has no GPU."""
        variables = environment(SLURM_JOB_ID=job, JAX_PLATFORMS="cpu")
        subprocess.run(["bash", self.home / "scripts" / job], env=variables, capture_output=True)
        self.remove(job)
