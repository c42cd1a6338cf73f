"""Exact draws from the posterior of a finite network."""

import dataclasses
from typing import Any

import numpy as np

from jaxtp._runtime.errors import JaxtpError
from jaxtp._runtime.precision import Array, driver_precision
from jaxtp._runtime.progress import show_progress
from jaxtp.finite.choice import choose_sampler
from jaxtp.finite.diagnostics import Diagnostics
from jaxtp.finite.driver import Run
from jaxtp.finite.mixture import Mixture
from jaxtp.finite.problem import NUM_CHAINS, NUM_SAMPLES, Options, Problem, build_problem
from jaxtp.finite.statistics import Estimate
from jaxtp.model.checks import as_key
from jaxtp.model.model import Model
from jaxtp.model.standard_laws import StandardLaw
from jaxtp.model.weights import Weights


@dataclasses.dataclass(frozen=True, repr=False)
class Draws:
    """The result of `sample_posterior`: equally weighted draws, with chains end to end.

    Attributes:
        f: Shape (num_samples, points[, outputs]); `None` with `marginals_only`.
        sigma2: Shape (num_samples,).
        predictive: The marginal laws of f, which are more precise than statistics of `f`.
        weights: With `keep_weights`, `Weights` with the draws on a first axis.
        log_evidence: The finite network's ln p(y | x), with `value` and `se`. Only
            `importance` estimates it; otherwise it is `None`.
        diagnostics: Whether to trust the draws.
        num_chains: The number of chains; one for `importance`.
        x_test: The test inputs, as a matrix.
    """

    f: Any
    sigma2: np.ndarray
    predictive: Mixture
    weights: Weights | None
    log_evidence: Estimate | None
    diagnostics: Diagnostics
    num_chains: int
    x_test: np.ndarray

    def __repr__(self) -> str:
        return f"<{len(self.sigma2)} draws at {len(self.x_test)} points, {self.diagnostics}>"

    def to_arviz(self) -> Any:
        """`f` and `sigma2` for ArviZ, as the group `posterior` with axes (chain, draw, …)."""
        try:
            import arviz
        except ImportError:
            raise JaxtpError(
                "to_arviz needs ArviZ: install jaxtp with its extra, [arviz]."
            ) from None
        named = {"sigma2": self.sigma2} | ({} if self.f is None else {"f": self.f})
        posterior = {name: by_chain(values, self.num_chains) for name, values in named.items()}
        dims = {} if self.f is None else {"f": ["point", "output"][: self.f.ndim - 1]}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=posterior, dims=dims)
        return arviz.from_dict({"posterior": posterior}, dims=dims)


def by_chain(values: np.ndarray, num_chains: int) -> np.ndarray:
    """(chains, draws, …) from chains end to end. The first ones may have a draw to spare."""
    length = len(values) // num_chains
    return np.stack([chain[:length] for chain in np.array_split(values, num_chains)])


def standard_law(problem: Problem) -> StandardLaw:
    """The law of (f − loc) / scale given the hidden layers, the same for every draw."""
    return problem.model.prior.updated(problem.y.size, 0.0).standard_law


def collect(run: Run) -> Draws:
    """The results of a finished run of equally weighted draws."""
    problem, diagnostics = run.sampler.problem, run.diagnostics()
    sigma2, weights = run.column("sigma2"), None
    if problem.kept_widths:
        matrices = [run.column(f"layer{index}") for index in range(len(problem.widths) + 1)]
        weights = Weights(tuple((m[:, :-1], m[:, -1]) for m in matrices), np.log(sigma2))
    shape = len(problem.x_test), *problem.shaped(problem.y).shape[1:]
    return Draws(
        f=problem.shaped(run.column("f")) if problem.joint else None,
        sigma2=sigma2,
        predictive=Mixture(run.store, standard_law(problem), shape, run.order),
        weights=weights,
        log_evidence=getattr(run.state, "log_evidence", None),
        diagnostics=diagnostics,
        num_chains=getattr(run.sampler, "num_chains", 1),
        x_test=problem.x_test,
    )


def sample_posterior(
    key: Array,
    model: Model,
    x: Any,
    y: Any,
    x_test: Any,
    *,
    width: Any,
    method: str = "auto",
    num_samples: int = NUM_SAMPLES,
    num_chains: int = NUM_CHAINS,
    num_warmup: int | None = None,
    keep_weights: bool = False,
    marginals_only: bool = False,
    out_size: int | None = None,
    layer: int | None = None,
    budget: float = 1.0,
    dtype: Any = None,
    progress: bool = True,
) -> Draws:
    """Draw f at `x_test`, and σ², from the exact posterior of the network at a finite width.

    If the diagnostics fail, this warns with a `SamplerWarning` and `diagnostics.ok` is false.

    Args:
        key: The random key.
        model: The network and its prior.
        x: Training inputs. `x=None, y=None` means the prior, which needs no `method`.
        y: Training targets.
        x_test: Where to draw f.
        width: One width, or one per hidden layer.
        method: `importance`, `hmc`, `gibbs`, or `auto`, which chooses by a pilot run.
        num_samples: The number of draws returned, over all chains.
        num_chains: The chains of `hmc` and `gibbs`.
        num_warmup: Their tuning iterations: by default 200 for `hmc` and 500 for `gibbs`.
        keep_weights: Also return the weights, which take memory quadratic in the width.
        marginals_only: Give `predictive` but no `f`, for thousands of test points.
        out_size: The number of outputs of the prior, if it is to have an outputs axis.
        layer: For the prior: draw a neuron's pre-activations in this hidden layer, from 2.
        budget: The most work that `auto` and `importance` may do; 1 is roughly a quarter of
            an hour of one CPU core.
        dtype: `float64`, or `float32`, which is the default on a TPU.
        progress: Whether to show progress.

    Example:
        ```python
        draws = jaxtp.sample_posterior(key, model, x, y, x_test, width=128)
        draws.predictive.mean, draws.diagnostics.ess
        ```
    """
    key, options = as_key(key), Options(method, num_samples, num_chains, num_warmup, budget)
    with driver_precision(dtype) as dtype, show_progress("Sampling", progress) as report:
        problem = build_problem(
            model,
            x,
            y,
            x_test,
            width,
            dtype,
            keep_weights=keep_weights,
            marginals_only=marginals_only,
            out_size=out_size,
            layer=layer,
        )
        run = Run(choose_sampler(key, problem, options), options.num_samples, report)
        run.draw()
        draws = collect(run)
    draws.diagnostics.warn()
    return draws
