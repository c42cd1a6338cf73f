import jax
import numpy as np
import pytest
from numpyro.infer.util import log_density as numpyro_log_density
from scipy import special, stats

import jaxtp
from tests.references import problem


def test_forward_pass_and_log_density_by_hand(key):
    model, x, y, _ = problem("mixed_two_outputs")
    weights = jaxtp.sample_weights(key, model, width=[3, 7, 2], in_size=2, out_size=2)
    h, activations = x, [lambda z: z.clip(0), special.erf, lambda z: z.clip(0), lambda z: z]
    variances = zip([2, 1.5, 2, 1], [0.5, 0.2, 0.1, 1], strict=True)
    for layer, ((w, b), (w_var, b_var)) in enumerate(
        zip(weights.layers, variances, strict=True), 1
    ):
        z = np.sqrt(w_var / len(w)) * h @ np.asarray(w) + np.sqrt(b_var) * np.asarray(b)
        h = activations[layer - 1](z)
        if layer == 2:
            np.testing.assert_allclose(jaxtp.apply(model.net, weights, x, layer=2), z, atol=1e-13)
    sigma2 = np.exp(weights.log_sigma2)
    np.testing.assert_allclose(jaxtp.apply(model.net, weights, x), sigma2**0.5 * h, atol=1e-13)

    joint = sum(stats.norm.logpdf(leaf).sum() for leaf in jax.tree.leaves(weights.layers))
    joint += stats.invgamma(2.5, scale=1.0).logpdf(sigma2)
    joint += stats.norm(sigma2**0.5 * h, (0.3 * sigma2) ** 0.5).logpdf(y).sum()
    assert jax.jit(jaxtp.log_density)(model, weights, x, y) == pytest.approx(joint + np.log(sigma2))

    sites = {"sigma2": sigma2}
    for index, (w, b) in enumerate(weights.layers, 1):
        sites |= {f"w{index}": w, f"b{index}": b}
    value, trace = numpyro_log_density(jaxtp.numpyro_model(model, [3, 7, 2]), (x, y), {}, sites)
    assert value == pytest.approx(joint)
    np.testing.assert_allclose(trace["f"]["value"], sigma2**0.5 * h, atol=1e-13)


def test_prior_draws_of_sigma2(key):
    model = jaxtp.Model(jaxtp.MLP(), jaxtp.InverseGamma(a=3, b=8))
    draw = jax.jit(
        jax.vmap(lambda k: jaxtp.sample_weights(k, model, width=2, in_size=1).log_sigma2)
    )
    sigma2 = np.exp(draw(jax.random.split(key, 20_000)))
    assert model.prior.mean == 4 == jaxtp.condition(model, None, None).sigma2.mean
    assert stats.kstest(sigma2, stats.invgamma(3, scale=8).cdf).pvalue > 1e-3


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: jaxtp.MLP(2, "rleu"), "activation 'rleu'. Did you mean 'relu'"),
        (lambda: jaxtp.MLP(2, weight_var=-1), "weight_var must be finite and zero or positive"),
        (lambda: jaxtp.MLP(2, bias_var=[1, 2, 3]), "bias_var has 3 entries"),
        (lambda: jaxtp.MLP(1, np.tanh), "write it with jax.numpy"),
        (lambda: jaxtp.MLP(0), "depth must be"),
        (lambda: jaxtp.InverseGamma(0, 1), "a must be finite and positive"),
        (lambda: jaxtp.Fixed(1, float("nan")), "noise_var must be finite"),
        (lambda: jaxtp.Model(jaxtp.MLP(), 3), "prior must be"),
        (lambda: jaxtp.leaky_relu("steep"), "slope"),
        (lambda: jaxtp.kernel(jaxtp.MLP(input_scale=[1, 2]), [1.0]), "input_scale has 2"),
        (lambda: jaxtp.kernel(jaxtp.MLP(), ["a"]), "x1 must hold real numbers"),
    ],
)
def test_bad_settings_are_named(build, message):
    with pytest.raises(jaxtp.JaxtpError, match=message):
        build()
