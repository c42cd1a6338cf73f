"""The shifts that `expand` predicts, measured by importance sampling at a large width."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxtp
from jaxtp._core.options.sampling import SamplerOptions
from jaxtp._core.precision import driver_precision, to_host
from jaxtp._numerics.estimate import group_sums, jackknife_mean
from jaxtp._numerics.statistics import normalised
from jaxtp.distance.marginal.cdfs import LawSide
from jaxtp.distance.marginal.distance import marginal_distance
from jaxtp.extend import Observable
from jaxtp.finite.problem import build_problem
from jaxtp.finite.run.driver import start_run
from jaxtp.model.laws.law import Components, Law

GROUPS = 64
STUDENT, GAUSSIAN = jaxtp.InverseGamma(3.0, 2.0, 0.1), jaxtp.Fixed(1.0, 0.2)
X = np.array([[0.9, -0.4], [-1.2, 0.3], [0.2, 1.1], [0.7, 0.8], [-0.5, -1.0]])
Y = np.array([0.8, -1.1, 0.1, 1.3, 0.4])
X_TEST = np.array([[0.3, -0.9], [-0.8, 1.2], [1.5, 0.2]])
# Rows 0 and 1 are repeated, 2 is opposite and 3 is parallel. So are two of the test points.
SPECIAL = np.array([X[0], X[0], -X[0], 2 * X[0], X[2]])
SPECIAL_TEST = np.array([X[0], -X[2], X_TEST[1]])


class Case(NamedTuple):
    net: jaxtp.MLP
    prior: object
    widths: tuple
    data: tuple = (X, Y, X_TEST)

    @property
    def problem(self):
        return jaxtp.Model(self.net, self.prior), *self.data


CASES = {
    "tanh, depth 1": Case(jaxtp.MLP(1, "tanh", 4.0, 0.5), GAUSSIAN, (256,)),
    "erf, depth 2": Case(jaxtp.MLP(2, "erf", 3.0, 0.5), STUDENT, (512, 192)),
    "relu, depth 3, special rows": Case(
        jaxtp.MLP(3, ["identity", "relu", "relu"], 2.0, 0.0),
        STUDENT,
        (256, 384, 512),
        (SPECIAL, Y, SPECIAL_TEST),
    ),
    "elu, depth 4": Case(jaxtp.MLP(4, "elu", 1.5, 0.2), GAUSSIAN, (512, 256, 384, 256)),
    "relu, depth 4": Case(jaxtp.MLP(4, "relu", 2.0, 0.1), STUDENT, (512, 384, 768, 512)),
    "tanh, depth 3, special rows": Case(
        jaxtp.MLP(3, "tanh", 3.0, 0.0), STUDENT, (256, 512, 256), (SPECIAL, Y, SPECIAL_TEST)
    ),
    "erf and relu, two outputs": Case(
        jaxtp.MLP(2, ["erf", "relu"], 2.0, 0.3, readout_weight_var=1.5, input_scale=[0.5, 2.0]),
        STUDENT,
        (384, 512),
        (X, np.column_stack([Y, X[:, 0] * X[:, 1]]), X_TEST),
    ),
    "sign, depth 2": Case(jaxtp.MLP(2, jnp.sign, 1.0, 0.3), GAUSSIAN, (192, 256)),
}


class Kernels(Observable):
    name = "kernels"
    is_figure = False

    def observe(self, key, draw):
        rows = draw.points.train
        runs = [run.after.matrix[:, :rows, :rows] for run in draw.layers if run is not None]
        return jnp.concatenate(runs).astype(np.float32)


def limit_kernels(net, x):
    """Each Cˡ of the limit, from the covariance of the layer above it."""
    with jax.enable_x64(True):
        above = [jaxtp.kernel(net, x, layer=layer) for layer in range(2, net.depth + 1)]
        above = np.array([*above, jaxtp.kernel(net, x)])
    weight_var = np.append(np.broadcast_to(net.weight_var, net.depth)[1:], net.readout_weight_var)
    bias_var = np.append(np.broadcast_to(net.bias_var, net.depth)[1:], net.readout_bias_var)
    return (above - bias_var[:, None, None]) / weight_var[:, None, None]


def sampled_shifts(key, case, draws):
    """By the name of each figure of `Shifts`, its value and its error."""
    model, x, y, x_test = case.problem
    options = SamplerOptions(method="importance", num_samples=draws, marginals_only=True)
    with driver_precision() as dtype:
        problem = build_problem(model, x, y, x_test, case.widths, dtype, options)
        run = start_run(key, problem, options, [Kernels()], for_distance=True)
        run.draw()
        process = jaxtp.condition(model, x, problem.y)
        limit, log_evidence = to_host((process.predict(x_test), process.log_evidence))
        sampled_evidence = run.summary().log_evidence
    loc, scale, kernels = run.column(lambda r: (r.loc, r.scale, r.observed["kernels"]))
    weights = normalised(run.log_weights)

    def mean(values):
        weighted = (values.T * weights).T
        return jackknife_mean(group_sums(weighted, GROUPS), group_sums(weights, GROUPS))

    def shift(whole, left_out, of_limit):
        return whole - of_limit, np.sqrt(GROUPS - 1) * left_out.std(axis=0)

    first = mean(loc)
    second = mean(loc**2 + limit.law.variance * scale[..., None] ** 2)
    stds = [np.sqrt(square - centre**2) for centre, square in zip(first, second, strict=True)]
    reference = LawSide.of(Law.single(limit.law, limit.loc, limit.scale))
    side = LawSide(reference.table, Components(weights, loc, scale[..., None]))
    return {
        "mean_shift": shift(*first, limit.loc),
        "std_shift": shift(*stds, limit.std),
        "log_evidence_shift": (sampled_evidence.value - log_evidence, sampled_evidence.se),
        "kernel_shift": shift(*mean(kernels), limit_kernels(model.net, x)),
        "marginal": marginal_distance(side, reference, GROUPS).mean,
    }


def predicted_shifts(shifts):
    """The same from the 1/n term."""
    arrays = ("mean_shift", "std_shift", "kernel_shift")
    figures = {name: (getattr(shifts, name), getattr(shifts, f"{name}_se")) for name in arrays}
    return figures | {"log_evidence_shift": shifts.log_evidence_shift, "marginal": shifts.marginal}


class Agreement(NamedTuple):
    """The largest miss in combined standard errors, and the largest that no shift at all makes."""

    miss: float
    signal: float


def agreement(predicted, sampled):
    value, se, other, other_se = (np.ravel(each) for each in (*predicted, *sampled))
    errors = np.hypot(se, other_se) + 1e-8  # Some entries are exact.
    return Agreement(np.max(np.abs(value - other) / errors), np.max(np.abs(other) / errors))
