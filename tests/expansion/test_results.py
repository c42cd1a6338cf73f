"""What `expand` answers, warns of and refuses."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp.expansion.text import describe_expansion
from tests.references import problem

MODEL, X, Y, X_TEST = SINE = problem("sine")
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def expansion():
    return jaxtp.expand(jax.random.key(0), *SINE, rtol=0.02)


def test_equal_widths_divide_the_coefficients(expansion):
    shifts = expansion.at(10**9)
    for name in ("marginal", "max_marginal", "joint_lower", "joint_upper", "log_evidence_shift"):
        np.testing.assert_allclose(np.array(getattr(shifts, name)) * 1e9, getattr(expansion, name))
    for name in ("mean_shift", "std_shift", "kernel_shift"):
        for part in (name, f"{name}_se"):
            np.testing.assert_allclose(getattr(shifts, part) * 1e9, getattr(expansion, part))
    assert shifts.mean_shift.shape == (8,) and shifts.kernel_shift.shape == (2, 8, 8)
    assert shifts.max_marginal < shifts.joint_lower < shifts.joint_upper
    assert pickle.loads(pickle.dumps(expansion)).at(10**9).marginal == shifts.marginal


def test_each_layer_has_its_own_share(expansion):
    first, second, both = (expansion.at(w) for w in ([100, 10**12], [10**12, 300], [100, 300]))
    np.testing.assert_allclose(first.mean_shift + second.mean_shift, both.mean_shift, atol=1e-10)
    assert np.abs(second.kernel_shift[0]).max() < 1e-10 < np.abs(first.kernel_shift[1]).min()
    alone = [first.marginal, second.marginal]
    np.testing.assert_allclose(both.marginal_by_layer, alone, rtol=1e-5)


def test_the_width_for_a_tolerance_gives_that_distance(expansion):
    for distance in ("marginal", "joint_upper"):
        answer = expansion.width_for(1e-4, distance=distance)
        assert getattr(expansion.at(answer.width), distance).value == pytest.approx(1e-4, rel=1e-3)
        width, low, high, _ = answer
        assert 0.9 * width < low < width < high < 1.1 * width and answer.predicted


def test_it_warns_below_min_width(expansion):
    least = expansion.min_width
    assert expansion.at(least).resolved
    with pytest.warns(jaxtp.SamplerWarning, match="below min_width"):
        narrow = expansion.at([10**6, least - 1])
    assert not narrow.resolved and "min_width" in narrow.unresolved["joint_upper"][0]
    with pytest.warns(jaxtp.SamplerWarning, match="below min_width"):
        answer = expansion.width_for(0.2)
    assert (answer.low, answer.high) == (1, least)


def test_min_width_is_near_where_sampling_agrees(expansion):
    # At widths 8 and 32 the references put the term 35% and 12% above the distance.
    assert 8 < expansion.min_width < 4 * 16


def test_the_text_says_what_the_numbers_do(expansion):
    text = describe_expansion(expansion, 0.001, [[64, 4096]])
    most = np.argmax([share.value for share in expansion.marginal_by_layer]) + 1
    assert f"Hidden layer {most} matters most" in text and "less evidence" in text
    assert f"width {expansion.width_for(0.001).width:,} " in text and "64x4096" in text
    assert "too narrow" not in text and "too narrow" in describe_expansion(expansion, 0.5, [])


def test_a_key_gives_the_same_answer_with_or_without_kernels(expansion):
    again = jaxtp.expand(jax.random.key(0), *SINE, rtol=0.02, keep_kernels=False)
    assert again.marginal == expansion.marginal and again.kernel_shift is None


def test_a_spent_budget_is_not_resolved(key):
    with pytest.warns(jaxtp.SamplerWarning, match="budget was spent"):
        short = jaxtp.expand(key, *SINE, rtol=1e-4, budget=1e-3)
    assert not short.resolved and not short.at(1000).resolved


@pytest.mark.slow
def test_a_network_that_is_its_limit_stops_at_once(key):
    constant = jaxtp.Model(jaxtp.MLP(2, "erf", 5.0, 5.0, readout_weight_var=0.0), MODEL.prior)
    expansion = jaxtp.expand(key, constant, X, Y, X_TEST)
    assert expansion.resolved and expansion.marginal.value < 1e-12


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"net": jaxtp.MLP(2, jax.nn.hard_tanh)}, "kink away from zero"),
        ({"prior": jaxtp.InverseGamma(3.0, 2.0, 1e-9)}, "rounding biases"),
    ],
)
def test_rough_derivatives_are_not_resolved(key, change, message):
    with pytest.warns(jaxtp.SamplerWarning, match=message):
        assert not jaxtp.expand(key, *changed(**change), rtol=0.5).resolved


@pytest.mark.slow
def test_a_jump_between_close_rows_raises_min_width(key):
    model, close = jaxtp.Model(jaxtp.MLP(2, jnp.sign, 1.0, 0.1), MODEL.prior), X.copy()
    close[1] = close[0] + 1e-3
    apart, near = (jaxtp.expand(key, model, x, Y, X_TEST, rtol=0.2) for x in (X, close))
    assert near.min_width > max(10 * apart.min_width, 2000)  # One neuron in 10⁴ parts the rows.


def test_rare_neurons_leave_the_upper_bound_unresolved(key):
    saturated = jaxtp.expand(key, MODEL, 1e4 * X, Y, 1e4 * X_TEST)
    assert list(saturated.unresolved) == ["joint_upper"]
    with pytest.warns(jaxtp.SamplerWarning, match="joint_upper is not resolved"):
        saturated.width_for(1e-8, distance="joint_upper")
    assert saturated.joint_lower.value < 8 * saturated.max_marginal.value


@pytest.mark.slow
def test_heavy_tails_have_no_spread_and_no_upper_bound(key):
    heavy = jaxtp.Model(MODEL.net, jaxtp.InverseGamma(0.9, 1.0))
    expansion = jaxtp.expand(key, heavy, None, None, X_TEST, out_size=2)
    assert expansion.mean_shift.shape == (8, 2) and expansion.joint_lower.value > 0
    assert expansion.std_shift is None and expansion.joint_upper is None
    with pytest.raises(jaxtp.JaxtpError, match="tails are too heavy"):
        expansion.width_for(0.01, distance="joint_upper")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda key: jaxtp.expand(key, *SINE, rtol=0), "rtol must be finite and positive"),
        (lambda key: jaxtp.expand(key, MODEL, X, Y, np.zeros(1025)), "at most 1,024 test points"),
        (lambda key: jaxtp.expand(key, MODEL, *np.zeros((2, 10**6)), X_TEST), "Use fewer rows"),
        (
            lambda key: jaxtp.expand(key, MODEL, *np.zeros((2, 10**6)), X_TEST, keep_kernels=True),
            "keep_kernels=False",
        ),
        (lambda key: jaxtp.expand(key, *SINE, rtol=5), "give 0.05"),
        (lambda key: jaxtp.expand(key, MODEL.net, X, Y, X_TEST), "must be a jaxtp.Model"),
        (lambda key: jaxtp.expand(key, *changed(prior=jaxtp.Fixed(1, 0))), "noise-free"),
        (lambda key: jaxtp.expand(key, *changed(net=jaxtp.MLP(1, jnp.log))), "NaN|singular"),
    ],
)
def test_bad_input_is_refused(key, call, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        call(key)


def changed(net=MODEL.net, prior=MODEL.prior):
    return jaxtp.Model(net, prior), X, Y, X_TEST


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda expansion: expansion.at([64, 64, 64]), "there are 2 hidden layers"),
        (lambda expansion: expansion.at(0), "at least 1"),
        (lambda expansion: expansion.at(10**23), "past the limit"),
        (lambda expansion: expansion.width_for(0), "positive"),
        (lambda expansion: expansion.width_for(1e-30), "Raise the tolerance"),
        (lambda expansion: expansion.width_for(0.1, distance="joint"), "Did you mean"),
    ],
)
def test_bad_questions_are_refused(expansion, call, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        call(expansion)
