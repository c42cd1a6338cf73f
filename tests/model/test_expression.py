"""The expression that a command prints makes the model that it uses."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest

import jaxtp
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, LayerNorm, Residual
from jaxtp.model.description import describe_model
from jaxtp.model.expression import expression_of
from tests.references import DATA

PRIOR = jaxtp.InverseGamma(3.0, 2.0, 0.1)
MODELS = {
    "per layer": lambda: jaxtp.Model(
        jaxtp.MLP(2, ["relu", jaxtp.leaky_relu(0.2)], [1 / 3, 2], 0, readout_bias_var=1e-20),
        jaxtp.Fixed(2.0, np.pi),
    ),
    "many scales": lambda: jaxtp.Model(jaxtp.MLP(input_scale=np.linspace(0, 1, 40)), PRIOR),
    "sequential": lambda: jaxtp.Model(
        jaxtp.Sequential(
            Conv((3, 2), 2.0, 0.1, strides=2, padding="valid"),
            Residual(LayerNorm(), "relu", Conv(3, 0.5, 0.0)),
            "erf",
            AvgPool(2),
            Flatten(),
            Dense(1 / 7, 1.0),
            input_scale=[1.0, 0.5],
        ),
        PRIOR,
    ),
    "mixture": lambda: jaxtp.Model(
        jaxtp.MLP(), jaxtp.ScaleMixture.named("burr_xii", 0.1, c=3, on="sigma", num_nodes=128)
    ),
    "fitted": lambda: jaxtp.load(DATA / "model-v1.npz").model,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_expression_makes_the_same_model(name):
    model = MODELS[name]()
    same = eval(expression_of(model), {"jaxtp": jaxtp})
    assert describe_model(same) == describe_model(model)
    assert eqx.tree_equal(same.net, model.net)


def test_the_expression_is_short_and_plain():
    assert expression_of(jaxtp.Model(jaxtp.MLP(2, "erf", 5, 5), PRIOR)) == (
        "jaxtp.Model(jaxtp.MLP(depth=2, activation='erf', weight_var=5.0, bias_var=5.0), "
        "jaxtp.InverseGamma(a=3.0, b=2.0, noise_ratio=0.1))"
    )
    with pytest.raises(jaxtp.JaxtpError, match="no expression"):
        expression_of(jaxtp.Model(jaxtp.MLP(1, jnp.square), PRIOR))
