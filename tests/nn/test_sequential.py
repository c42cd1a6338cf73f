"""Making a `Sequential`, what is refused, and the limit's process and the settings with one."""

import dataclasses
import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro.distributions import LogNormal
from numpyro.infer.util import log_density
from scipy import stats

import jaxtp
from jaxtp import JaxtpError, Model, Sequential
from jaxtp.cli.launch import launch
from jaxtp.layers import AvgPool, Conv, Dense, Flatten, GlobalAvgPool, LayerNorm, Residual
from jaxtp.model.description import depth_of, describe_model
from jaxtp.sweeps.plan.experiment import build_experiment
from jaxtp.sweeps.plan.settings import read_settings
from tests.nn.networks import REFERENCES, VECTORS, reference, small
from tests.references import DATA

SLOW = pytest.mark.slow
D, C, PRIOR = Dense(1, 0.1), Conv(3, 1, 0.1), jaxtp.InverseGamma(3.0, 2.0, 0.1)
IMAGES = np.ones((2, 4, 4, 1))


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ((), "needs layers"),
        ((D,), r"Layer 1 \(Dense\): it is the readout"),
        ((D, "relu"), r"Layer 2 \(relu\): the last layer is the readout"),
        (("relu", D, D), r"Layer 1 \(relu\): its input is not Gaussian"),
        ((D, "relu", jnp.cos, D), r"Layer 3 \(an activation\): its input is not Gaussian"),
        ((D, "relu", LayerNorm(), D), r"Layer 3 \(LayerNorm\): its input is not Gaussian"),
        ((C, Flatten(), "erf", D), r"Layer 3 \(erf\): its input is not Gaussian"),
        ((D, "relu", Residual(D), "relu", D), r"Layer 4 \(relu\): its input is not Gaussian"),
        ((D, Residual(D, "erf"), D), r"Layer 2 \(Residual\): its branch is not Gaussian"),
        ((D, Residual(LayerNorm()), D), r"Layer 2 \(Residual\): its branch"),
        ((D, Residual(Residual("erf", D)), D), r"Layer 2 \(Residual\): its branch"),
        ((D, Residual("erf", "erf", D), D), r"Layer 2.2 \(erf\)"),
        ((Residual(D), D), r"Layer 1 \(Residual\): its input has the data's features"),
        ((C, "relu", D), r"Layer 1 \(Conv\).*Put Flatten\(\) or GlobalAvgPool\(\)"),
        ((C, Flatten(), C, D), r"Layer 3 \(Conv\): layer 2 has left it no positions"),
        ((C, Flatten, D), r"Flatten is a class"),
        (([D, "relu", D],), r"unpack a list"),
        ((jaxtp.MLP(), D), r"not a layer"),
    ],
)
def test_a_network_without_a_limit_is_refused_with_the_layer_named(layers, message):
    with pytest.raises(JaxtpError, match=message):
        Sequential(*layers)


@pytest.mark.parametrize(
    ("layers", "x", "width", "message"),
    [
        ((C, Flatten(), D), VECTORS, 2, r"Layer 1 \(Conv\): it takes inputs of shape"),
        ((D, "relu", D), IMAGES, 2, r"Layer 3 \(Dense\): the readout takes a vector"),
        ((Conv((3, 3), 1, 0), Flatten(), D), IMAGES[..., 0], 2, r"Layer 1.*x\[..., None\]"),
        ((C, AvgPool(5), Flatten(), D), IMAGES, 2, r"Layer 2 \(AvgPool\): its window is larger"),
        ((C, Residual(Conv(1, 1, 0, strides=2)), Flatten(), D), IMAGES, 2, "Layer 2.*positions"),
        ((D, Residual("relu", D), D), VECTORS, [2, 3], "Layer 2.*width 2.*width 3"),
        ((D, LayerNorm(), D), VECTORS, 1, r"Layer 2 \(LayerNorm\): one channel"),
        ((D, "relu", D), VECTORS, [2, 2], "there are 1 hidden layers"),
        ((C, Flatten(), D), np.ones((2, 3, 3, 3, 1)), 2, "must have shape"),
    ],
)
def test_inputs_and_widths_that_do_not_fit(key, layers, x, width, message):
    with pytest.raises(JaxtpError, match=message):
        jaxtp.sample_posterior(key, Model(Sequential(*layers), PRIOR), None, None, x, width=width)


