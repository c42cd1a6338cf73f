"""What commands do before a GPU starts, and when it does not. A plugin stands in for the GPU."""

import json
import os

import pytest

from tests.commands import ROOT, python, run

BROKEN = """
def start():
    raise RuntimeError("INTERNAL: the driver is too old")

def initialize():
    import jax.extend.backend
    jax.extend.backend.register_backend_factory("rocm", start, priority=500, fail_quietly=False)
"""
SHOW_VARIABLES = """
import importlib.metadata, json, os, jaxtp.cli.commands
importlib.metadata.version = lambda name: "0.10.1"
jaxtp.cli.commands.app = lambda: print(json.dumps(dict(os.environ)))
jaxtp.cli.commands.run()
"""
PREALLOCATE, XLA_CACHES = "XLA_PYTHON_CLIENT_PREALLOCATE", "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES"


@pytest.fixture(autouse=True)
def _nothing_set(monkeypatch):
    for name in ("JAX_PLATFORMS", "TF_CPP_MIN_LOG_LEVEL", PREALLOCATE, XLA_CACHES):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def broken_gpu(tmp_path):
    (tmp_path / "jax_plugins").mkdir()
    (tmp_path / "jax_plugins" / "broken.py").write_text(BROKEN)
    return {"PYTHONPATH": f"{ROOT}{os.pathsep}{tmp_path}", "cwd": tmp_path}


@pytest.mark.parametrize("command", ["sweep", "expand --device gpu"])
def test_a_gpu_that_fails_to_start_gives_its_cause_and_the_way_out(broken_gpu, command):
    (line,) = run(*command.split(), status=1, **broken_gpu).stderr.splitlines()
    assert "could not start the rocm device: INTERNAL: the driver is too old." in line
    assert "--device cpu" in line and "JAX_PLATFORMS=cpu" in line


def test_the_cpu_can_be_had_beside_a_gpu_that_fails_to_start(broken_gpu):
    code = """
from jaxtp._core.devices import describe_devices, use_platform
with use_platform("cpu"):
    print(describe_devices())
"""
    assert python(code, **broken_gpu).strip() == "1 x cpu"


def test_xlas_log_is_not_hidden_where_it_may_explain_a_gpu(broken_gpu):
    assert "TF_CPP_MIN_LOG_LEVEL" not in json.loads(python(SHOW_VARIABLES, **broken_gpu))


def test_commands_on_one_gpu_take_only_the_memory_that_they_use():
    assert json.loads(python(SHOW_VARIABLES)).get(PREALLOCATE) == "false"
    assert json.loads(python(SHOW_VARIABLES, **{PREALLOCATE: "true"}))[PREALLOCATE] == "true"


def test_commands_share_no_files_of_autotuning():
    assert json.loads(python(SHOW_VARIABLES)).get(XLA_CACHES) == "none"
