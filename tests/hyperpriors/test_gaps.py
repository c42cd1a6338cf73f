"""The paired gap and the 1/n term under priors on the fields."""

import numpy as np
import pytest
from numpyro.distributions import InverseGamma

import jaxtp
from jaxtp.likelihoods import Bernoulli
from tests.commands import report_of
from tests.hyperpriors.problems import ANSWERS, other_problems, problem

pytestmark = pytest.mark.slow


def apart(one, other, times=1):
    return abs(times * one[0] - other[0]) / np.hypot(times * one[1], other[1])


@pytest.mark.parametrize("name", ANSWERS)
def test_the_term_and_the_sampled_gap_match_the_reference(key, name):
    expected = ANSWERS[name]["times_width"]["1024"]["marginal"]
    gap = jaxtp.distance_to_limit(key, *problem(name), width=1024, rtol=0.05)
    assert gap.resolved and gap.marginal.se < 0.05 * gap.marginal.value
    assert apart(gap.marginal, expected, 1024) < 4 < apart(gap.marginal, expected, 1400)
    assert apart(jaxtp.expand(key, *problem(name)).marginal, expected) < 4


@pytest.mark.parametrize("name", ["classes", "images"])
def test_the_term_is_the_width_times_the_gap(key, name):
    gap = jaxtp.distance_to_limit(key, *other_problems()[name], width=128, rtol=0.08)
    term = jaxtp.expand(key, *other_problems()[name], rtol=0.08)
    assert apart(gap.marginal, term.marginal, 128) < 4 < apart(gap.marginal, term.marginal, 256)


@pytest.mark.filterwarnings("ignore::jaxtp.SamplerWarning")
def test_with_no_mean_a_sweep_has_a_total_variation_and_no_w1(key, tmp_path):
    net = jaxtp.MLP(1, "erf", readout_weight_var=InverseGamma(0.4, 1.0))
    model = jaxtp.Model(net, jaxtp.Fixed(1.0), Bernoulli())
    data = None, None, np.array([-1.0, 0.5])
    gap = jaxtp.distance_to_limit(key, model, *data, width=4, num_samples=500)
    assert gap.marginal is None and "no mean" in str(gap) and gap.total_variation is not None
    jaxtp.save(tmp_path / "gap.npz", gap)
    assert jaxtp.load(tmp_path / "gap.npz") == gap
    with pytest.raises(ValueError, match="no mean"):
        jaxtp.expand(key, model, *data)
    study = jaxtp.sweep(key, model, *data, widths=[4], num_samples=500, out=tmp_path / "out")
    first, second, *_ = report_of(study).splitlines()
    assert first.startswith("Slope of the total variation") and "no mean" in second
