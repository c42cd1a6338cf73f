"""What a run of `sample_posterior` leaves beside its draws, and the same for ArviZ."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxtp._core.errors import JaxtpError
from jaxtp._core.trees import Tree, take_rows
from jaxtp._core.types import Key, PerPoint
from jaxtp.finite.observables import HiddenDraw, Observable
from jaxtp.finite.outcomes import Outcomes
from jaxtp.finite.own_shapes import DrawnLaws
from jaxtp.finite.predictive import Mixture
from jaxtp.finite.records import Record
from jaxtp.finite.run.store import Store
from jaxtp.model.likelihoods.base import Likelihood
from jaxtp.model.unknowns.unknowns import SIGMA2


class LeftOut(Observable):
    """The log density of each training row, given the hidden layers and the other rows.

    Leave-one-out estimates from it have the same mean as from ln p(yᵢ | weights), and far lighter
    tails, since the readout and σ² are integrated out. With no closed form, it is ln p(yᵢ | fᵢ).
    """

    name = "left_out"
    is_figure = False

    def observe(self, key: Key, draw: HiddenDraw) -> PerPoint:
        return draw.given.left_out()


class Trace(NamedTuple):
    """The training data, the draws' standard laws, their records, and the order by chain.

    `likelihood` is `None` where there is a closed form.
    """

    x: Float[np.ndarray, "rows features"]
    y: Float[np.ndarray, " rows *outputs"]
    laws: DrawnLaws
    store: Store
    order: Int[np.ndarray, " draws"]
    likelihood: Likelihood | None = None
    is_limit: bool = False

    def mixture(self, noisy: bool = False) -> Mixture:
        """The marginal laws of f, or of f plus Gaussian noise if `noisy`."""
        _, points, outputs = next(self.store.blocks(lambda record: record.loc[:0])).shape
        shape = (points, outputs) if self.y.ndim == 2 or outputs > 1 else (points,)
        return Mixture(self.store, self.laws, shape, self.order, noisy, self.likelihood is None)

    def outcomes(self) -> Mixture | Outcomes:
        """The marginal laws of new observations."""
        if self.likelihood is None:
            return self.mixture(noisy=True)
        _, points = next(self.store.blocks(lambda record: record.scale[:0])).shape
        return Outcomes(self.likelihood, self.store, (points, *self.y.shape[1:]))

    def hyperparameters(self) -> dict[str, np.ndarray]:
        """The draws of the fields that have priors."""
        values = self.column(lambda record: record.unknowns) or {}
        return {name: np.asarray(each) for name, each in values.items() if name != SIGMA2}

    def column(self, pick: Callable[[Record], Tree]) -> Tree:
        """A part of every record, with chains end to end."""
        return take_rows(self.store.column(pick), self.order)


def by_chain(values: np.ndarray, num_chains: int) -> np.ndarray:
    """(chains, draws, …) from chains end to end. The first ones may have a draw to spare."""
    length = len(values) // num_chains
    return np.stack([chain[:length] for chain in np.array_split(values, num_chains)])


def _sampled_groups(trace: Trace) -> dict[str, dict[str, np.ndarray]]:
    log_evidence, steps = trace.column(lambda record: (record.log_evidence, record.steps))
    statistics = {"log_evidence": np.asarray(log_evidence)}
    if steps is not None:
        statistics |= {"diverging": steps.diverged, "n_steps": steps.evaluations}
    groups = {"sample_stats": statistics}
    if len(trace.x):
        left_out = trace.column(lambda record: record.observed[LeftOut.name])
        groups["log_likelihood"] = {"y": np.asarray(left_out)}
    return groups


def inference_data(
    posterior: dict[str, np.ndarray], trace: Trace, x_test: np.ndarray, num_chains: int
) -> Any:
    """The draws in ArviZ's container, which differs between its versions."""
    try:
        import arviz
    except ImportError:
        raise JaxtpError("to_arviz needs ArviZ: install jaxtp with its extra, [arviz].") from None
    groups: dict[str, Any] = {
        group: {name: by_chain(values, num_chains) for name, values in variables.items()}
        for group, variables in ({"posterior": posterior} | _sampled_groups(trace)).items()
    }
    groups["constant_data"] = {"x_test": x_test}
    if len(trace.x):
        groups["constant_data"]["x"] = trace.x
        groups["observed_data"] = {"y": trace.y}
    outputs = ["output"] if trace.mixture()._shape[1:] else []
    each = [*[[], ["position"], ["down", "across"]][x_test.ndim - 2], "feature"]
    dims = {"f": ["point", *outputs], "x": ["row", *each], "x_test": ["point", *each]}
    # A row's outputs are left out together, so only the data have an axis for them.
    dims["y"] = ["row"]
    dims |= {"weight_var": ["layer"], "bias_var": ["layer"], "input_scale": ["feature"]}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, dims=dims)
    return arviz.from_dict(groups, dims=dims)
