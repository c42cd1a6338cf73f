"""Everything that runs on a device lowers for accelerators, which needs no accelerator."""

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp._core.precision import fresh
from jaxtp.distance.observables import Coupling, Roots, Tangents
from jaxtp.expansion.cost import BlockShape
from jaxtp.expansion.neurons import NeuronLaw
from jaxtp.expansion.readout import Readout, Slopes
from jaxtp.expansion.sources import LayerSource, Request, draw_batch
from jaxtp.expansion.steps import Derivatives, Linear, carry_up
from jaxtp.finite.problem import Problem
from jaxtp.finite.samplers import chains
from jaxtp.finite.samplers.gibbs import Gibbs
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.target import Target
from tests.proposals import proposal_with_control
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")


def kernels(key, x):
    net = jaxtp.MLP(None, ["erf", "relu", "tanh", "elu"])
    return jaxtp.kernel(net, x.repeat(40)), jaxtp.kernel(net, x, method="monte_carlo", key=key)


def limit(key, x):
    return jaxtp.condition(MODEL, x, Y).predict(X_TEST).cdf(0.0)


def build(x, observables=()):
    arrays = (v.astype(x.dtype)[:, None] for v in (x, Y, X_TEST))
    return Problem(fresh(MODEL), *arrays, np.array([16, 16]), observables=observables)


def importance_step(key, x):
    coupling = Coupling(np.zeros((8, 1), x.dtype), np.eye(8, dtype=x.dtype), np.ones((), x.dtype))
    observed = build(x, (Tangents(coupling.root), Roots(coupling.root), coupling))
    each = jax.vmap(lambda key: proposal_with_control(key, observed))
    return jax.tree.leaves(each(jax.random.split(key, 4)))


def chain_step(method):
    def step(key, x):
        numbers = np.arange(4)
        keys = chains._Keys(*jax.random.split(key, 4))
        shared = chains._Shared(method, 200, 2, keys, Target(build(x, (Tangents(),)), (16, 16)))
        started = jax.vmap(chains._start, (None, 0))(shared, numbers)
        turns = chains._Turn(numbers, 0 * numbers, started)
        moved = jax.vmap(chains._stride, (None, 0))(shared, turns).chain
        moved = jax.tree.map(lambda leaf: leaf[:, -1], moved)
        records = jax.vmap(chains._record, (None, 0))(shared, turns._replace(chain=moved))
        return jax.tree.leaves(records)

    return step


def sinkhorn(key, x):
    return tuple(jaxtp.wasserstein(x, x + 1))


def expansion_step(key, x):
    square = x[:, None] * x
    law = NeuronLaw(MODEL.net.activation[0], square, square)
    source = LayerSource(law, square[None], square[None], Linear(square, square))
    slopes = Slopes(*x[:3])
    whitener = square[:2, :2]
    readout = Readout(square[:, :3], square[:6, :6], whitener, x[:2], whitener, *[slopes] * 3)
    request = Request(source, readout, np.array(2, np.int32), BlockShape(2, 4, 4))
    batch = jax.vmap(draw_batch, (None, 0))(request, jax.random.bits(key, (4, 2), np.uint32))
    carried = jax.vmap(carry_up, (None, 0))(Derivatives(x, *[square] * 7), batch.means.fluctuation)
    return jax.tree.leaves((batch, carried))


@pytest.mark.parametrize(
    ("platform", "dtype"),
    [("cuda", "float64"), pytest.param("tpu", "float32", marks=pytest.mark.slow)],
)
@pytest.mark.parametrize(
    "fn",
    [
        kernels,
        limit,
        importance_step,
        chain_step(Hmc),
        chain_step(Gibbs),
        sinkhorn,
        expansion_step,
    ],
    ids=["kernels", "limit", "importance", "hmc", "gibbs", "sinkhorn", "expansion"],
)
def test_lowers(key, fn, platform, dtype):
    with jax.enable_x64(dtype == "float64"):
        text = jax.export.export(jax.jit(fn), platforms=[platform])(
            key, X.astype(dtype)
        ).mlir_module()
    assert "lapack" not in text and "callback" not in text
    assert ("f64" in text) == (dtype == "float64")
