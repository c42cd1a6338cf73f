import jax
import numpy as np
import pytest

import jaxtp

AWKWARD = np.array([[0.6, -0.8], [0.6, -0.8], [-0.6, 0.8], [0.3, 0.1], [0.0, 0.0]])
MIX = np.random.default_rng(1).normal(size=(5, 5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "auto") for name in ("relu", "erf", "gelu", "sin", "tanh", "elu", "softplus")),
        ("abs", "quadrature"),
        ("erf", "monte_carlo"),
    ],
)
def test_gradients_at_repeated_opposite_and_zero_rows(key, name, method):
    def total(x, weight_var, bias_var):
        net = jaxtp.MLP(2, name, weight_var, bias_var)
        return (jaxtp.kernel(net, x, method=method, key=key, num_samples=512) * MIX).sum()

    both = jax.jit(jax.value_and_grad(total, (0, 1, 2)))
    for bias_var in (0.0, 0.1):
        gradients = both(AWKWARD, 1.5, bias_var)[1]
        assert all(np.isfinite(each).all() for each in gradients)
        dx = np.random.default_rng(2).normal(size=AWKWARD.shape)
        # Without a bias, a kinked activation has no derivative at a zero row.
        dx[-1] *= bias_var > 0 or name not in ("relu", "abs")
        for direction in [(dx, 0, 0), (0 * dx, 1, 0), (0 * dx, 0, bias_var)]:
            ahead, behind = (
                both(
                    *(
                        v + step * d
                        for v, d in zip((AWKWARD, 1.5, bias_var), direction, strict=True)
                    )
                )[0]
                for step in (1e-6, -1e-6)
            )
            slope = sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))
            assert slope == pytest.approx(float(ahead - behind) / 2e-6, rel=1e-5, abs=1e-6)


@pytest.mark.parametrize("method", ["auto", "monte_carlo"])
def test_a_zero_row_is_exact(key, method):
    net = jaxtp.MLP(1, "softplus", 1.0, 0.0)
    value = jaxtp.kernel(net, np.zeros((1, 2)), method=method, key=key)
    assert value[0, 0] == pytest.approx(1 + np.log(2) ** 2, abs=1e-12)


def plain_erf_kernel(x1, x2):
    k, a, b = x1 @ x2.T / 4, (x1**2).mean(1)[:, None], (x2**2).mean(1)
    for _ in range(3):
        k, a, b = (2 * v + 0.1 for v in (k, a, b))
        pairs = [(k, a, b), (a, a, a), (b, b, b)]
        k, a, b = (
            2 / np.pi * np.arcsin(2 * c / np.sqrt((1 + 2 * u) * (1 + 2 * v))) for c, u, v in pairs
        )
    return k + 1


def test_blocks_match_the_plain_formula_and_its_gradient():
    net, x = jaxtp.MLP(3, "erf", 2.0, 0.1), np.random.default_rng(0).normal(size=(701, 4))
    np.testing.assert_allclose(jaxtp.kernel(net, x), plain_erf_kernel(x, x), 0, 1e-13)
    np.testing.assert_allclose(
        jaxtp.kernel(net, x[:301], x), plain_erf_kernel(x[:301], x), 0, 1e-13
    )
    slope = jax.jit(jax.grad(lambda s: jaxtp.kernel(net, s * x).sum()))(1.0)
    ahead, behind = (plain_erf_kernel(s * x, s * x).sum() for s in (1 + 1e-5, 1 - 1e-5))
    assert slope == pytest.approx((ahead - behind) / 2e-5, rel=1e-6)
    many = np.tile(x, (200, 1))
    np.testing.assert_allclose(
        jaxtp.kernel_diag(net, many), np.tile(np.diag(plain_erf_kernel(x, x)), 200)
    )


def test_precision_follows_jax_and_the_inputs():
    net = jaxtp.MLP(2, "relu")
    exact = jaxtp.kernel(net, AWKWARD)
    assert exact.dtype == np.float64
    assert jaxtp.kernel(net, AWKWARD.astype(np.float32)).dtype == np.float32
    with jax.enable_x64(False):
        single = jaxtp.kernel(net, AWKWARD)
    assert single.dtype == np.float32
    np.testing.assert_allclose(single, exact, 1e-6)


def test_hyperparameters_do_not_recompile_and_depth_does_not_grow_the_program(compilations):
    mapped = jax.jit(jax.vmap(lambda var: jaxtp.kernel(jaxtp.MLP(2, "erf", var), AWKWARD)))
    batch, single = mapped(np.array([1.0, 2.0])), jaxtp.kernel(jaxtp.MLP(2, "erf", 2.0), AWKWARD)
    np.testing.assert_allclose(np.asarray(batch)[1], single)
    before = compilations()
    mapped(np.array([3.0, 4.0]))
    jaxtp.kernel(jaxtp.MLP(2, "erf", 0.3, 7), AWKWARD)
    assert compilations() == before
    # Both are deep: JAX may write short constants into a program, and pass long ones to it.
    lines = [
        jax.jit(jaxtp.kernel).lower(jaxtp.MLP(depth), AWKWARD).as_text().count("\n")
        for depth in (400, 1000)
    ]
    assert lines[0] == lines[1]
