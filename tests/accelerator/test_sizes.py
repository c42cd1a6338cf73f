"""Batches, blocks, budgets and chains on four accelerators of 80 GB, with nothing compiled."""

import jax
import jax.extend
import numpy as np
import pytest

import jaxtp
from jaxtp._core import devices
from jaxtp._core.devices import use_platform
from jaxtp._core.options.sampling import DistanceOptions, SamplerOptions
from jaxtp.finite.cost import pilot
from jaxtp.finite.cost.choice import choose_sampler, forecast_of
from jaxtp.finite.cost.job import EVEN, Job
from jaxtp.finite.cost.shortfall import shortfall_of
from jaxtp.finite.problem import build_problem
from jaxtp.finite.random_kernel import random_kernel
from jaxtp.finite.samplers import proposals
from jaxtp.finite.samplers.hmc import Hmc
from jaxtp.finite.samplers.importance import Importance, Weighted
from jaxtp.finite.target import Target
from jaxtp.limit.kernels.kernel import Kernel
from jaxtp.sweeps.plan.plan import make_plan
from jaxtp.sweeps.plan.rows import Split
from jaxtp.sweeps.plan.timing import shortfalls
from tests.references import problem


@pytest.fixture(autouse=True)
def _on_the_cpu():
    with use_platform("cpu"):
        yield


@pytest.fixture
def accelerate(monkeypatch):
    def simulate():
        monkeypatch.setattr(devices, "_is_accelerator", lambda device: True)
        monkeypatch.setattr(devices, "local_devices", lambda: jax.devices("cpu")[:1] * 4)
        monkeypatch.setenv("JAXTP_MEMORY_GB", "80")

    return simulate


def target_of(width):
    built = build_problem(*problem("sine"), width, np.dtype(float), SamplerOptions())
    return Target(built, built.width_tuple)


def test_a_pilot_weighs_about_as_many_proposals_as_it_wants(accelerate, key, monkeypatch):
    accelerate()
    batches = []
    monkeypatch.setattr(
        proposals,
        "map_batch",
        lambda _, __, keys, at_once, small: batches.append(len(keys)) or 0.0 * keys[:, 0],
    )
    pilot.pilot(key, target_of(64), SamplerOptions(), least=0.4)
    assert batches == [256]


def test_every_device_gets_real_draws(accelerate, key):
    accelerate()
    batch = Weighted(key, target_of(64), SamplerOptions(num_samples=8000))._proposals.record_batch
    assert batch == 4 * 2048


def test_a_small_memory_limits_the_batch(accelerate, key, monkeypatch):
    accelerate()
    monkeypatch.setenv("JAXTP_MEMORY_GB", "1")
    made = proposals.Proposals(key, target_of(64), wanted=10**6)
    assert 0.1e9 < made.record_batch / 4 * made.record_cost.bytes <= 0.25e9


def test_the_default_budget_buys_a_million_neurons(accelerate):
    job = Job(target_of(10**6), SamplerOptions(), for_distance=True)
    assert "budget" in shortfall_of(forecast_of(job, Importance, EVEN), job.options)
    accelerate()
    assert shortfall_of(forecast_of(job, Importance, EVEN), job.options) is None


def test_a_budget_buys_only_as_much_as_the_chains_can_use(accelerate, key):
    def bought(num_chains):
        options = SamplerOptions("hmc", num_chains=num_chains)
        return choose_sampler(key, Job(target_of(16), options, for_distance=False)).budgeted_work

    def shortfall(num_chains):
        job = Job(target_of(16), SamplerOptions(num_chains=num_chains), for_distance=False)
        return shortfall_of(Hmc.forecast(job, EVEN)._replace(work=10 * on_a_cpu), job.options)

    on_a_cpu = bought(4)
    accelerate()
    assert (bought(4), bought("auto")) == (4 * on_a_cpu, 256 * on_a_cpu)
    assert "a budget of about 2.5" in shortfall(4) and shortfall("auto") is None


def test_workers_that_will_take_a_gpu_get_no_warning_of_the_cpus_budget(key, monkeypatch):
    model, *data = problem("sine")
    plan = make_plan(key, model, Split(*data, None), [10**6], [0], DistanceOptions())
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(
        "jaxtp.sweeps.plan.timing.foresee_shortfall", lambda job, method: "Too little."
    )
    assert not list(shortfalls(plan.tasks))
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    assert list(shortfalls(plan.tasks))


def loop_lengths(fn):
    def within(jaxpr):
        for equation in jaxpr.eqns:
            if equation.primitive.name == "scan":
                yield equation.params["length"]
            for inner in jax.extend.core.jaxprs_in_params(equation.params):
                yield from within(inner)

    return list(within(jax.make_jaxpr(lambda: fn())().jaxpr))


def test_blocks_are_large(accelerate, key):
    wide, keys = target_of(2**20).problem, jax.random.split(key)

    def neurons():
        return random_kernel(
            keys, keys, wide.model.net, (2**20,) * 2, wide.inputs, wide.points, True
        )

    def kernel():
        return Kernel(jaxtp.MLP(2, "erf")).matrix(np.zeros((8192, 1)))

    looped = sum(loop_lengths(neurons)), sum(loop_lengths(kernel))
    accelerate()
    assert looped == (2 * 2**20 // 64, 528)
    assert sum(loop_lengths(neurons)) <= 512 and sum(loop_lengths(kernel)) <= 3


@pytest.mark.parametrize("method", ["hmc", "gibbs"])
def test_the_device_chooses_the_chains(accelerate, key, monkeypatch, method):
    def count(width, **options):
        options = SamplerOptions(method, **{"num_chains": "auto"} | options)
        return choose_sampler(key, Job(target_of(width), options, for_distance=False)).num_chains

    assert count(16) == 4
    accelerate()
    assert (count(16), count(16, num_samples=100), count(16, num_chains=5)) == (256, 8, 5)
    monkeypatch.setenv("JAXTP_MEMORY_GB", "0.005")
    assert 4 <= count(16) < 256


@pytest.mark.parametrize("value", ["many", "4", 0, 2.5, None])
def test_other_numbers_of_chains_are_refused(value):
    with pytest.raises(jaxtp.JaxtpError, match="num_chains must be a whole number"):
        SamplerOptions(num_chains=value)