def test_what_else_is_refused(key):
    pooled, tied = Sequential(C, "relu", GlobalAvgPool(), D), small("normalised")
    jumping = Sequential(D, LayerNorm(), jnp.sign, D)
    uncertain = Sequential(Dense(LogNormal(0.0, 1.0), 0.1), LayerNorm(), "erf", D)
    for refused, message in [
        (lambda: Conv(0, 1, 0), "window must be a whole number"),
        (lambda: Conv(3, 1, 0, padding="reflect"), "same, valid, circular"),
        (lambda: Conv(32, (3, 3), 1), "takes no width"),
        (lambda: jaxtp.sample_weights(key, Model(pooled, PRIOR), width=2, in_size=()), "One row"),
        (lambda: Dense(-1, 0), "weight_var must be finite"),
        (lambda: jaxtp.kernel(jaxtp.MLP(), IMAGES), "use a Sequential"),
        (lambda: jaxtp.kernel(pooled, IMAGES, IMAGES[:, :3]), r"must be \(rows, 4, 4, 1\)"),
        (lambda: jaxtp.kernel(pooled, IMAGES, layer=1), "has positions"),
        (lambda: jaxtp.kernel(pooled, np.ones((1, 1000, 1000, 1))), "Pooling over 1,000,000"),
        (lambda: jaxtp.kernel(pooled, IMAGES, kind="nkt"), "nngp, ntk"),
        (lambda: jaxtp.kernel(jaxtp.MLP(1, jnp.sign), VECTORS, kind="ntk"), "has a jump"),
        (lambda: jaxtp.kernel(pooled, IMAGES, kind="ntk", method="monte_carlo", key=key), "Monte"),
        (lambda: jaxtp.expand(key, Model(jumping, PRIOR), *tied[1:]), "activation that jumps"),
        (lambda: jaxtp.expand(key, Model(uncertain, PRIOR), *tied[1:]), "together with priors"),
        (lambda: jaxtp.proportional_limit(*tied[:3], width=4), "Dense layers and activations"),
    ]:
        with pytest.raises(JaxtpError, match=message):
            refused()


@pytest.mark.parametrize("name", REFERENCES)
def test_it_is_saved_pickled_and_printed_whole(name, tmp_path):
    net, _ = reference(name)
    model = Model(net, PRIOR)
    jaxtp.save(tmp_path / "model", model)
    names = {"Sequential": Sequential, **vars(jaxtp.layers)}
    copies = (
        jaxtp.load(tmp_path / "model").net,
        pickle.loads(pickle.dumps(net)),
        eval(repr(net), names),
    )
    for same in (*copies, Sequential(*net.layers)):
        assert jax.tree.structure(same) == jax.tree.structure(net)
        assert describe_model(Model(same, PRIOR))["layers"] == REFERENCES[name]["layers"]
    assert depth_of(describe_model(model)) == net.depth


def test_what_was_saved_in_format_version_1_opens():
    model, (_, x) = jaxtp.load(DATA / "sequential-v1.npz"), reference("conv_pool")
    np.testing.assert_allclose(jaxtp.kernel(model.net, x), REFERENCES["conv_pool"]["nngp"], 1e-9)


def test_the_process_on_images_with_a_mask():
    net, x = reference("conv_pool")
    k, y = np.array(REFERENCES["conv_pool"]["nngp"]), np.array([0.5, np.nan, -1.0])
    padded = np.concatenate([x[:1], np.nan * x[:1], x[1:2]])
    limit = jaxtp.condition(Model(net, jaxtp.Fixed(1.0, 0.1)), padded, y, mask=np.isfinite(y))
    noisy = k[:2, :2] + 0.1 * np.eye(2)
    np.testing.assert_allclose(
        limit.log_evidence, stats.multivariate_normal(cov=noisy).logpdf(y[::2])
    )
    np.testing.assert_allclose(
        limit.predict(x[2:]).mean, k[2:, :2] @ np.linalg.solve(noisy, y[::2])
    )


def test_the_weight_space_densities(key):
    model, x, y, _ = small("convolutional")
    weights = jaxtp.sample_weights(key, model, width=[3, 2], in_size=x.shape[1:])
    assert [w.shape for w, _ in weights.layers] == [(3, 1, 3), (2, 3, 2), (4, 1)]
    sites = {"sigma2": jnp.exp(weights.log_sigma2)}
    for number, (w, b) in enumerate(weights.layers, 1):
        sites |= {f"w{number}": w, f"b{number}": b}
    expected, _ = log_density(jaxtp.numpyro_model(model, [3, 2]), (x, y), {}, sites)
    np.testing.assert_allclose(
        jaxtp.log_density(model, weights, x, y), expected + weights.log_sigma2
    )
    with pytest.raises(JaxtpError, match=r"weights of layer 3 have shape \(4, 1\).*needs \(2, 1\)"):
        jaxtp.apply(model.net, weights, x[:, :2])
    of_images = ((np.ones((3, 3, 1, 3)), np.ones(3)), *weights.layers[1:])
    with pytest.raises(JaxtpError, match=r"weights of layer 1 have shape \(3, 3, 1, 3\)"):
        jaxtp.apply(model.net, weights._replace(layers=of_images), x)


