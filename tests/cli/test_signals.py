"""Ctrl-C, SIGTERM and SIGHUP, sent to real processes."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest

import jaxtp
from tests.commands import COMMAND, environment, run

SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]
SWEEP = "sweep", "--widths", "2,64,512", "--num-samples", "4000", "--num-transport-samples", "32"
# A command that is in a callback of the garbage collector, which drops any exception.
STUCK = """
import gc, time, jaxtp.cli, jaxtp.cli.commands
def callback(phase, info):
    print("inside", flush=True)
    time.sleep(60)
def command():
    gc.callbacks.append(callback)
    gc.collect()
jaxtp.cli.commands.app = command
jaxtp.cli.main()
"""
# A real command, which waits where it first imports JAX.
HELD_UP = """
import sys, time, jaxtp.cli
def wait(event, arguments):
    if event == "import" and arguments[0] == "jax":
        print("inside", flush=True)
        time.sleep(60)
sys.addaudithook(wait)
jaxtp.cli.main()
"""


def start(*command, hangup=signal.SIG_DFL):
    """In a process group of its own, which gets the signal as a terminal's would."""
    inherited = signal.signal(signal.SIGHUP, hangup)
    try:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(command, **pipes, text=True, env=environment(), process_group=0)
    finally:
        signal.signal(signal.SIGHUP, inherited)


def assert_stops(process, number):
    """The pipes close only when its workers have gone too."""
    os.killpg(process.pid, number)
    try:
        _, error = process.communicate(timeout=30)
    finally:
        process.kill()
    assert "Traceback" not in error and "Warning" not in error
    return error


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_is_not_lost_in_the_garbage_collector(number):
    process = start(sys.executable, "-c", STUCK)
    assert process.stdout.readline() == "inside\n"
    assert "Stopped" in assert_stops(process, number) and process.returncode == 128 + number


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_stopped_fit_says_nothing_of_sweeps(tmp_path, number):
    table, model = tmp_path / "table.csv", tmp_path / "model.npz"
    table.write_text("x,y\n0,1\n1,0\n2,2\n")
    process = start(sys.executable, "-c", HELD_UP, "fit", table, "--target", "y", "--out", model)
    assert process.stdout.readline() == "inside\n"
    assert assert_stops(process, number) == "Stopped before it finished.\n"
    assert not model.exists()


def test_nohup_is_respected():
    process = start(sys.executable, "-c", STUCK, hangup=signal.SIG_IGN)
    process.stdout.readline()
    process.send_signal(signal.SIGHUP)
    assert_stops(process, signal.SIGTERM)
    assert process.returncode == 128 + signal.SIGTERM


@pytest.mark.slow
def test_thirty_random_moments(tmp_path):
    began = time.monotonic()
    run(*SWEEP, "--out", tmp_path / "unbroken")
    whole = time.monotonic() - began
    unbroken = jaxtp.load(tmp_path / "unbroken").table.drop(columns="seconds")

    def assert_is_finished(folder):
        table = jaxtp.load(folder).table.drop(columns="seconds")
        pd.testing.assert_frame_equal(table, unbroken, rtol=1e-5)

    random, waits, finished = np.random.default_rng(0), [], 0
    while len(waits) < 30:
        folder = tmp_path / str(finished)
        turn, which = divmod(len(waits), len(SIGNALS))
        number, workers = SIGNALS[which], ["--workers", "2"] if turn % 3 == 2 else []
        process = start(*COMMAND, *SWEEP, *workers, "--out", folder)
        try:  # Early moments are the hardest. Before 0.2 s, Python itself is starting.
            process.communicate(timeout=0.2 + whole * random.uniform() ** 3)
        except subprocess.TimeoutExpired:
            sent = time.monotonic()
            assert_stops(process, number)
            if process.returncode:
                assert process.returncode in (128 + number, -number)
                waits.append(time.monotonic() - sent)
                continue
        assert process.returncode == 0
        assert_is_finished(folder)
        finished += 1
    run(*SWEEP, "--out", folder)
    assert_is_finished(folder)
    print(f"Median {np.median(waits):.2f} s, longest {max(waits):.2f} s to stop")
