"""jaxtp on a GPU: checked against the references, and timed against two CPU cores.

Each job runs twice, and the first run includes compilation. The CPU's runs are in another process,
on two cores of their own. The ratio is of effective draws per second for chains, of draws per
second for `importance`, and otherwise of the second runs' times.
"""

import argparse
import json
import os
import subprocess
import sys
import time
import warnings
from typing import NamedTuple

from benchmarks.common import header, row, timed

MOST_MISS = 4
QUICK_SECONDS = 8 * 60
LONGEST_QUICK_JOB = 90


class Timing(NamedTuple):
    first: float
    again: float
    rate: float


def measure(job, dtype, is_peer):
    import jaxtp

    options = {"dtype": dtype, "progress": False}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # The table says which are sound.
        _, first = timed(job.run, options, is_peer)
        done, again = timed(job.run, options, is_peer)
    return done, Timing(first, again, done.amount / again)


def chosen_jobs(arguments):
    """Each job, and whether the CPU runs it too."""
    from benchmarks.accelerator_jobs import JOBS

    for number, job in enumerate(JOBS):
        wanted = number in arguments.jobs if arguments.jobs else True
        if wanted and not (arguments.quick and job.quick == "nowhere"):
            yield job, job.has_peer and (job.quick == "both" or not arguments.quick)


def serve_as_peer(arguments):
    for job, has_peer in chosen_jobs(arguments):
        if has_peer:
            print(json.dumps(measure(job, arguments.dtype, is_peer=True)[1]), flush=True)


def start_peer():
    """It inherits the last two cores, and this process keeps the others."""
    cores = sorted(os.sched_getaffinity(0))
    if len(cores) < 4:
        print("With so few cores, the CPU's runs and the device's slow each other down.")
    os.sched_setaffinity(0, cores[-2:])
    peer = subprocess.Popen(
        [sys.executable, "-m", "benchmarks.accelerator", *sys.argv[1:], "--peer"],
        env=os.environ | {"JAX_PLATFORMS": "cpu"},
        stdout=subprocess.PIPE,
    )
    os.sched_setaffinity(0, cores[:-2] or cores)
    return peer


def compare(arguments, peer):
    """Print the table, and return the names of the jobs that went wrong."""
    began, wrong = time.monotonic(), []
    header("Job", "First run", "Again", "Two CPU cores, again", "Ratio", "Sound", "Miss, in errors")
    for job, has_peer in chosen_jobs(arguments):
        if arguments.quick and time.monotonic() - began > QUICK_SECONDS - LONGEST_QUICK_JOB:
            row(job.name, "left out, for want of time", *[""] * 5)
            continue
        done, own = measure(job, arguments.dtype, is_peer=False)
        on_cpu, ratio = "", ""
        if has_peer:
            other = Timing(*json.loads(peer.stdout.readline()))
            on_cpu, ratio = f"{other.again:.3g} s", own.rate / other.rate
        miss = "" if done.miss is None else f"{done.miss:.1f}"
        times = f"{own.first:.3g} s", f"{own.again:.3g} s"
        row(job.name, *times, on_cpu, ratio, "yes" if done.sound else "no", miss)
        if not done.sound or (done.miss or 0) >= MOST_MISS:
            wrong.append(job.name)
    print(f"\nIt took {time.monotonic() - began:.0f} s.")
    return wrong


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu")
    parser.add_argument("--dtype")
    parser.add_argument("--quick", action="store_true", help="finish within 8 minutes")
    parser.add_argument("--jobs", type=int, nargs="+", help="only these rows, from 0")
    parser.add_argument("--peer", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.peer:
        return serve_as_peer(arguments)
    peer = start_peer()  # Before JAX starts its threads.

    import jax

    from jaxtp import JaxtpError
    from jaxtp._core.devices import describe_devices, use_platform

    try:
        with use_platform(arguments.device):
            print(f"JAX {jax.__version__} on {describe_devices()}", flush=True)
            wrong = compare(arguments, peer)
    except JaxtpError as error:
        raise SystemExit(f"Error: {error}") from None
    finally:
        peer.kill()
    if wrong:
        raise SystemExit(f"Unsound, or over {MOST_MISS} standard errors off: {'; '.join(wrong)}.")


if __name__ == "__main__":
    main()