@SLOW
@pytest.mark.filterwarnings("ignore::jaxtp.FitWarning")
def test_fit_finds_the_channel_that_matters():
    random = np.random.default_rng(0)
    x = random.normal(size=(60, 5, 2))
    y = np.abs(x[..., 0]).mean(axis=1) + 0.02 * random.normal(size=60)
    start = Model(Sequential(Conv(2, 2, 0.1), "relu", GlobalAvgPool(), D), PRIOR)
    best = jaxtp.fit(start, x, (y - y.mean()) / y.std())
    assert best.model.net.input_scale[0] > 5 * best.model.net.input_scale[1]
    assert best.model.net.layers[0].weight_var == best.model.net.weight_var[0] != 2


LAYERS = """layers = [
  {layer = "Conv", window = 2, weight_var = 2, bias_var = 0.1},
  {layer = "Residual", layers = ["relu", {layer = "Dense", weight_var = 1, bias_var = 0}]},
  "erf", "GlobalAvgPool", {layer = "Dense", weight_var = 1, bias_var = 1},
]"""


@pytest.fixture
def settings(tmp_path):
    random = np.random.default_rng(0)
    x = random.normal(size=(30, 4, 2)) * [1, 50]
    y = np.column_stack([x[..., 0].max(axis=1), 5 + 3 * x[:, 0, 0]])
    np.savez(tmp_path / "data.npz", x=x, y=y[:, 0], both=y, text=["a"] * 30, objects=[None] * 30)

    def read(model=LAYERS, data=""):
        text = 'out = "sweep"\nwidths = [4, 16]\nexpansion = false\n'
        text += f'[data]\npath = "data.npz"\nrows = 4\ntest_rows = 2\n{data}\n[model]\n{model}'
        (tmp_path / "sweep.toml").write_text(text)
        return read_settings(tmp_path / "sweep.toml")

    return read


def test_a_settings_file_lists_layers_and_takes_arrays(settings):
    experiment = build_experiment(settings(data='target = "both"'))
    assert repr(experiment.models["default"].net) == (
        "Sequential(Conv(2, 2, 0.1, strides=1, padding='same'), Residual('relu', Dense(1, 0)), "
        "'erf', GlobalAvgPool(), Dense(1, 1))"
    )
    x, y, x_test, *_ = experiment.data["default"]
    assert x_test.shape == (2, 4, 2) and "a sequence of length 4; channels: 2" in experiment.about
    np.testing.assert_allclose(
        [*x.std(axis=(0, 1)), y.std(), *y.mean(axis=0)], [1, 1, 1, 0, 0], atol=1e-12
    )


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (f"{LAYERS}\ndepth = 3", "", "depth would have no effect: the model lists its layers"),
        ('layers = [{layer = "Dens"}]', "", "entry 1 of layers.*Did you mean 'Dense'"),
        (
            'layers = ["relu", "Dense"]',
            "",
            "entry 2 of layers: Dense needs weight_var and bias_var",
        ),
        ('layers = [{layer = "Flatten", size = 2}]', "", "Flatten has no 'size'"),
        ("layers = [3]", "", "model.layers must be a list.*a table in braces"),
        (LAYERS, 'target = "z"', "no array named 'z'. It has: x, y, both"),
        (LAYERS, 'target = "text"', "y must hold real numbers"),
        (LAYERS, 'target = "objects"', "not an archive of numbers"),
    ],
)
def test_mistakes_in_the_settings_are_named(settings, model, data, message):
    with pytest.raises(JaxtpError, match=message):
        build_experiment(settings(model, data))


@SLOW
def test_a_sweep_of_sequences_is_scored_reported_and_resumed(settings, tmp_path, computed, capsys):
    for _ in range(2):
        launch(settings(), shard=None, dry_run=False, details=True)
    assert len(computed) == 2 and "nll_shift" in capsys.readouterr().out
    narrow, wide = jaxtp.load(tmp_path / "sweep").table.itertuples()
    assert wide.marginal < narrow.marginal / 2 and np.isfinite(wide.nll)


def test_a_field_of_an_mlp_can_be_replaced():
    replaced = dataclasses.replace(jaxtp.MLP(2), bias_var=0.3, activation="relu")
    assert eqx.tree_equal(replaced, jaxtp.MLP(2, "relu", bias_var=0.3))
