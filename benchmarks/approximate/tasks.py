"""The problems, and what a method is given."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxtp
from benchmarks.common import uci_table

TRAINING, VALIDATION, TEST = 100, 200, 16


class Task(NamedTuple):
    """A posterior to approximate at `x_test`. A method may be tuned on the validation rows."""

    model: jaxtp.Model
    x: np.ndarray
    y: np.ndarray
    x_test: np.ndarray
    x_validation: np.ndarray
    y_validation: np.ndarray
    width: int

    def prior_draw(self, key):
        """Whitened layers. Under the prior, each entry is standard normal."""
        in_size = self.x.shape[1]
        return jaxtp.sample_weights(key, self.model, width=self.width, in_size=in_size).layers

    def outputs(self, layers, x):
        """f, with any leading axes of the layers first."""
        weights = jaxtp.Weights(layers, jnp.log(self.model.prior.variance))
        return jaxtp.apply(self.model.net, weights, x)

    def log_likelihoods(self, f, y):
        """ln p(y | f) of each row."""
        noise_var = self.model.prior.variance * self.model.prior.noise_ratio
        return self.model.likelihood.to_numpyro(f, noise_var).log_prob(y)

    def log_posterior(self, layers, rows=slice(None)):
        """Up to a constant. Some of the rows give an unbiased estimate of it."""
        x, y = jnp.asarray(self.x)[rows], jnp.asarray(self.y)[rows]
        fit = len(self.x) * self.log_likelihoods(self.outputs(layers, x), y).mean()
        return fit - sum(jnp.sum(each**2) for each in jax.tree.leaves(layers)) / 2

    def validation_score(self, layers, pooled=jax.nn.logmeanexp):
        """The mean log density, `pooled` over these draws. A run that has blown up is the worst."""
        f = self.outputs(layers, self.x_validation)
        if not np.isfinite(f).all():
            return -np.inf
        return float(pooled(self.log_likelihoods(f, self.y_validation), axis=0).mean())


def _task(model, x, y, width, scale_targets):
    order = np.random.default_rng(0).permutation(len(x))
    train, validation, test, _ = np.split(order, np.cumsum([TRAINING, VALIDATION, TEST]))
    x = (x - x[train].mean(axis=0)) / x[train].std(axis=0)
    if scale_targets:
        y = (y - y[train].mean()) / y[train].std()
    return Task(model, x[train], y[train], x[test], x[validation], y[validation], width)


def regression(uci, width):
    """The strength of concrete."""
    table = uci_table(uci, "concrete")
    model = jaxtp.Model(jaxtp.MLP(1, "relu", 2.0, 0.5), jaxtp.Fixed(1.0, 0.1))
    return _task(model, table[:, :-1], table[:, -1], width, scale_targets=True)


def classification(uci, width):
    """scikit-learn's breast cancer table, by the means of its ten measurements."""
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)
    net = jaxtp.MLP(1, "tanh", 2.0, 0.5)
    model = jaxtp.Model(net, jaxtp.Fixed(9.0), jaxtp.likelihoods.Bernoulli())
    return _task(model, x[:, :10], y, width, scale_targets=False)


PROBLEMS = {"regression": regression, "classification": classification}
