"""How workers share GPUs, with stand-ins for the vendors' tools."""

import os

import pytest

import jaxtp
from jaxtp.sweeps.executors.gpus import FRACTION, OLD_FRACTION, visible_gpus, worker_environments
from jaxtp.sweeps.executors.workers import Workers

NVIDIA = """\
GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-aa)
  MIG 3g.40gb     Device  0: (UUID: MIG-a0)
  MIG 3g.40gb     Device  1: (UUID: MIG-a1)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-bb)
"""
AMD = "".join(
    f"Agent {n}\n  Device Type:             {kind}\n"
    for n, kind in enumerate(["CPU", "GPU", "GPU"])
)
LISTS = ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


@pytest.fixture(autouse=True)
def install(tmp_path, monkeypatch):
    def tool(name, output):
        (tmp_path / name).write_text(f"#!/bin/sh\nprintf '%s' '{output}'\n")
        (tmp_path / name).chmod(0o755)

    for variable in (*LISTS, FRACTION, OLD_FRACTION):
        monkeypatch.delenv(variable, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    return tool


def given(count, variable):
    environments = worker_environments(count, "gpu", visible_gpus())
    return [(each.get(variable), float(each[FRACTION])) for each in environments]


@pytest.mark.parametrize("variable", LISTS)
def test_each_worker_gets_one_of_the_listed_gpus(monkeypatch, variable):
    monkeypatch.setenv(variable, "3, 5")
    assert given(3, variable) == [("3", 0.375), ("5", 0.75), ("3", 0.375)]


def test_mig_instances_stand_for_their_card(install):
    install("nvidia-smi", NVIDIA)
    assert given(3, LISTS[1]) == [("MIG-a0", 0.75), ("MIG-a1", 0.75), ("GPU-bb", 0.75)]


def test_amd_gpus_are_found(install):
    install("rocminfo", AMD)
    assert given(2, LISTS[2]) == [("0", 0.75), ("1", 0.75)]


@pytest.mark.parametrize("variable", [FRACTION, OLD_FRACTION])
def test_a_worker_has_its_part_of_the_users_fraction_in_one_variable(monkeypatch, variable):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setenv(variable, "0.9")
    with Workers(2, "gpu") as workers:
        seen = [workers.submit(os.getenv, name).result() for name in (FRACTION, OLD_FRACTION)]
    assert seen == ["0.45", ""]
    monkeypatch.setenv(variable, "90%")
    with pytest.raises(jaxtp.JaxtpError, match=f"{variable} must be a number"):
        Workers(2, "gpu")


def test_workers_say_when_they_find_none(capsys):
    assert given(2, LISTS[1]) == [(None, 0.375)] * 2
    Workers(2, "gpu").shutdown()
    assert "cannot have one each" in capsys.readouterr().err
