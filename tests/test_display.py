"""What a notebook shows."""

import dataclasses

import equinox as eqx
import jax
import pytest

import jaxtp
from jaxtp._numerics.estimate import Estimate
from tests.references import DATA, problem

MODEL, X, Y, X_TEST = problem("sine")


def test_models_and_laws_print_their_numbers():
    assert repr(MODEL.prior) == "InverseGamma(a=3, b=2, noise_ratio=0.1)"
    rebuilt = eval(repr(MODEL), {name: getattr(jaxtp, name) for name in dir(jaxtp)})
    assert eqx.tree_equal(rebuilt, MODEL)
    limit = jaxtp.condition(MODEL, X, Y)
    law = limit.predict(X_TEST)
    assert f"loc=[{law.loc[0]:.6g}, " in repr(law) and "StandardT(df=14)" in repr(law)
    assert f"log_evidence={limit.log_evidence:.6g}" in repr(limit)
    assert "f64" not in f"{limit} {law} {limit.joint(X_TEST)} {limit.sigma2}"
    assert len(repr(limit.predict(jax.numpy.linspace(0, 1, 1000)))) < 300


def test_a_traced_model_prints():
    shown = []
    jax.eval_shape(lambda model: shown.append(repr(model)), MODEL)
    assert "depth=2" in shown[0]


def test_a_gap_says_what_its_main_figures_are():
    gap = jaxtp.load(DATA / "results-v1" / "gap.npz")
    units, joint, marginal, _ = str(gap).splitlines()
    assert "to its limit, in the units of its outputs" in units and marginal.endswith(
        f"on average: {gap.marginal}"
    )
    assert joint.endswith(f"together: from {gap.joint_lower} to {gap.joint_upper}")
    doubted = dataclasses.replace(gap, unresolved={"joint_upper": ("It is noise.",)})
    assert f"{gap.joint_upper} (not resolved)" in str(doubted) and "It is noise." in str(doubted)
    assert f"at least {gap.joint_lower}" in str(dataclasses.replace(gap, joint_upper=None))


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("", "1.235 ± 0.046"),
        (".3f", "1.235 ± 0.046"),
        ("+.1e", "+1.2e+00 ± 4.6e-02"),
        (".0%", "123% ± 5%"),
        (">14", " 1.235 ± 0.046"),
        (">12.1f", "   1.2 ± 0.0"),
    ],
)
def test_an_estimate_takes_a_format(spec, text):
    assert format(Estimate(1.23456, 0.0456), spec) == text


def test_an_estimate_converts():
    assert float(Estimate(1.5, 0.1)) == 1.5


@pytest.mark.parametrize(
    ("value", "se", "text"),
    [
        (-1234.567, 0.02, "-1234.567 ± 0.020"),
        (-123.456, 0.01, "-123.456 ± 0.010"),
        (0.123456, 0.0999, "0.12 ± 0.10"),
        (-0.0004, 0.25, "0.00 ± 0.25"),
        (123456.7, 1234.0, "123500 ± 1200"),
        (3.14159e-5, 8.2e-7, "3.142e-05 ± 8.2e-07"),
        (9.9999e-9, 1e-10, "1.000e-08 ± 1.0e-10"),
        (1e-20, 1e-10, "0 ± 1.0e-10"),
        (1.234567e12, 2e8, "1.23457e+12 ± 2.0e+08"),
        (-1234.567, 0.0, "-1234.567 ± 0"),
        (0.9, 1e-17, "0.9 ± 1e-17"),
        (0.0, 0.0, "0 ± 0"),
        (1.5, float("inf"), "1.5 ± inf"),
        (float("nan"), 0.1, "nan ± 0.1"),
    ],
)
def test_a_value_has_the_digits_that_its_error_calls_for(value, se, text):
    estimate = Estimate(value, se)
    assert str(estimate) == f"{estimate}" == text
    gap = jaxtp.load(DATA / "results-v1" / "gap.npz")
    assert str(dataclasses.replace(gap, observed={"own": estimate})).endswith(text)
