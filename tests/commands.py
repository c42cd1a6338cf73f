"""Running jaxtp in another process, as a user would."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
COMMAND = [sys.executable, "-m", "jaxtp"]


def environment(**extra):
    return os.environ | {"PYTHONPATH": str(ROOT)} | extra


def run(*arguments, command=COMMAND, cwd=None, status=0, **variables):
    result = subprocess.run(
        [*command, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=cwd,
        env=environment(**variables),
        timeout=900,
    )
    assert result.returncode == status, result.stdout + result.stderr
    assert "Traceback" not in result.stderr
    return result


def python(code, **options):
    return run(code, command=[sys.executable, "-c"], **options).stdout


def start(*arguments, command=COMMAND, **options):
    return subprocess.Popen(
        [*command, *map(str, arguments)],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        pipesize=2**20,  # XLA may log kilobytes for each cached program, before anyone reads.
        text=True,
        env=environment(),
        **options,
    )


def run_here(capsys, *arguments):
    """What a command writes, when it is run in this process."""
    from jaxtp.cli.commands import app

    capsys.readouterr()
    app(list(map(str, arguments)), standalone_mode=False)
    return capsys.readouterr()


def report_of(study, tolerance=0.01):
    """What a sweep prints with --details."""
    from jaxtp.sweeps.report.answer import describe_answer
    from jaxtp.sweeps.report.details import describe_details

    return f"{describe_answer(study, tolerance)}\n{describe_details(study, tolerance)}"
