"""Jobs whose numbers must not depend on the device. As a program, it runs them on a simulated one.

That is four CPU devices which jaxtp takes for accelerators: it vectorises, shards, and uses an
accelerator's batches and blocks.
"""

import sys
import warnings
from pathlib import Path

import jax
import numpy as np

import jaxtp
from jaxtp._core import devices
from jaxtp.distance.gap import DISTANCES
from tests.nn.networks import small
from tests.references import problem

MODEL, X, Y, X_TEST = problem("sine")
SMALL = MODEL, X[::2], Y[::2], X_TEST[::3]
EVERY_BLOCK = 4096 + 256 + 70


def draws(key, **options):
    drawn = jaxtp.sample_posterior(key, *SMALL, **options)
    return {"f": drawn.f, "sigma2": drawn.sigma2, "ess": drawn.diagnostics.ess}


def importance(key):
    return draws(key, width=[EVERY_BLOCK, 300], method="importance", num_samples=100)


def chains(key, method):
    return draws(key, width=8, method=method, num_chains=32, num_warmup=6, num_samples=100)


def evidence(key):
    options = {"width": 8, "method": "hmc", "num_chains": 2, "num_warmup": 2, "num_samples": 16}
    drawn = jaxtp.sample_posterior(key, *SMALL, log_evidence=True, **options)
    return {"f": drawn.f, "log_evidence": drawn.log_evidence}


def distances(key):
    gap = jaxtp.distance_to_limit(key, *SMALL, width=256, num_samples=500, num_transport_samples=32)
    return {name: getattr(gap, name) for name in DISTANCES}


def expansion(key):
    term = jaxtp.expand(key, *SMALL, rtol=0.5)
    names = "marginal", "joint_lower", "joint_upper", "mean_shift", "kernel_shift"
    return {name: getattr(term, name) for name in names}


def kernels(key):
    x = np.random.default_rng(0).normal(size=(300, 2))
    return {
        "closed_form": jaxtp.kernel(jaxtp.MLP(2, "erf"), x),
        "quadrature": jaxtp.kernel(jaxtp.MLP(1, "elu"), x[:70]),
        "monte_carlo": jaxtp.kernel(
            jaxtp.MLP(1, "elu"), x, method="monte_carlo", key=key, num_samples=512
        ),
    }


def convolution(key):
    model, *data = small("convolutional")
    drawn = jaxtp.sample_posterior(key, model, *data, width=4, method="importance", num_samples=100)
    return {
        "f": drawn.f,
        "tangent": jaxtp.kernel(model.net, np.tile(data[0], (70, 1, 1)), kind="ntk"),
        "term": jaxtp.expand(key, model, *data, rtol=0.5).mean_shift,
    }


CASES = {
    "importance": importance,
    "hmc": lambda key: chains(key, "hmc"),
    "gibbs": lambda key: chains(key, "gibbs"),
    "evidence": evidence,
    "distances": distances,
    "expansion": expansion,
    "kernels": kernels,
    "convolution": convolution,
}


def results(name, key):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxtp.SamplerWarning)  # The runs are very short.
        return {figure: np.asarray(value) for figure, value in CASES[name](key).items()}


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_x64", True)
    devices._is_accelerator = lambda device: True
    for case in CASES:
        # A user's own mesh, and a key on one of its devices, must change nothing.
        placed = jax.device_put(jax.random.key(0), jax.devices()[3])
        with jax.set_mesh(jax.make_mesh((2, 2), ("rows", "columns"))):
            np.savez(Path(sys.argv[1], case), **results(case, placed))
