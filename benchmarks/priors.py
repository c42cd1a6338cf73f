"""The default sweep under a log-normal prior, against the same under the Inverse-Gamma.

With --before, a checkout of an earlier commit runs the Inverse-Gamma sweep too. Each sweep is a
fresh process with nothing cached, and they take turns.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.common import describe_machine, header, row
from benchmarks.release import HERE, process


def seconds_of(checkout, *flags):
    with tempfile.TemporaryDirectory() as out:
        return process(checkout, "-m", "jaxtp", "sweep", "--out", out, *flags).seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--before", type=Path)
    parser.add_argument("--rounds", type=int, default=2)
    arguments = parser.parse_args()
    describe_machine()
    header(
        "Inverse-Gamma, s", "Log-normal, s", "Ratio", "Inverse-Gamma before, s", "Now over before"
    )
    for _ in range(arguments.rounds):
        general, conjugate = seconds_of(HERE, "--prior", "log_normal"), seconds_of(HERE)
        before = seconds_of(arguments.before) if arguments.before else None
        earlier = ("", "") if before is None else (before, conjugate / before)
        row(conjugate, general, general / conjugate, *earlier)


if __name__ == "__main__":
    main()
