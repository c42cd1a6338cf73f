"""Slurm's commands as shell scripts, with a queue that is a file. Jobs run only when told to."""

import os
import subprocess

from tests.commands import environment

COMMANDS = {
    "sbatch": r"""
        if [ -e refusal ]; then cat refusal >&2; exit 1; fi
        number=$((100 + $(ls scripts | wc -l)))
        cp "$1" "scripts/$number"
        env >submitted_with
        last=$(sed -n 's/^#SBATCH --array=0-\([0-9]*\).*/\1/p' "$1")
        if [ -n "$last" ]; then seq -f "${number}_%g" 0 "$last"; else echo $number; fi >>queue
        echo "Submitted batch job $number"
    """,
    "squeue": 'echo >>asked; [ ! -e down ] && if [ -z "$SQUEUE_PARTITION" ]; then cat queue; fi',
    "scancel": '[ -z "$SCANCEL_STATE" ] || exit; grep -vx "$1" queue >rest; mv rest queue',
    "scontrol": """
        case "$1 $2" in
          "show config") cat config ;;
          "show job") cat job ;;
          requeue*) echo "$2" >>requeued ;;
        esac
    """,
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

    def start(self, job):
        """Start a job that is in no array, on a node that has no GPU."""
        return subprocess.Popen(
            ["bash", self.home / "scripts" / job],
            env=environment(SLURM_JOB_ID=job, JAX_PLATFORMS="cpu"),
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, job):
        self.start(job).communicate()
        self.remove(job)
