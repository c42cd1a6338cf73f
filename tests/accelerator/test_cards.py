"""What follows from the kind of GPU, which is a stand-in with a name and a memory."""

import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxtp._core.memory import available_memory
from jaxtp._numerics.roots import symmetric_root
from jaxtp.finite.cost.budget import WORK, work_of

FAST = (
    "Tesla V100-SXM2-16GB",
    "NVIDIA A100-SXM4-80GB MIG 3g.40gb",
    "NVIDIA A30",
    "NVIDIA H100 80GB HBM3",
    "NVIDIA GH200 480GB",
    "NVIDIA B200",
    "AMD Instinct MI250X",
)
SLOW = (
    "Tesla T4",
    "NVIDIA L4",
    "NVIDIA L40S",
    "NVIDIA A10G",
    "NVIDIA H20",
    "NVIDIA GeForce RTX 4090",
    "NVIDIA RTX A1000",
    "NVIDIA RTX A3000 Laptop GPU",
    "Radeon RX 7900 XTX",
)


@pytest.fixture
def install(monkeypatch):
    def card(kind):
        memory = {"bytes_limit": 12e9}
        gpu = types.SimpleNamespace(platform="gpu", device_kind=kind, memory_stats=lambda: memory)
        monkeypatch.setattr(jax, "local_devices", lambda backend=None: [gpu])

    return card


@pytest.mark.parametrize("kind", FAST + SLOW)
def test_the_budget_follows_the_cards_speed_in_the_precision_used(install, kind):
    install(kind)
    assert work_of(1) == (256 if kind in FAST else 8) * WORK
    with jax.enable_x64(False):
        assert work_of(1) == 256 * WORK


@pytest.mark.parametrize("gigabytes", [4, 500])
def test_the_hosts_allowance_leaves_the_gpus_own_limit(install, monkeypatch, gigabytes):
    install("Tesla T4")
    monkeypatch.setenv("JAXTP_MEMORY_GB", str(gigabytes))
    assert (available_memory(), available_memory(host=True)) == (12e9, gigabytes * 1e9)


@pytest.mark.parametrize("bad", [np.nan, np.inf, 1.7e308])
def test_a_solver_that_raises_never_gets_a_matrix_that_is_not_finite(monkeypatch, bad):
    eigh = jnp.linalg.eigh

    def strict(matrix):
        jax.debug.callback(np.asarray_chkfinite, matrix + matrix.T)
        return eigh(matrix)

    monkeypatch.setattr(jnp.linalg, "eigh", strict)
    batch = np.array([np.diag([4.0, 9.0]), np.diag([1.0, bad])])
    roots = jax.jit(jax.vmap(symmetric_root))(batch)
    slopes = jax.jit(jax.vmap(jax.grad(lambda matrix: symmetric_root(matrix).trace())))(batch)
    np.testing.assert_allclose([roots[0], slopes[0]], [np.diag([2, 3]), np.diag([1 / 4, 1 / 6])])
    assert np.isnan(roots[1]).all()  # So the step's energy is NaN, and it is rejected.
