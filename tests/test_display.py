"""What a notebook shows."""

import equinox as eqx
import jax
import pytest

import jaxtp
from jaxtp._numerics.estimate import Estimate, to_its_error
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


def test_a_gap_prints_as_a_table():
    gap = jaxtp.load(DATA / "results-v1" / "gap.npz")
    rows = {line.split()[0]: line.split()[1:] for line in str(gap).splitlines()[1:]}
    assert float(rows["marginal"][0]) == pytest.approx(gap.marginal.value, rel=0.01)
    assert rows["sinkhorn"][-2:] == ["not", "resolved"] and len(rows["joint_upper"]) == 3


@pytest.mark.parametrize(
    ("spec", "text"),
    [
        ("", "1.23 ± 0.046"),
        (".3f", "1.235 ± 0.046"),
        ("+.1e", "+1.2e+00 ± 4.6e-02"),
        (".0%", "123% ± 5%"),
        (">14", "  1.23 ± 0.046"),
        (">12.1f", "   1.2 ± 0.0"),
    ],
)
def test_an_estimate_takes_a_format(spec, text):
    assert format(Estimate(1.23456, 0.0456), spec) == text


def test_an_estimate_converts_and_rounds_to_its_error():
    assert float(Estimate(1.5, 0.1)) == 1.5
    assert to_its_error(Estimate(-1590.237, 0.183)) == "-1590.24 ± 0.18"
    assert to_its_error(Estimate(0.9, 0.0)) == "0.9 ± 0"
