import dataclasses
import json

import jax
import numpy as np
import pytest

import jaxtp
from jaxtp.io.files import read_archive, write_archive
from tests.references import DATA, problem

pytestmark = pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
SINE = problem("sine")
STORED = DATA / "results-v1"


def copied(path, result):
    jaxtp.save(path / "result.npz", result)
    return jaxtp.load(path / "result.npz")


def assert_same(found, expected):
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    jax.tree.map(np.testing.assert_array_equal, found, expected)


def figures_of(result):
    """What a user reads from a result."""
    if isinstance(result, jaxtp.Expansion):
        shifts = result.at([512, 2048])
        names = "marginal", "joint_lower", "std_shift", "kernel_shift", "kernel_shift_se"
        return {name: getattr(shifts, name) for name in names} | {"min_width": result.min_width}
    fields = {f.name: getattr(result, f.name) for f in dataclasses.fields(result)}
    if fields.pop("_trace", None) is None:
        return fields
    data = result.to_arviz()
    return fields | {
        "predictive": result.predictive.components(),
        "noisy_predictive": result.noisy_predictive.components(),
        "log_likelihood": np.asarray(data.log_likelihood["y"]),
        "sample_stats": {name: np.asarray(each) for name, each in data.sample_stats.items()},
    }


@pytest.mark.parametrize(
    "make",
    [
        lambda key: jaxtp.sample_posterior(key, *SINE, width=128, num_samples=100),
        lambda key: jaxtp.distance_to_limit(key, *SINE, width=64, num_transport_samples=32),
        lambda key: jaxtp.distance_to_limit(key, *SINE, width=64, marginals_only=True),
        lambda key: jaxtp.expand(key, *SINE),
    ],
    ids=["draws", "gap", "marginal gap", "expansion"],
)
def test_a_result_comes_back_whole(key, tmp_path, make):
    result = make(key)
    again = copied(tmp_path, result)
    assert_same(figures_of(again), figures_of(result))
    assert repr(again) == repr(result)


def test_the_priors_draws_come_back(key, tmp_path):
    model = jaxtp.Model(SINE[0].net, jaxtp.Fixed(1.0, 0.1))
    draws = jaxtp.sample_posterior(key, model, None, None, SINE[3], width=4, out_size=2)
    again = copied(tmp_path, draws)
    assert_same(again.predictive.components(), draws.predictive.components())
    assert np.asarray(again.to_arviz().posterior["f"]).shape == (1, 4000, 8, 2)


def test_results_of_format_version_1_open(tmp_path):
    expected = json.loads((STORED / "expected.json").read_text())
    draws, gap, expansion = (jaxtp.load(STORED / f"{n}.npz") for n in ("draws", "gap", "expansion"))
    assert draws.num_chains == 4 and draws.kernels.shape == (2, 8, 8)
    found = {
        "noisy_std": draws.noisy_predictive.std,
        "f": jaxtp.apply(SINE[0].net, draws.weights, SINE[3])[-1],
        "n_steps": np.asarray(draws.to_arviz().sample_stats["n_steps"])[:, -1],
        "joint_upper": gap.joint_upper,
        "std_shift": gap.std_shift,
        "term": expansion.at([512, 2048]).marginal,
        "kernel_shift": expansion.kernel_shift[1, 0],
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-6)
    assert_same(figures_of(copied(tmp_path, draws)), figures_of(draws))


def test_refusals(tmp_path):
    header, arrays = read_archive(STORED / "draws.npz")
    for change, kept, message in [
        ({"format_version": 3}, arrays, "version 3.*Upgrade"),
        ({"result": "forecast"}, arrays, "Upgrade"),
        ({}, {}, "damaged"),
    ]:
        write_archive(tmp_path / "changed", header | change, kept)
        with pytest.raises(jaxtp.JaxtpError, match=message):
            jaxtp.load(tmp_path / "changed")
    with pytest.raises(jaxtp.JaxtpError, match="or an Expansion can be saved, got Shifts"):
        jaxtp.save(tmp_path / "shifts", jaxtp.load(STORED / "expansion.npz").at(1000))
