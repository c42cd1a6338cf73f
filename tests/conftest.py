import os
import tempfile
from pathlib import Path

import pytest

# Workers and the commands that they start share compiled programs, for this run only.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="jaxtp-tests-", ignore_cleanup_errors=True)
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _cache.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.1"
os.environ["MPLBACKEND"] = "Agg"
os.environ["OPENBLAS_NUM_THREADS"] = "1"  # Two workers on two cores must not spin on each other.

import jax

jax.config.update("jax_enable_x64", True)
_lowerings = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, *_, **__: _lowerings.append(1) if "jaxpr_to_mlir" in event else None
)


@pytest.fixture
def compilations():
    """A function that gives the number of programs lowered so far."""
    return _lowerings.__len__


@pytest.fixture
def key():
    return jax.random.key(0)


@pytest.fixture
def computed(monkeypatch):
    """The cells that sweeps compute in this process, in order."""
    from jaxtp.sweeps import runner

    cells, compute = [], runner.compute

    def counting(task, *arguments, **keywords):
        cells.append(task.cell)
        return compute(task, *arguments, **keywords)

    monkeypatch.setattr(runner, "compute", counting)
    return cells


@pytest.fixture
def unsampled(monkeypatch):
    """Sweeps in this process sample nothing, and give each cell a stored one's figures.

    A cell with held-out rows has their number for its `nll`. This is the list of their tasks.
    """
    import jaxtp
    from tests.references import DATA

    stored = jaxtp.load(DATA / "sweep-v1-axes" / "results").results[-1]
    tasks = []

    def compute(task, *arguments, **keywords):
        tasks.append(task)
        lacking = ["evidence"] if task.held_out else ["evidence", "nll", "rmse", "coverage"]
        kept = {n: v for n, v in stored.figures.items() if not any(s in n for s in lacking)}
        if task.held_out:
            kept["nll"] = len(task.held_out.x)
        made = {"effort": task.effort._asdict(), "num_samples": task.options.num_samples}
        return stored._replace(cell=task.cell, figures=kept | made, picture=None)

    monkeypatch.setattr("jaxtp.sweeps.runner.compute", compute)
    return tasks


@pytest.fixture
def no_report(monkeypatch):
    """Sweeps skip their pictures, which take seconds to draw."""
    monkeypatch.setattr("jaxtp.sweeps.runner.write_report", lambda folder: folder.study())


@pytest.fixture
def registries(monkeypatch):
    """Forget the priors and samplers that a test defines."""
    from jaxtp._core.options.models import PRIORS
    from jaxtp.finite.samplers.base import SAMPLERS

    for registry in (PRIORS, SAMPLERS):
        monkeypatch.setattr(registry, "_classes", dict(registry._classes))


@pytest.fixture(scope="module", autouse=True)
def _release_programs():
    """Modules share compiled programs, until thousands of them threaten the memory mappings."""
    yield
    mappings = Path("/proc/self/maps")
    if not mappings.exists() or mappings.read_bytes().count(b"\n") > 25_000:
        jax.clear_caches()
