"""Everything that runs on a device lowers for accelerators, which needs no accelerator."""

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._runtime.precision import fresh
from jaxtp.distance.observer import Observer
from jaxtp.finite import chains, importance
from jaxtp.finite.gibbs import Gibbs
from jaxtp.finite.hmc import Hmc
from jaxtp.finite.posterior import standard_law
from jaxtp.finite.problem import Problem
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")


def kernels(key, x):
    net = jaxtp.MLP(None, ["erf", "relu", "tanh", "elu"])
    return jaxtp.kernel(net, x.repeat(40)), jaxtp.kernel(net, x, method="monte_carlo", key=key)


def limit(key, x):
    return jaxtp.condition(MODEL, x, Y).predict(X_TEST).cdf(0.0)


def build(x, observer=None):
    arrays = (v.astype(x.dtype)[:, None] for v in (x, Y, X_TEST))
    return Problem(fresh(MODEL), *arrays, np.array([16, 16]), observer)


def importance_step(key, x):
    observer = Observer(
        standard_law(build(x)), np.zeros((8, 1), x.dtype), np.eye(8, dtype=x.dtype), True
    )
    return jax.vmap(importance._record, (None, 0))((key, build(x, observer)), (np.arange(4),) * 2)


def chain_step(transition):
    def step(key, x):
        numbers, shared = np.arange(4), (key, transition, build(x))
        state = jax.vmap(chains._init, (None, 0))(shared, numbers)
        state = jax.vmap(chains._step, (None, 0))((*shared, 0), (numbers, state))[0]
        return jax.vmap(chains._record, (None, 0))((*shared, 0), (numbers, state))

    return step


def sinkhorn(key, x):
    return tuple(jaxtp.wasserstein(x, x + 1))


@pytest.mark.parametrize(("platform", "dtype"), [("cuda", "float64"), ("tpu", "float32")])
@pytest.mark.parametrize(
    "fn",
    [
        kernels,
        limit,
        importance_step,
        chain_step(Hmc((16, 16))),
        chain_step(Gibbs((16, 16))),
        sinkhorn,
    ],
    ids=["kernels", "limit", "importance", "hmc", "gibbs", "sinkhorn"],
)
def test_lowers(key, fn, platform, dtype):
    with jax.enable_x64(dtype == "float64"):
        text = jax.export.export(jax.jit(fn), platforms=[platform])(
            key, X.astype(dtype)
        ).mlir_module()
    assert "lapack" not in text and "callback" not in text
    assert ("f64" in text) == (dtype == "float64")
