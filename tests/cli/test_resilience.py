"""Real processes, really killed."""

import signal
import sys
import time

import numpy as np
import pandas as pd
import pytest

import jaxtp
from tests.commands import run, start

pytestmark = pytest.mark.slow
SWEEP = "sweep", "--widths", "2,64,512", "--num-samples", 4000, "--num-transport-samples", 32
# The command, saving a checkpoint at every step, so that most kills land in or near a write.
EAGER = [
    sys.executable,
    "-c",
    "import jaxtp.sweeps.store.checkpoints as f, jaxtp.cli; "
    "f.CHECKPOINT_SECONDS = 0; jaxtp.cli.main()",
]


def numbers(folder):
    return jaxtp.load(folder).table.drop(columns="seconds")


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run(*SWEEP, "--out", folder)
    return numbers(folder)


def wait_for_progress(process, folder):
    since = time.time()
    while process.poll() is None and time.time() < since + 120:
        try:
            if any(path.stat().st_mtime > since for path in folder.glob("c*/*")):
                return
        except FileNotFoundError:
            return
        time.sleep(0.005)


def test_twenty_kills_and_both_signals_change_nothing(tmp_path, unbroken):
    random = np.random.default_rng(0)
    for index, number in enumerate([signal.SIGKILL] * 20 + [signal.SIGTERM, signal.SIGINT]):
        process = start(*SWEEP, "--out", tmp_path, command=EAGER)
        if index % 4 == 0 and number == signal.SIGKILL:
            time.sleep(random.uniform(0.5, 3))
        else:
            wait_for_progress(process, tmp_path)
            time.sleep(random.uniform(0, 0.1))
        process.send_signal(number)
        error = process.communicate()[1]
        assert process.returncode == (-number if number == signal.SIGKILL else 128 + number), error
        assert "Traceback" not in error
    run(*SWEEP, "--out", tmp_path)
    pd.testing.assert_frame_equal(numbers(tmp_path), unbroken, check_exact=True)


def test_two_processes_share_a_folder(tmp_path, unbroken):
    processes = [start(*SWEEP, "--out", tmp_path) for _ in range(2)]
    assert [(process.communicate(), process.returncode)[1] for process in processes] == [0, 0]
    pd.testing.assert_frame_equal(numbers(tmp_path), unbroken, check_exact=True)


def test_workers_and_devices_agree_for_importance(tmp_path, unbroken):
    run(*SWEEP, "--out", tmp_path / "workers", "--workers", 2)
    run(*SWEEP, "--out", tmp_path / "devices", XLA_FLAGS="--xla_force_host_platform_device_count=4")
    assert "4 x cpu" in (tmp_path / "devices" / "summary.json").read_text()
    for name in ("workers", "devices"):
        pd.testing.assert_frame_equal(numbers(tmp_path / name), unbroken, rtol=1e-5)


def test_workers_and_devices_agree_for_chains(tmp_path):
    chains = (
        "sweep",
        "--widths",
        8,
        "--method",
        "hmc",
        "--num-samples",
        1000,
        "--num-transport-samples",
        32,
    )
    run(*chains, "--out", tmp_path / "serial")
    run(*chains, "--out", tmp_path / "workers", "--workers", 2)
    run(
        *chains, "--out", tmp_path / "devices", XLA_FLAGS="--xla_force_host_platform_device_count=4"
    )
    serial, spread = numbers(tmp_path / "serial"), numbers(tmp_path / "devices")
    pd.testing.assert_frame_equal(numbers(tmp_path / "workers"), serial, check_exact=True)
    for name in ("marginal", "coupling"):
        assert (
            abs(serial[name] - spread[name])[0]
            < 4 * np.hypot(serial[f"{name}_se"], spread[f"{name}_se"])[0]
        )
