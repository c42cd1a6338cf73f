"""What the 1/n term is made from, whichever way its limit is known."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxtp._core.reasons import Reasons
from jaxtp._core.types import Shape, Square
from jaxtp._numerics.running_mean import Mean
from jaxtp.distance.gap import Finding
from jaxtp.distance.marginal.distance import MarginalDistance
from jaxtp.distance.total_variation import TotalVariation
from jaxtp.expansion.layer_sums import Share
from jaxtp.expansion.preparation import Prepared

Weights = Float[np.ndarray, " depth"]
ByGroup = Float[np.ndarray, "groups points outputs"]


class LayerShares(NamedTuple):
    """What the neurons showed. `kernels[m][l]` is layer l's share in layer m's kernel.

    `firsts` is as from `first_tied_layers`.
    """

    shares: list[Share]
    kernels: list[list[Mean]] | None
    missed_rtol: Reasons
    firsts: tuple[int, ...] = ()


class Summed(NamedTuple):
    """The layers' effects, each times a weight. The arrays have each group's own estimate.

    Attributes:
        marginal: The marginal distances.
        log_evidence: The shift in the log evidence.
        mean: That in the mean of f.
        std: That in its standard deviation, if it has one.
        total_variation: That of labels and counts.
    """

    marginal: MarginalDistance
    log_evidence: Float[np.ndarray, " groups"]
    mean: ByGroup
    std: ByGroup | None
    total_variation: TotalVariation | None = None


class Terms(abc.ABC):
    """The layers' shares, and the limit that they are changes to.

    Attributes:
        drawn: The shares.
        shape: That of a mean.
        biases: The reasons why the shares may be off by more than their errors.
        steepness: As in `width_to_part_points`.
    """

    drawn: LayerShares
    shape: Shape
    biases: Reasons
    steepness: float

    @abc.abstractmethod
    def summed(self, weights: Weights) -> Summed:
        """The figures if each layer's width is one over its weight."""

    @abc.abstractmethod
    def joint(self, weights: Weights, marginal: MarginalDistance) -> dict[str, Finding]:
        """`joint_lower` and `joint_upper` at the same widths."""

    @property
    @abc.abstractmethod
    def scale(self) -> Float[np.ndarray, "points outputs"]:
        """That of f in the limit. It may have one column for all the outputs."""


class Gauge(abc.ABC):
    """Follows the draws of neurons, and judges how precise they have made the term.

    Attributes:
        prepared: What the neurons are drawn from.
        work_factor: The work of a block with its own, over that of the block alone.
    """

    prepared: Prepared
    work_factor = 1.0

    def prepare_round(self, layer: int, blocks: int) -> None:  # noqa: B027 (It is optional.)
        """Each of a layer's groups is about to get this many blocks."""

    def take(self, layer: int, group: int, mean: Square) -> None:  # noqa: B027
        """One group has them. They make this mean change in K′."""

    @abc.abstractmethod
    def terms(self, drawn: LayerShares) -> Terms:
        """The term that these shares give."""

    @abc.abstractmethod
    def variances(self, shares: Sequence[Share]) -> list[float]:
        """What each layer adds to the squared error, up to a common factor."""
